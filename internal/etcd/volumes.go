package etcd

import (
	"context"
	"fmt"
	"io"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	pluginhelper "github.com/vmware-tanzu/velero/pkg/plugin/utils/volumehelper"
	"github.com/vmware-tanzu/velero/pkg/util/volumehelper"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Filter is what Volumes must know of a Backup's filters.
type Filter interface {
	Exclusion(id ordering.ID, labels map[string]string) string
	Lists(resource schema.GroupResource) bool
}

// Volumes predicts whether a backup gets the data on etcd's volumes.
type Volumes struct {
	Client *kube.Client
	Backup *velerov1.Backup
	Filter Filter
	// CSI says that the server runs with --features=EnableCSI.
	CSI bool
}

// Missed returns, for each claim whose data the backup provably lacks, why. An
// error means that there is no proof either way.
func (v Volumes) Missed(ctx context.Context, claims, pods []*unstructured.Unstructured) ([]string, error) {
	// Velero's own rules read the volume policy. Its constructor mistakes
	// snapshotMoveData for excluded claims, and its error log would fail the backup.
	backup := v.Backup.DeepCopy()
	backup.Spec.SnapshotMoveData = nil
	quiet := logrus.New()
	quiet.Out = io.Discard
	rules, err := pluginhelper.NewVolumeHelperWithCache(*backup, v.Client, quiet, nil)
	if err != nil {
		return nil, err
	}
	var missed []string
	for _, claim := range claims {
		why, err := v.whyMissed(ctx, rules, claim, pods)
		if err != nil {
			return nil, err
		}
		if why != "" {
			missed = append(missed, claim.GetName()+": "+why)
		}
	}
	if policy := v.Backup.Annotations[velerov1.GlobalBackupVolumePolicyConfigMapAnnotation]; policy != "" && len(missed) > 0 {
		return nil, fmt.Errorf("the server's global volume policy %s may apply; without it, %s", policy, missed[0])
	}
	return missed, nil
}

func (v Volumes) whyMissed(ctx context.Context, rules volumehelper.VolumeHelper, claim *unstructured.Unstructured, pods []*unstructured.Unstructured) (string, error) {
	if how := v.Filter.Exclusion(ordering.IDOf(claim), claim.GetLabels()); how != "" {
		return how, nil
	}
	if claim.GetDeletionTimestamp() != nil {
		return "it is being deleted", nil
	}
	volumeID := ordering.NewID(hypershift.PersistentVolumes, "", hypershift.String(claim, "spec", "volumeName"))
	if volumeID.Name == "" || hypershift.String(claim, "status", "phase") != string(corev1.ClaimBound) {
		return "it is not bound", nil
	}
	if copied, err := v.copiesFiles(rules, claim.GetName(), pods); copied || err != nil {
		return "", err
	}
	volume, err := v.Client.Find(ctx, volumeID)
	if volume == nil {
		return "its PersistentVolume is missing", err
	}
	if wanted, err := rules.ShouldPerformSnapshot(claim, hypershift.PersistentVolumeClaims); !wanted {
		return "neither a snapshot nor file-system backup of a running Pod applies to it", err
	}
	byCSI := v.CSI && hypershift.String(volume, "spec", "csi", "driver") != ""
	byProvider := len(v.Backup.Spec.VolumeSnapshotLocations) > 0 && v.Filter.Exclusion(volumeID, volume.GetLabels()) == ""
	if !byCSI && !byProvider {
		return "nothing can snapshot it, neither CSI nor a VolumeSnapshotLocation", nil
	}
	return "", nil
}

func (v Volumes) copiesFiles(rules volumehelper.VolumeHelper, claim string, pods []*unstructured.Unstructured) (bool, error) {
	// Velero copies no claim's files unless its own resource filter takes claims.
	if !v.Filter.Lists(hypershift.PersistentVolumeClaims) {
		return false, nil
	}
	for _, obj := range pods {
		var pod corev1.Pod
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
			return false, err
		}
		if pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil || v.Filter.Exclusion(ordering.IDOf(obj), pod.Labels) != "" {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil && source.ClaimName == claim {
				return rules.ShouldPerformFSBackup(volume, pod)
			}
		}
	}
	return false, nil
}
