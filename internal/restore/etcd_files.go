package restore

import (
	"context"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Velero restores a file-system backup through the Pod that mounts the volume,
// and only as it creates that Pod. A claim is annotated from its creation until
// that Pod has found the copy finished, so any later restore knows to try again.

func awaitsFiles(claim *unstructured.Unstructured) bool {
	_, awaits := claim.GetAnnotations()[hypershift.AwaitsFilesAnnotation]
	return awaits
}

// etcdPod lets one of etcd's Pods come back only to receive its volume's files.
func (r *Run) etcdPod(ctx context.Context, it *Item) error {
	if err := r.etcdWorkload(it, "spec"); err != nil || it.Skipped || !r.seedsFromVolumes(it.ID.Namespace) {
		return err
	}
	claim, err := r.client.Find(ctx,
		ordering.NewID(hypershift.PersistentVolumeClaims, it.ID.Namespace, hypershift.EtcdClaimOf(it.ID.Name)))
	if claim != nil && awaitsFiles(claim) {
		_, _, err = r.pollFiles(ctx, claim)
	}
	if err != nil {
		return err
	}
	if claim == nil || !awaitsFiles(claim) {
		it.skip("its volume is not waiting for any files")
		return nil
	}
	if err := r.removeEarlierPod(ctx, it.ID); err != nil {
		return fmt.Errorf("the Pod from an earlier restore could not be removed: %w; delete that Pod, and restore again", err)
	}
	return fill.MakeReceiver(it.Unstructured)
}

func (r *Run) removeEarlierPod(ctx context.Context, id ordering.ID) error {
	if earlier, err := r.client.Find(ctx, id); earlier == nil {
		return err
	}
	if err := r.client.Remove(ctx, id); err != nil {
		return err
	}
	// Velero asks its cache whether a Pod exists, which gets one more look's time.
	wasGone := false
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		earlier, err := r.client.Find(ctx, id)
		done := wasGone
		wasGone = earlier == nil
		return done, err
	})
}

// pollFiles takes the annotation off a claim whose files have arrived. Otherwise
// they are still being copied, or it says why they will not come.
func (r *Run) pollFiles(ctx context.Context, claim *unstructured.Unstructured) (copying bool, failure string, err error) {
	pod, err := kube.Find[corev1.Pod](ctx, r.client, claim.GetNamespace(), hypershift.EtcdPodOf(claim.GetName()))
	if pod == nil {
		return false, "Velero restores its files only with its Pod, which is not there", err
	}
	if fill.HasReceived(pod) {
		return false, "", r.client.Edit(ctx, claim, func(obj *unstructured.Unstructured) {
			kube.Unannotate(obj, hypershift.AwaitsFilesAnnotation)
		})
	}
	var copies velerov1.PodVolumeRestoreList
	if err := r.client.List(ctx, &copies, client.InNamespace(r.restore.Namespace)); err != nil {
		return false, "", fmt.Errorf("listing PodVolumeRestores: %w", err)
	}
	failure = "Velero has not begun to copy its files"
	for _, c := range copies.Items {
		switch {
		case c.Spec.Pod.UID != pod.UID:
		case c.Spec.Cancel || c.Status.Phase == velerov1.PodVolumeRestorePhaseFailed ||
			c.Status.Phase == velerov1.PodVolumeRestorePhaseCanceled:
			return false, fmt.Sprintf("PodVolumeRestore %s did not finish (%s)", c.Name,
				report.Clean(c.Status.Message)), nil
		default:
			copying, failure = true, ""
		}
	}
	return copying, failure, nil
}

// podVolume is one volume of a Pod.
type podVolume struct {
	pod  ordering.ID
	name string
}

// hasFiles reports whether the backup has a file-system copy of a Pod's volume.
func (r *Run) hasFiles(ctx context.Context, volume podVolume) (bool, error) {
	copied, err := r.copied.Get(func() (map[podVolume]bool, error) {
		var backups velerov1.PodVolumeBackupList
		ofBackup := client.MatchingLabels{velerov1.BackupNameLabel: label.GetValidName(r.restore.Spec.BackupName)}
		if err := r.client.List(ctx, &backups, client.InNamespace(r.restore.Namespace), ofBackup); err != nil {
			return nil, fmt.Errorf("listing the backup's PodVolumeBackups: %w", err)
		}
		copied := map[podVolume]bool{}
		for _, backup := range backups.Items {
			// An empty volume has no snapshot, and is not restored.
			pod := ordering.NewID(hypershift.Pods, backup.Spec.Pod.Namespace, backup.Spec.Pod.Name)
			copied[podVolume{pod, backup.Spec.Volume}] = backup.Status.SnapshotID != ""
		}
		return copied, nil
	})
	return copied[volume], err
}

// hasFilesForClaims is hasFiles for any of a Pod's claims. A copy of an emptyDir,
// which file-system backup always makes, is no reason to restore a Pod.
func (r *Run) hasFilesForClaims(ctx context.Context, pod *Item) (bool, error) {
	for _, volume := range live.ClaimVolumes(pod.Archived) {
		if has, err := r.hasFiles(ctx, podVolume{pod.ID, volume}); has || err != nil {
			return has, err
		}
	}
	return false, nil
}
