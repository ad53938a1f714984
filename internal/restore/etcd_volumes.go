package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// liveVolumes returns a view of just a cluster's HostedCluster, which may be
// nil, and its PVCs.
func (r *Run) liveVolumes(ctx context.Context, id ordering.ID, cluster *unstructured.Unstructured) (*hosted.View, error) {
	claims, err := r.client.All(ctx, hypershift.PersistentVolumeClaims, hypershift.ControlPlaneNamespace(id.Namespace, id.Name))
	set := hosted.NewSet()
	for _, claim := range claims {
		set.Objects[ordering.IDOf(claim)] = claim
	}
	if cluster != nil {
		set.Objects[id] = hold.Before(cluster)
	}
	view := set.View(id)
	view.Held = cluster != nil && hold.IsHeld(cluster)
	return view, err
}

// refuseVolumesInTheWay keeps a cluster from starting on other data than the
// backup's. cluster is the live HostedCluster, if there is one.
func (r *Run) refuseVolumesInTheWay(ctx context.Context, it *Item, cluster *unstructured.Unstructured) error {
	if cluster != nil && !hold.IsHeld(cluster) {
		return nil // each PVC has answered for itself
	}
	is, err := r.liveVolumes(ctx, it.ID, cluster)
	if found := hosted.VolumesInTheWay(r.archivedView(it.ID), is, r.restore.Spec.BackupName); len(found) > 0 {
		return fmt.Errorf("%s; %s", found[0], found[0].Remedy)
	}
	return err
}

// etcdClaim refuses a PVC of etcd whose place is taken, and skips one that would
// come back empty: without it the cluster stays held, and a later restore can
// still bring its data.
func (r *Run) etcdClaim(ctx context.Context, it *Item) error {
	if r.planes[it.ID.Namespace] == nil || !hypershift.IsEtcdClaim(it.ID.Name) {
		return nil
	}
	// Where the backup cannot be read, its method shows only with the HostedCluster.
	var was *hosted.View
	if r.contents != nil && r.contents.clusters[it.ID.Namespace].Name != "" {
		was = r.archivedView(r.contents.clusters[it.ID.Namespace])
	}
	byVolumes := was == nil || was.Method() == hypershift.VolumeSnapshot
	live, err := r.client.Find(ctx, it.ID)
	if err != nil || !byVolumes {
		return err
	}
	if live != nil {
		if found := hosted.VolumeInTheWay(live, it.Archived, r.restore.Spec.BackupName, hypershift.VolumeSnapshot); len(found) > 0 {
			return errors.Join(fmt.Errorf("the one in the cluster %s; %s", found[0].Message, found[0].Remedy), r.settleDownload(ctx, it))
		}
		return nil
	}
	withFiles, err := r.podsWithFS.Get(func() (map[ordering.ID]bool, error) { return r.listPodsWithData(ctx) })
	if err != nil || withFiles[ordering.NewID(hypershift.Pods, it.ID.Namespace, strings.TrimPrefix(it.ID.Name, "data-"))] {
		return err
	}
	hasData, err := r.getsData(ctx, it)
	if err == nil && !hasData {
		it.Skipped = true
		it.Log.Warnf("Not restoring %s, which would be empty: the backup has no copy of its volume, or the Restore has restorePVs: false.", it.ID)
	}
	return err
}

// claimsWithoutFiles returns the restored PVCs of etcd whose data is a file-system
// backup, and whose Pod no restore has created. Velero has passed the Pods by now.
func (r *Run) claimsWithoutFiles(ctx context.Context, cluster ordering.ID) (empty []string, err error) {
	withFiles, err := r.podsWithFS.Get(func() (map[ordering.ID]bool, error) { return r.listPodsWithData(ctx) })
	if err != nil || len(withFiles) == 0 {
		return nil, err
	}
	is, err := r.liveVolumes(ctx, cluster, nil)
	if err != nil {
		return nil, err
	}
	var copies velerov1.PodVolumeRestoreList
	if err := r.client.List(ctx, &copies, client.InNamespace(r.restore.Namespace)); err != nil {
		return nil, fmt.Errorf("listing PodVolumeRestores: %w", err)
	}
	for _, id := range is.EtcdClaims() {
		claim, podID := is.Object(id), is.InPlane(hypershift.Pods, strings.TrimPrefix(id.Name, "data-"))
		// The Pod of an earlier try may have been replaced since it got its files.
		copied := slices.ContainsFunc(copies.Items, func(c velerov1.PodVolumeRestore) bool {
			return c.Spec.Pod.Namespace == podID.Namespace && c.Spec.Pod.Name == podID.Name &&
				c.Status.Phase == velerov1.PodVolumeRestorePhaseCompleted && !claim.GetCreationTimestamp().After(c.CreationTimestamp.Time)
		})
		if !withFiles[podID] || copied || claim.GetLabels()[velerov1.RestoreNameLabel] == "" {
			continue
		}
		pod, err := r.client.Find(ctx, podID)
		if err != nil {
			return nil, err
		}
		if pod == nil || pod.GetLabels()[velerov1.RestoreNameLabel] == "" {
			empty = append(empty, id.Name)
		}
	}
	return empty, nil
}

// etcdStatefulSet waits for etcd's volumes. Kubernetes would make empty ones for
// it at once, and they would stand in the way of the next restore.
func (r *Run) etcdStatefulSet(ctx context.Context, it *Item) error {
	if err := r.statefulSet(ctx, it); err != nil || it.Skipped || it.ID.Name != hypershift.EtcdName || r.planes[it.ID.Namespace] == nil || r.allowsNewNodes() {
		return err
	}
	cluster, err := r.restoredCluster(ctx, it.ID.Namespace)
	if err != nil {
		return err
	}
	if cluster.Unstructured == nil {
		it.skip("its HostedCluster has not come back")
		return nil
	}
	h, _ := hold.Of(cluster)
	if h == nil {
		return nil
	}
	is, err := r.liveVolumes(ctx, ordering.IDOf(cluster.Unstructured), cluster.Unstructured)
	if is.Record, is.Empty = h.Backup(), h.Empty; err == nil && len(is.MissingVolumes().Errors()) > 0 {
		it.skip("etcd's volumes have not come back")
	}
	return err
}
