package actions

import (
	"context"
	"fmt"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// stepVolume checks that a claim's VolumeSnapshot in namespace a has lasted
// until every item is archived. b is "<claim>:<snapshot>".
const stepVolume = "volume-snapshot"

// volumeSnapshot leaves out a control plane's snapshot that was deleted after
// Velero fetched it.
func (r *backupRun) volumeSnapshot(ctx context.Context, it *backupItem) error {
	if guarded, err := r.guardsSnapshotsIn(ctx, it.id.Namespace); !guarded {
		return err
	}
	live, err := r.client.Find(ctx, it.id)
	fate := fateOf(live, it.GetUID())
	if err != nil || fate == "" {
		return err
	}
	it.leaveOut("it " + fate + " during the backup")
	if r.tookIt(it) {
		claim := hypershift.String(it.Unstructured, "spec", "source", "persistentVolumeClaimName")
		it.log.Error(lostSnapshot(it.id.Namespace, claim, it.id.Name, fate))
	} else {
		it.log.Warnf("Skipping VolumeSnapshot %s/%s: it %s.", it.id.Namespace, it.id.Name, fate)
	}
	return nil
}

// checkClaimSnapshot has the snapshot that Velero just took looked at again when
// every item is in. One that is lost before Velero fetches it never comes to
// volumeSnapshot, and Velero lets that pass with a warning, or with none. The
// data mover deletes its snapshot by design.
func (r *backupRun) checkClaimSnapshot(ctx context.Context, it *backupItem) error {
	annotations := it.GetAnnotations()
	name := annotations[velerov1.VolumeSnapshotLabel]
	moved := r.backup.Spec.SnapshotMoveData != nil && *r.backup.Spec.SnapshotMoveData
	if name == "" || moved || !r.tookIt(it) || annotations[hypershift.SkippedAnnotation] != "" {
		return nil
	}
	if guarded, err := r.guardsSnapshotsIn(ctx, it.id.Namespace); !guarded {
		return err
	}
	progress, err := backupPolls[stepVolume](ctx, r.client, r.backup, step{stepVolume, it.id.Namespace, it.id.Name + ":" + name})
	if progress.Err != "" {
		it.log.Error(progress.Err)
	}
	return err
}

// pollClaimSnapshot ends at the first answer: Velero's own operation waits for
// the snapshot to be ready.
func pollClaimSnapshot(ctx context.Context, c *kube.Client, _ *velerov1.Backup, s step) (velero.OperationProgress, error) {
	claim, name, _ := strings.Cut(s.b, ":")
	snapshot, err := c.Find(ctx, ordering.NewID(hypershift.VolumeSnapshots, s.a, name))
	if err != nil {
		return velero.OperationProgress{}, err
	}
	fate := fateOf(snapshot, "")
	if fate == "" {
		if fate, err = fateOfContent(ctx, c, snapshot); err != nil {
			return velero.OperationProgress{}, err
		}
	}
	if fate != "" {
		return finished("The snapshot is lost", lostSnapshot(s.a, claim, name, fate)), nil
	}
	return finished("The snapshot exists"), nil
}

// guardsSnapshotsIn reports whether snapshots in a namespace are our business.
func (r *backupRun) guardsSnapshotsIn(ctx context.Context, namespace string) (bool, error) {
	// While it finalizes, Velero deletes every healthy snapshot and keeps the data.
	if finalizing(r.backup) {
		return false, nil
	}
	clusters, err := r.liveClusters(ctx)
	_, hosted := clusters[namespace]
	return hosted, err
}

// fateOf returns what became of an object, or "" if it is there. uid, if given,
// is the one it should have.
func fateOf(live *unstructured.Unstructured, uid types.UID) string {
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

// fateOfContent matters because Velero passes over a terminating content
// without a word, and from 1.16 cannot restore the snapshot without it.
func fateOfContent(ctx context.Context, c *kube.Client, snapshot *unstructured.Unstructured) (string, error) {
	name := hypershift.String(snapshot, "status", "boundVolumeSnapshotContentName")
	if name == "" {
		return "", nil
	}
	content, err := c.Find(ctx, ordering.NewID(hypershift.VolumeSnapshotContents, "", name))
	if fate := fateOf(content, ""); err == nil && fate != "" {
		return "has a VolumeSnapshotContent that " + fate, nil
	}
	return "", err
}

// tookIt reports whether Velero labelled the item for a snapshot by this backup.
func (r *backupRun) tookIt(it *backupItem) bool {
	name := it.GetLabels()[velerov1.BackupNameLabel]
	return name == r.backup.Name || name == label.GetValidName(r.backup.Name)
}

func lostSnapshot(namespace, claim, snapshot, fate string) string {
	return fmt.Sprintf("The data of PersistentVolumeClaim %s/%s is not in this backup: its VolumeSnapshot %s %s. Find what deletes snapshots, and take another backup.",
		namespace, claim, snapshot, fate)
}
