package backup

import (
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// stopTimeout outlasts the five minutes for which Velero's node agent can put off
// the cancelling of an upload that has no Pod yet.
const stopTimeout = 10 * time.Minute

func (r *Run) movesData() bool {
	return r.backup.Spec.SnapshotMoveData != nil && *r.backup.Spec.SnapshotMoveData
}

// isSnapshotted reports whether Velero's own action, which runs before ours, has
// taken a snapshot of a claim for this backup.
func (r *Run) isSnapshotted(it *Item) bool {
	annotations := it.GetAnnotations()
	return it.ID.GroupResource == hypershift.PersistentVolumeClaims && r.createdByThisBackup(it) &&
		annotations[velerov1.VolumeSnapshotLabel]+annotations[velerov1.DataUploadNameAnnotation] != ""
}

// leaveOutVolume is leaveOut for an item that may be a claim. Velero forgets an
// item that it is told to skip, and would snapshot and upload a claim again each
// time that it comes to it. So such a claim is only marked, which stops its restore.
func (r *Run) leaveOutVolume(ctx context.Context, it *Item, why string) {
	if !r.isSnapshotted(it) {
		it.leaveOut(why)
		return
	}
	kube.Annotate(it, hypershift.SkippedAnnotation, why)
	if upload, moved := hypershift.ParseName(it.GetAnnotations()[velerov1.DataUploadNameAnnotation]); moved &&
		r.movesData() {
		if err := r.stopUpload(ctx, upload, why); err != nil {
			it.Log.Warnf("Could not stop DataUpload %s of %s, which is not needed (%s): %v.", upload, it.ID, why, err)
		}
	}
}

// stopUpload has the node agent cancel an upload, so that it also removes its own
// snapshot, volume and Pod. Any phase but Completed would then fail the backup.
func (r *Run) stopUpload(ctx context.Context, key client.ObjectKey, why string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	upload := &velerov2alpha1.DataUpload{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if err := r.client.Patch(ctx, upload, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"cancel":true}}`))); err != nil {
		return err
	}
	err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := r.client.Get(ctx, key, upload)
		return uploadHasEnded(upload), err
	})
	if err != nil || upload.Status.Phase == velerov2alpha1.DataUploadPhaseCompleted {
		return err
	}
	stopped := client.MergeFrom(upload.DeepCopy())
	upload.Status.Phase, upload.Status.Message = velerov2alpha1.DataUploadPhaseCompleted, "Nothing was uploaded: "+why
	return r.client.Patch(ctx, upload, stopped)
}

func uploadHasEnded(upload *velerov2alpha1.DataUpload) bool {
	return slices.Contains([]velerov2alpha1.DataUploadPhase{
		velerov2alpha1.DataUploadPhaseCompleted, velerov2alpha1.DataUploadPhaseFailed,
		velerov2alpha1.DataUploadPhaseCanceled,
	}, upload.Status.Phase)
}
