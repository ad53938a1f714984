package model

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var userDataPath = []string{"spec", "template", "spec", "bootstrap", "dataSecretName"}

// reconcileMachines keeps a pool's MachineDeployment (in-place: MachineSet)
// and MachineHealthCheck, and returns the pool's size.
func (o *Operator) reconcileMachines(ctx context.Context, hosted, pool *unstructured.Unstructured, userData string, repair bool) (int64, error) {
	scalable, err := o.getClusterAPI(ctx, fixture.ScalableKind(pool), planeOf(hosted), pool.GetName())
	switch {
	case apierrors.IsNotFound(err):
		scalable = newScalable(scalable.GroupVersionKind().Version, hosted, pool)
		_ = unstructured.SetNestedField(scalable.Object, userData, userDataPath...)
		err = o.create(ctx, scalable)
	case err == nil && text(scalable, userDataPath...) != userData:
		// A new user-data name makes Cluster API replace every node.
		_ = unstructured.SetNestedField(scalable.Object, userData, userDataPath...)
		err = o.record("controller rolled out", scalable, o.client.Update(ctx, scalable))
	}
	if err != nil {
		return 0, err
	}
	if err := o.annotate(ctx, scalable, map[string]string{clusterAPIPaused: ""}); err != nil {
		return 0, err
	}
	if repair {
		if _, err = o.getClusterAPI(ctx, "MachineHealthCheck", scalable.GetNamespace(), pool.GetName()); apierrors.IsNotFound(err) {
			err = o.create(ctx, fixture.HealthCheck(scalable))
		}
	}
	return number(scalable, "spec", "replicas"), err
}

// newScalable returns the MachineDeployment or MachineSet of a new pool. An
// autoscaled one starts at its minimum, whatever size it once had.
func newScalable(version string, hosted, pool *unstructured.Unstructured) *unstructured.Unstructured {
	size := max(number(pool, "spec", "replicas"), number(pool, "spec", "autoScaling", "min"))
	scalable := fixture.New(fixture.Options{
		Namespace: hosted.GetNamespace(), Name: hosted.GetName(), Platform: platformOf(pool), ClusterAPIVersion: version,
		Pools: []fixture.Pool{{Name: pool.GetName(), Replicas: int(size), InPlace: fixture.ScalableKind(pool) == "MachineSet"}},
	}).Get(fixture.ScalableKind(pool), pool.GetName())
	scalable.SetOwnerReferences(nil)
	return scalable
}

// getClusterAPI reads an object at the version that is served. If it is not
// found, the result still has that version.
func (o *Operator) getClusterAPI(ctx context.Context, kind, namespace, name string) (*unstructured.Unstructured, error) {
	mapping, err := o.client.RESTMapper().RESTMapping(schema.GroupKind{Group: "cluster.x-k8s.io", Kind: kind})
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(mapping.GroupVersionKind)
	return object, o.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
}
