package backup

import (
	"context"
	"fmt"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// volumeSnapshot leaves out a control plane's snapshot that was deleted after
// Velero fetched it.
func (r *Run) volumeSnapshot(ctx context.Context, it *Item) error {
	if guarded, err := r.guardsSnapshotsIn(ctx, it.ID.Namespace); !guarded {
		return err
	}
	live, err := r.client.Find(ctx, it.ID)
	deletion := deletionState(live, it.GetUID())
	if err != nil || deletion == "" {
		return err
	}
	it.leaveOut("it " + deletion + " during the backup")
	if r.createdByThisBackup(it) {
		claim := hypershift.String(it.Unstructured, "spec", "source", "persistentVolumeClaimName")
		it.Log.Error(lostSnapshot(it.ID.Namespace, claim, it.ID.Name, deletion))
	} else {
		it.Log.Warnf("Skipping VolumeSnapshot %s/%s: it %s.", it.ID.Namespace, it.ID.Name, deletion)
	}
	return nil
}

// checkClaimSnapshot looks at the snapshot that Velero has just taken and
// archived. One that was lost before Velero fetched it never comes to
// volumeSnapshot, and Velero lets that pass with a warning, or with none. The
// data mover deletes its snapshot by design.
func (r *Run) checkClaimSnapshot(ctx context.Context, it *Item) error {
	annotations := it.GetAnnotations()
	name := annotations[velerov1.VolumeSnapshotLabel]
	if name == "" || r.movesData() || !r.createdByThisBackup(it) || annotations[hypershift.SkippedAnnotation] != "" {
		return nil
	}
	if guarded, err := r.guardsSnapshotsIn(ctx, it.ID.Namespace); !guarded {
		return err
	}
	snapshot, err := r.client.Find(ctx, ordering.NewID(hypershift.VolumeSnapshots, it.ID.Namespace, name))
	deletion := deletionState(snapshot, "")
	if err == nil && deletion == "" {
		deletion, err = contentDeletionState(ctx, r.client, snapshot)
	}
	if err == nil && deletion != "" {
		it.Log.Error(lostSnapshot(it.ID.Namespace, it.ID.Name, name, deletion))
	}
	return err
}

// guardsSnapshotsIn reports whether snapshots in a namespace are our business.
func (r *Run) guardsSnapshotsIn(ctx context.Context, namespace string) (bool, error) {
	// While it finalizes, Velero deletes every healthy snapshot and keeps the data.
	if Finalizing(r.backup) {
		return false, nil
	}
	clusters, err := r.liveClusters(ctx)
	_, hosted := clusters[namespace]
	return hosted, err
}

// deletionState returns what became of an object, or "" if it is there. uid, if given,
// is the one it should have.
func deletionState(live *unstructured.Unstructured, uid types.UID) string {
	switch {
	case live == nil:
		return "was deleted"
	case live.GetDeletionTimestamp() != nil:
		return "was being deleted"
	case uid != "" && live.GetUID() != uid:
		return "was replaced"
	}
	return ""
}

// contentDeletionState matters because Velero passes over a terminating content
// without a word, and from 1.16 cannot restore the snapshot without it.
func contentDeletionState(ctx context.Context, c *kube.Client, snapshot *unstructured.Unstructured) (string, error) {
	name := hypershift.String(snapshot, "status", "boundVolumeSnapshotContentName")
	if name == "" {
		return "", nil
	}
	content, err := c.Find(ctx, ordering.NewID(hypershift.VolumeSnapshotContents, "", name))
	if deletion := deletionState(content, ""); err == nil && deletion != "" {
		return "has a VolumeSnapshotContent that " + deletion, nil
	}
	return "", err
}

// createdByThisBackup reports whether Velero labelled the item for a snapshot by this backup.
func (r *Run) createdByThisBackup(it *Item) bool {
	name := it.GetLabels()[velerov1.BackupNameLabel]
	return name == r.backup.Name || name == label.GetValidName(r.backup.Name)
}

func lostSnapshot(namespace, claim, snapshot, deletion string) string {
	return fmt.Sprintf("The data of PersistentVolumeClaim %s/%s is not in this backup: its VolumeSnapshot %s %s. "+
		"Find what deletes snapshots, and take another backup.",
		namespace, claim, snapshot, deletion)
}
