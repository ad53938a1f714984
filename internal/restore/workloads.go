package restore

import (
	"context"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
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
	withData, err := r.podsWithFS.Get(func() (map[ordering.ID]bool, error) { return r.listPodsWithData(ctx) })
	if err != nil {
		return err
	}
	if !withData[it.ID] {
		it.skip(ownedReason)
		return nil
	}
	if !hypershift.IsEtcdPod(it.ID.Name) {
		return nil
	}
	return r.etcdWorkload(ctx, it, "spec")
}

func (r *Run) listPodsWithData(ctx context.Context) (map[ordering.ID]bool, error) {
	var backups velerov1.PodVolumeBackupList
	ofBackup := client.MatchingLabels{velerov1.BackupNameLabel: label.GetValidName(r.restore.Spec.BackupName)}
	if err := r.client.List(ctx, &backups, client.InNamespace(r.restore.Namespace), ofBackup); err != nil {
		return nil, fmt.Errorf("listing the backup's PodVolumeBackups: %w", err)
	}
	pods := map[ordering.ID]bool{}
	for _, backup := range backups.Items {
		if backup.Status.SnapshotID != "" { // an empty volume has none, and is not restored
			pods[ordering.NewID(hypershift.Pods, backup.Spec.Pod.Namespace, backup.Spec.Pod.Name)] = true
		}
	}
	return pods, nil
}

func (r *Run) statefulSet(ctx context.Context, it *Item) error {
	if it.ID.Name != hypershift.EtcdName {
		return nil
	}
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	// The backup may have been taken in mid-rollback.
	if err := fill.SwapBack(it.Unstructured); err != nil {
		return err
	}
	return r.etcdWorkload(ctx, it, "spec", "template", "spec")
}

// etcdWorkload skips etcd's Pod or StatefulSet where it would start before the
// snapshot is in; HyperShift makes its own. Else it drops the init container
// through which an earlier restore fetched its own, by a URL long expired.
func (r *Run) etcdWorkload(ctx context.Context, it *Item, podSpec ...string) error {
	seeded, err := r.isSeeded(ctx, it, it.ID.Namespace)
	if seeded {
		it.skip(hypershift.SnapshotReason)
	}
	path := append(podSpec, "initContainers")
	containers := hypershift.Objects(it.Unstructured, path...)
	stale := slices.IndexFunc(containers, func(c *unstructured.Unstructured) bool { return hypershift.String(c, "name") == "etcd-init" })
	if err != nil || stale < 0 {
		return err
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
