package restore

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

const ownedReason = "its controller makes a new one"

// pod skips a control plane's Pod that a controller owns: Velero drops its
// owner, so it would run beside its replacement, with stale settings. Velero
// restores file-system data only through the Pod, so such a Pod stays.
func (r *Run) pod(ctx context.Context, it *Item) error {
	if err := r.nodePart(ctx, it); err != nil || it.Skipped {
		return err
	}
	if metav1.GetControllerOf(it.Archived) == nil {
		return nil
	}
	hosted, err := r.isControlPlane(ctx, it.ID.Namespace)
	if err != nil || !hosted && (!hasControlPlaneLabel(it.Unstructured) || r.maps(it.ID.Namespace)) {
		return err
	}
	hasFiles, err := r.hasFilesForClaims(ctx, it)
	switch {
	case err != nil:
		return err
	case !hasFiles:
		it.skip(ownedReason)
	case hypershift.IsEtcdPod(it.ID.Name):
		return r.etcdPod(ctx, it)
	}
	return nil
}

// etcdWorkload skips etcd's Pod or StatefulSet where it would start before the
// snapshot is in; HyperShift makes its own. Else it drops the init container
// through which an earlier restore fetched its own, by a URL long expired.
func (r *Run) etcdWorkload(it *Item, podSpec ...string) error {
	if r.etcdMethod(it.ID.Namespace).TakesSnapshot() {
		it.skip(hypershift.SnapshotReason)
	}
	path := append(podSpec, "initContainers")
	containers := hypershift.Objects(it.Unstructured, path...)
	stale := slices.IndexFunc(containers, func(c *unstructured.Unstructured) bool {
		return hypershift.String(c, "name") == "etcd-init"
	})
	if stale < 0 {
		return nil
	}
	list, _, _ := unstructured.NestedSlice(it.Object, path...)
	return unstructured.SetNestedSlice(it.Object, slices.Delete(list, stale, stale+1), path...)
}

func (r *Run) virtualMachineInstance(ctx context.Context, it *Item) error {
	if metav1.GetControllerOf(it.Archived) == nil {
		return nil
	}
	hosted, err := r.isControlPlane(ctx, it.ID.Namespace)
	if hosted {
		it.skip(ownedReason)
	}
	return err
}
