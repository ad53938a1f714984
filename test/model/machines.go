package model

import (
	"context"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var userDataPath = []string{"spec", "template", "spec", "bootstrap", "dataSecretName"}

// reconcileMachines keeps a pool's MachineDeployment (in-place: MachineSet)
// and MachineHealthCheck, and returns the former.
func (o *Operator) reconcileMachines(ctx context.Context, hosted, pool *unstructured.Unstructured, userData string, repair bool) (*unstructured.Unstructured, error) {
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
		return nil, err
	}
	if err := o.annotate(ctx, scalable, map[string]string{clusterAPIPaused: ""}); err != nil {
		return nil, err
	}
	if repair {
		err = o.reconcileHealthCheck(ctx, fixture.HealthCheck(hosted, scalable))
	}
	return scalable, err
}

// reconcileHealthCheck overwrites the spec of one that exists, and leaves its
// annotations alone.
func (o *Operator) reconcileHealthCheck(ctx context.Context, want *unstructured.Unstructured) error {
	live, err := o.getClusterAPI(ctx, want.GetKind(), want.GetNamespace(), want.GetName())
	if apierrors.IsNotFound(err) {
		return o.create(ctx, want)
	}
	if err != nil || reflect.DeepEqual(live.Object["spec"], want.Object["spec"]) {
		return err
	}
	live.Object["spec"] = want.Object["spec"]
	return o.client.Update(ctx, live)
}

// rolledOut reports whether all of a pool's nodes have the given configuration.
func rolledOut(scalable *unstructured.Unstructured, hash fixture.Hash) bool {
	if scalable.GetKind() == "MachineSet" {
		// The in-place upgrader writes this, and is not modelled.
		return scalable.GetAnnotations()[fixture.CurrentConfigVersionKey] == hash.ConfigVersion
	}
	size := number(scalable, "spec", "replicas")
	return number(scalable, "status", "observedGeneration") >= scalable.GetGeneration() && number(scalable, "status", "replicas") == size &&
		number(scalable, "status", "upToDateReplicas") == size && number(scalable, "status", "availableReplicas") == size
}

// deletePool deletes what a NodePool made, and lets the pool go as soon as it
// has no Machine. It does not unpause a MachineDeployment, which then stays.
func (o *Operator) deletePool(ctx context.Context, pool *unstructured.Unstructured) error {
	if !slices.Contains(pool.GetFinalizers(), fixture.Finalizer) {
		return nil
	}
	namespace := fixture.ControlPlaneNamespace(pool.GetNamespace(), text(pool, "spec", "clusterName"))
	ofPool := func(object *unstructured.Unstructured) bool {
		return object.GetAnnotations()[fixture.NodePoolKey] == pool.GetNamespace()+"/"+pool.GetName()
	}
	doomed := slices.DeleteFunc(o.cache.list("Secret", namespace), func(secret *unstructured.Unstructured) bool { return !ofPool(secret) })
	for _, kind := range []string{fixture.ScalableKind(pool), "MachineHealthCheck"} {
		if object, err := o.getClusterAPI(ctx, kind, namespace, pool.GetName()); err == nil && object.GetDeletionTimestamp() == nil {
			doomed = append(doomed, object)
		} else if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for _, object := range doomed {
		if err := o.record("controller deleted", object, o.client.Delete(ctx, object.DeepCopy())); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	machines, err := o.listMachines(ctx, namespace)
	if err != nil || slices.ContainsFunc(machines, func(machine unstructured.Unstructured) bool { return ofPool(&machine) }) {
		return err
	}
	pool.SetFinalizers(slices.DeleteFunc(pool.GetFinalizers(), func(name string) bool { return name == fixture.Finalizer }))
	return client.IgnoreNotFound(o.client.Update(ctx, pool))
}

// listMachines returns none if the API server has no Cluster API.
func (o *Operator) listMachines(ctx context.Context, namespace string) ([]unstructured.Unstructured, error) {
	resource, served := o.cache.resources["MachineSet"]
	if !served {
		return nil, nil
	}
	machines := &unstructured.UnstructuredList{}
	machines.SetGroupVersionKind(resource.GroupVersion().WithKind("Machine"))
	err := o.client.List(ctx, machines, client.InNamespace(namespace))
	return machines.Items, err
}

// newScalable returns the MachineDeployment or MachineSet of a new pool. An
// autoscaled one starts at its minimum, whatever size it once had.
func newScalable(version string, hosted, pool *unstructured.Unstructured) *unstructured.Unstructured {
	size := max(number(pool, "spec", "replicas"), number(pool, "spec", "autoScaling", "min"))
	scalable := fixture.New(fixture.Options{
		Namespace: hosted.GetNamespace(), Name: hosted.GetName(), InfraID: text(hosted, "spec", "infraID"),
		Platform: platformOf(pool), ClusterAPIVersion: version,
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
