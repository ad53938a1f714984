package restore

import (
	"cmp"
	"context"
	"fmt"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// skipIfMarked skips an item that the backup would have left out, had its
// Velero been new enough.
func (it *Item) skipIfMarked() bool {
	if why, marked := it.GetAnnotations()[hypershift.SkippedAnnotation]; marked {
		it.skip(why)
	}
	return it.Skipped
}

// claim returns the PersistentVolumeClaim that the item is, or is the volume or
// snapshot of. The ID is zero for any other item.
func (it *Item) claim() ordering.ID {
	switch it.ID.GroupResource {
	case hypershift.PersistentVolumeClaims:
		return it.ID
	case hypershift.PersistentVolumes:
		return hosted.ClaimOf(it.Archived)
	case hypershift.VolumeSnapshots:
		name := hypershift.String(it.Archived, "spec", "source", "persistentVolumeClaimName")
		return ordering.NewID(hypershift.PersistentVolumeClaims, it.ID.Namespace, name)
	}
	return ordering.ID{}
}

// volume skips a volume or claim of an etcd that comes from a snapshot.
func (r *Run) volume(_ context.Context, it *Item) error {
	claim := it.claim()
	if !it.skipIfMarked() && hypershift.IsEtcdClaim(claim.Name) && !r.maps(claim.Namespace) &&
		r.etcdMethod(claim.Namespace).TakesSnapshot() {
		it.skip(hypershift.SnapshotReason)
	}
	return nil
}

func (r *Run) claim(ctx context.Context, it *Item) error {
	err := r.nodePart(ctx, it)
	if err == nil && !it.Skipped {
		err = r.volume(ctx, it)
	}
	if err == nil && !it.Skipped {
		err = r.etcdClaim(ctx, it)
	}
	if err != nil || it.Skipped {
		return err
	}
	return r.refuseIfSnapshotLost(ctx, it)
}

// refuseIfSnapshotLost refuses a claim that would stay Pending for ever. Its
// dataSource is never cleared: that would pass an empty volume off as restored.
func (r *Run) refuseIfSnapshotLost(ctx context.Context, it *Item) error {
	original := it.Archived.GetAnnotations()[velerov1.VolumeSnapshotLabel]
	source := hypershift.String(it.Unstructured, "spec", "dataSource", "name")
	if original == "" || hypershift.String(it.Unstructured, "spec", "dataSource", "kind") != "VolumeSnapshot" {
		return nil
	}
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	for _, id := range []ordering.ID{ordering.NewID(hypershift.VolumeSnapshots, it.ID.Namespace, source), it.ID} {
		if live, err := r.client.Find(ctx, id); err != nil || live != nil {
			return err
		}
	}
	return fmt.Errorf("its data is lost: its VolumeSnapshot %s is not in the backup, or could not be restored; "+
		"use another backup", original)
}

// volumeSnapshot skips a snapshot with nothing behind it. If a claim needs it,
// that claim's error says so.
func (r *Run) volumeSnapshot(ctx context.Context, it *Item) error {
	why, err := r.whySnapshotIsGone(ctx, it)
	if why != "" {
		it.Skipped = true
		it.Log.Warnf("Skipping VolumeSnapshot %s/%s: %s.", it.ID.Namespace, it.Archived.GetName(), why)
	}
	return err
}

func (r *Run) whySnapshotIsGone(ctx context.Context, it *Item) (string, error) {
	if why := it.GetAnnotations()[hypershift.SkippedAnnotation]; why != "" {
		return why, nil
	}
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return "", err
	}
	if it.Archived.GetDeletionTimestamp() != nil {
		return "it was being deleted when it was backed up", nil
	}
	// By now Velero has restored the content, under a new name if CSI is on.
	original := hypershift.String(it.Archived, "status", "boundVolumeSnapshotContentName")
	content := cmp.Or(hypershift.String(it.Unstructured, "spec", "source", "volumeSnapshotContentName"), original)
	if content == "" {
		return "", nil
	}
	if live, err := r.client.Find(ctx, ordering.NewID(hypershift.VolumeSnapshotContents, "", content)); err != nil ||
		live != nil {
		return "", err
	}
	return "its VolumeSnapshotContent " + cmp.Or(original, content) + " is missing", nil
}
