package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const oidcFinalizer = "hypershift.io/aws-oidc-discovery"

// Documents is the bucket with one hosted cluster's OIDC documents, which management clusters share.
type Documents struct{ Exist atomic.Bool }

// StartTeardown plays, for one hosted cluster and until t ends, what its deletion sets off: HyperShift's
// HostedCluster controller, and Kubernetes' namespace controller. It also uploads the OIDC documents, unless
// their finalizer says that this is done. The NodePools' part is the Operator's, so start one too.
func StartTeardown(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster, documents *Documents) {
	Repeat(t, "teardown", func(ctx context.Context) error {
		live, err := fixture.Live(ctx, api.Client, hosted.HostedCluster())
		switch {
		case live == nil:
		case live.GetDeletionTimestamp() != nil:
			err = tearDown(ctx, api.Client, hosted, live, documents)
		case hosted.Platform == fixture.AWS && text(live, "spec", "pausedUntil") == "" && controllerutil.AddFinalizer(live, oidcFinalizer):
			documents.Exist.Store(true)
			err = api.Client.Update(ctx, live)
		}
		return errors.Join(err, emptyNamespace(ctx, api.Client, hosted))
	})
}

// tearDown goes in HyperShift's order, and heeds no pause.
func tearDown(ctx context.Context, c client.Client, hosted *fixture.Cluster, live *unstructured.Unstructured, documents *Documents) error {
	// remains deletes objects, and reports whether any is still there.
	remains := func(objects ...*unstructured.Unstructured) bool {
		return slices.ContainsFunc(objects, func(obj *unstructured.Unstructured) bool {
			return !apierrors.IsNotFound(c.Delete(ctx, obj.DeepCopy()))
		})
	}
	clusterAPI := hosted.Get("Cluster", hosted.InfraID)
	unpause := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"paused":false}}`))
	if err := c.Patch(ctx, clusterAPI.DeepCopy(), unpause); client.IgnoreNotFound(err) != nil {
		return err
	}
	for _, pool := range hosted.All("NodePool") {
		remains(pool)
	}
	if remains(clusterAPI) || remains(hosted.All("HostedControlPlane")...) {
		return nil
	}
	if controllerutil.RemoveFinalizer(live, oidcFinalizer) {
		documents.Exist.Store(false)
	} else if remains(hosted.Get("Namespace", hosted.ControlPlaneNamespace)) {
		return nil
	} else {
		controllerutil.RemoveFinalizer(live, fixture.Finalizer)
	}
	return c.Update(ctx, live)
}

// emptyNamespace deletes what is in a terminating control-plane namespace, and ends that once nothing
// is left. It knows the kinds of the fixture, and lifts no finalizer but that of an unused claim.
func emptyNamespace(ctx context.Context, c client.Client, hosted *fixture.Cluster) error {
	var namespace corev1.Namespace
	if err := c.Get(ctx, client.ObjectKey{Name: hosted.ControlPlaneNamespace}, &namespace); err != nil || namespace.DeletionTimestamp == nil {
		return client.IgnoreNotFound(err)
	}
	kinds := map[schema.GroupVersionKind]bool{}
	for _, obj := range hosted.Objects {
		kinds[obj.GroupVersionKind()] = kinds[obj.GroupVersionKind()] || obj.GetNamespace() == namespace.Name
	}
	var left []string
	for kind, inPlane := range kinds {
		list := &unstructured.UnstructuredList{}
		if list.SetGroupVersionKind(kind); inPlane {
			if err := c.List(ctx, list, client.InNamespace(namespace.Name)); err != nil {
				return err
			}
		}
		for _, obj := range list.Items {
			left = append(left, kind.Kind+" "+obj.GetName())
			if controllerutil.RemoveFinalizer(&obj, "kubernetes.io/pvc-protection") {
				_ = c.Update(ctx, &obj) // or the next round does
			}
			_ = c.Delete(ctx, &obj, client.GracePeriodSeconds(0))
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("namespace %s still has %v", namespace.Name, left)
	}
	namespace.Spec.Finalizers = nil
	return c.SubResource("finalize").Update(ctx, &namespace)
}
