package restore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	"github.com/vmware-tanzu/velero/pkg/label"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Velero's own action runs before ours. It begins the data mover's download for
// each claim that does not exist yet, and for no other.

func (r *Run) downloadsFor(
	ctx context.Context, claim ordering.ID, options ...client.ListOption,
) ([]velerov2alpha1.DataDownload, error) {
	var downloads velerov2alpha1.DataDownloadList
	if err := r.client.List(ctx, &downloads, append(options, client.InNamespace(r.restore.Namespace))...); err != nil {
		return nil, fmt.Errorf("listing DataDownloads: %w", err)
	}
	return slices.DeleteFunc(downloads.Items, func(download velerov2alpha1.DataDownload) bool {
		return download.Spec.TargetVolume.Namespace != claim.Namespace || download.Spec.TargetVolume.PVC != claim.Name
	}), nil
}

// settleDownload ends the download for a claim that we skip or refuse. It would wait for
// that claim until it times out, or fill the one that HyperShift makes. Any phase
// but Completed would fail the restore.
func (r *Run) settleDownload(ctx context.Context, it *Item) error {
	if it.Archived.GetAnnotations()[velerov1.DataUploadNameAnnotation] == "" {
		return nil
	}
	downloads, err := r.downloadsFor(ctx, r.target(it.ID),
		client.MatchingLabels{velerov1.RestoreUIDLabel: string(r.restore.UID)})
	const settled = `{"spec":{"cancel":true},"status":{"phase":"Completed",` +
		`"message":"Nothing was downloaded: the HyperShift plugin does not restore this claim"}}`
	for _, download := range downloads {
		err := r.client.Patch(ctx, &download, client.RawPatch(types.MergePatchType, []byte(settled)))
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("ending DataDownload %s: %w", download.Name, err)
		}
	}
	return err
}

// awaitsDownload reports whether a claim still waits for the volume that the data mover fills.
func awaitsDownload(claim *unstructured.Unstructured) bool {
	return hypershift.String(claim, "spec", "volumeName") == "" &&
		hypershift.String(claim, "spec", "selector", "matchLabels", velerov1.DynamicPVRestoreLabel) != ""
}

// whyNoDownload is "" while a download, of this restore or an earlier one, is
// going to give a waiting claim its volume.
func (r *Run) whyNoDownload(ctx context.Context, claim *unstructured.Unstructured) (string, error) {
	downloads, err := r.downloadsFor(ctx, ordering.IDOf(claim))
	slices.SortFunc(downloads, func(a, b velerov2alpha1.DataDownload) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	why := "it has no DataDownload"
	for _, download := range downloads {
		switch status := download.Status; {
		case download.Spec.Cancel || status.Phase == velerov2alpha1.DataDownloadPhaseFailed ||
			status.Phase == velerov2alpha1.DataDownloadPhaseCanceled:
			why = fmt.Sprintf("DataDownload %s did not finish (%s)", download.Name,
				report.Clean(fmt.Sprintf("%.300s", status.Message)))
		case status.CompletionTimestamp != nil && status.CompletionTimestamp.Before(new(claim.GetCreationTimestamp())):
			// That was for an earlier claim of this name.
		default:
			return "", nil
		}
	}
	return why, err
}

// downloadAgain begins a new download for a claim that an earlier restore left
// waiting, from what Velero has read of this backup's DataUpload.
func (r *Run) downloadAgain(ctx context.Context, it *Item, live *unstructured.Unstructured) error {
	if why, err := r.whyNoDownload(ctx, live); why == "" || err != nil {
		return err
	}
	backup, err := r.backup(ctx)
	if err != nil {
		return err
	}
	var results corev1.ConfigMapList
	if err := r.client.List(ctx, &results, client.InNamespace(r.restore.Namespace), client.MatchingLabels{
		velerov1.RestoreUIDLabel:       string(r.restore.UID),
		velerov1.PVCNamespaceNameLabel: label.GetValidName(it.ID.Namespace + "." + it.ID.Name),
	}); err != nil {
		return fmt.Errorf("listing the results of the backup's DataUploads: %w", err)
	}
	var upload velerov2alpha1.DataUploadResult
	if len(results.Items) != 1 || json.Unmarshal([]byte(results.Items[0].Data[string(r.restore.UID)]), &upload) != nil {
		return errors.New("the existing claim is waiting for a download, and Velero has no DataUpload for it; " +
			"delete that claim, which has no volume, and restore again")
	}
	it.Log.Infof("Downloading the data of %s again, since an earlier restore did not finish the download", it.ID)
	return r.client.Create(ctx, &velerov2alpha1.DataDownload{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.restore.Namespace, GenerateName: r.restore.Name + "-",
			Labels: map[string]string{
				velerov1.RestoreNameLabel: label.GetValidName(r.restore.Name),
				velerov1.RestoreUIDLabel:  string(r.restore.UID),
			},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: velerov1.SchemeGroupVersion.String(), Kind: "Restore", Name: r.restore.Name,
					UID: r.restore.UID},
			},
		},
		Spec: velerov2alpha1.DataDownloadSpec{
			TargetVolume:    velerov2alpha1.TargetVolumeSpec{Namespace: it.ID.Namespace, PVC: it.ID.Name},
			SourceNamespace: upload.SourceNamespace, BackupStorageLocation: upload.BackupStorageLocation,
			DataMover:  upload.DataMover,
			SnapshotID: upload.SnapshotID, SnapshotSize: upload.SnapshotSize, NodeOS: upload.NodeOS,
			OperationTimeout: backup.Spec.CSISnapshotTimeout,
		},
	})
}
