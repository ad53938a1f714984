package actions

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// volumeSnapshot leaves out a control plane's snapshot that was deleted after
// Velero fetched it.
func (r *backupRun) volumeSnapshot(ctx context.Context, it *backupItem) error {
	fate, err := r.fateOf(ctx, it.id, it.GetUID())
	if fate == "" {
		return err
	}
	it.leaveOut("it " + fate + " during the backup")
	if r.tookIt(it) {
		r.reportLostSnapshot(it, hypershift.String(it.Unstructured, "spec", "source", "persistentVolumeClaimName"), it.id.Name, fate)
	} else {
		it.log.Warnf("Skipping VolumeSnapshot %s/%s: it %s.", it.id.Namespace, it.id.Name, fate)
	}
	return nil
}

// checkClaimSnapshot catches a snapshot that is lost before Velero fetches it,
// which Velero lets pass with a warning, or with none. The data mover deletes
// its snapshot by design.
func (r *backupRun) checkClaimSnapshot(ctx context.Context, it *backupItem) error {
	annotations := it.GetAnnotations()
	name := annotations[velerov1.VolumeSnapshotLabel]
	moved := r.backup.Spec.SnapshotMoveData != nil && *r.backup.Spec.SnapshotMoveData
	if name == "" || moved || !r.tookIt(it) || annotations[hypershift.SkippedAnnotation] != "" {
		return nil
	}
	fate, err := r.fateOf(ctx, ordering.NewID(hypershift.VolumeSnapshots, it.id.Namespace, name), "")
	if fate != "" {
		r.reportLostSnapshot(it, it.id.Name, name, fate)
	}
	return err
}

// fateOf returns what became of a control plane's snapshot, or "" if it is
// there or is none of our business. uid, if given, is the one it should have.
func (r *backupRun) fateOf(ctx context.Context, id ordering.ID, uid types.UID) (string, error) {
	// While it finalizes, Velero deletes every healthy snapshot and keeps the data.
	if finalizing(r.backup) {
		return "", nil
	}
	clusters, err := r.liveClusters(ctx)
	if _, hosted := clusters[id.Namespace]; !hosted {
		return "", err
	}
	live, err := r.client.Find(ctx, id)
	switch {
	case err != nil:
		return "", err
	case live == nil:
		return "was deleted", nil
	case live.GetDeletionTimestamp() != nil:
		return "was being deleted", nil
	case uid != "" && live.GetUID() != uid:
		return "was replaced", nil
	}
	return "", nil
}

// tookIt reports whether Velero labelled the item for a snapshot by this backup.
func (r *backupRun) tookIt(it *backupItem) bool {
	name := it.GetLabels()[velerov1.BackupNameLabel]
	return name == r.backup.Name || name == label.GetValidName(r.backup.Name)
}

func (r *backupRun) reportLostSnapshot(it *backupItem, claim, snapshot, fate string) {
	if r.first("lost " + it.id.Namespace + "/" + snapshot) {
		it.log.Errorf("The data of PersistentVolumeClaim %s/%s is not in this backup: its VolumeSnapshot %s %s. Find what deletes snapshots, and take another backup.",
			it.id.Namespace, claim, snapshot, fate)
	}
}
