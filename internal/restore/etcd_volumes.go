package restore

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// liveVolumes returns a view of just a cluster's HostedCluster, which may be
// nil, and its PVCs.
func (r *Run) liveVolumes(ctx context.Context, id ordering.ID, cluster *unstructured.Unstructured) (*hosted.View, error) {
	claims, err := r.client.All(ctx, hypershift.PersistentVolumeClaims,
		hypershift.ControlPlaneNamespace(id.Namespace, id.Name))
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
	kube.Unannotate(it, hypershift.AwaitsFilesAnnotation)
	method := cmp.Or(r.etcdMethod(it.ID.Namespace), hypershift.VolumeSnapshot)
	live, err := r.client.Find(ctx, it.ID)
	if err != nil || method != hypershift.VolumeSnapshot {
		return err
	}
	if live != nil {
		if found := hosted.VolumeInTheWay(live, it.Archived, r.restore.Spec.BackupName, hypershift.VolumeSnapshot); len(found) > 0 {
			return fmt.Errorf("the existing claim %s; %s", found[0].Message, found[0].Remedy)
		}
		if awaitsFiles(live) { // policy update would take it off
			kube.Annotate(it, hypershift.AwaitsFilesAnnotation, "true")
		}
		if awaitsDownload(live) {
			return r.downloadAgain(ctx, it, live)
		}
		return nil
	}
	pod := ordering.NewID(hypershift.Pods, it.ID.Namespace, hypershift.EtcdPodOf(it.ID.Name))
	hasFiles, err := r.hasFiles(ctx, podVolume{pod, hypershift.EtcdVolume})
	if hasFiles && r.seedsFromVolumes(it.ID.Namespace) {
		kube.Annotate(it, hypershift.AwaitsFilesAnnotation, "true")
	}
	if err != nil || hasFiles {
		return err
	}
	hasData, err := r.getsData(ctx, it)
	if err == nil && !hasData {
		it.Skipped = true
		it.Log.Warnf("Not restoring %s, which would be empty: the backup has no copy of its volume, "+
			"or the Restore has restorePVs: false.", it.ID)
	}
	return err
}

// etcdStatefulSet is left out under a held cluster that starts from volumes. It
// would start etcd on them, and make empty ones for those that are missing.
func (r *Run) etcdStatefulSet(ctx context.Context, it *Item) error {
	if it.ID.Name != hypershift.EtcdName || r.planes[it.ID.Namespace] == nil {
		return nil
	}
	// The backup may have been taken in mid-rollback.
	if err := fill.SwapBack(it.Unstructured); err != nil {
		return err
	}
	if err := r.etcdWorkload(it, "spec", "template", "spec"); err != nil || it.Skipped {
		return err
	}
	cluster, err := r.restoredCluster(ctx, it.ID.Namespace)
	switch {
	case err != nil:
		return err
	case cluster.Unstructured == nil && !r.allowsNewNodes():
		it.skip("its HostedCluster has not come back")
	}
	if cluster.Unstructured == nil || !hold.IsHeld(cluster) {
		return nil
	}
	is, err := r.heldVolumes(ctx, cluster.Unstructured)
	if err == nil && is.StartsFromVolumes() {
		it.skip(seededReason)
	}
	return err
}
