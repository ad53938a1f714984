package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// VolumesOp sees that Velero has captured the data on a HostedCluster's etcd
// volumes. Velero itself is content to pass a volume over.
type VolumesOp struct{ Namespace, Name string }

// Cancel implements Operation.
func (VolumesOp) Cancel(context.Context, *Run) error { return nil }

// capture is what has become of one claim's data. Velero's copy is either done,
// still under way, or neither, for a reason.
type capture struct {
	done, underWay bool
	reason         string
}

// Poll implements Operation.
func (op VolumesOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	obj, err := r.client.Find(ctx, hosted.Key(op.Namespace, op.Name))
	if obj == nil {
		return operation.Finished("Failed",
			fmt.Sprintf("HostedCluster %s/%s was deleted during the backup", op.Namespace, op.Name)), err
	}
	cluster := hypershift.Cluster{Unstructured: obj}
	captures, err := r.captures(ctx, cluster)
	if err != nil {
		return operation.Progress{}, err
	}
	var problems []string
	for member := range cluster.EtcdMembers() {
		claim := fill.ClaimName(member)
		switch c := captures[claim]; {
		case c.done:
		case c.underWay:
			return operation.Pending("Waiting for the copy of " + cluster.ControlPlane() + "/" + claim), nil
		default:
			problems = append(problems,
				claim+": "+cmp.Or(c.reason, "Velero took neither a snapshot nor a file-system backup of it"))
		}
	}
	captured := cluster.EtcdMembers() - len(problems)
	progress := operation.Finished(fmt.Sprintf("Captured %d of etcd's %s", captured,
		report.Plural(cluster.EtcdMembers(), "volume")))
	for _, finding := range hosted.JudgeVolumes(cluster, captured, problems).Errors() {
		progress.Failures = append(progress.Failures, notRestorable(cluster, withMethodHint(finding)))
	}
	return progress, nil
}

func withMethodHint(finding report.Finding) report.Finding {
	finding.Remedy += fmt.Sprintf("; the annotation %s chooses the method, and %s makes it a backup of objects only",
		hypershift.MethodAnnotation, hypershift.NoEtcd)
	return finding
}

// captures reads what Velero has made for this backup, by the name of the claim.
func (r *Run) captures(ctx context.Context, cluster hypershift.Cluster) (map[string]capture, error) {
	namespace, captures := cluster.ControlPlane(), map[string]capture{}
	read := r.readSnapshots
	if r.movesData() {
		read = r.readUploads
	}
	if err := errors.Join(read(ctx, namespace, captures), r.readFileCopies(ctx, namespace, captures)); err != nil {
		return nil, err
	}
	return captures, r.readProviderSnapshots(ctx, cluster, captures)
}

func (r *Run) ofThisBackup() []client.ListOption {
	return []client.ListOption{
		client.InNamespace(r.backup.Namespace), client.MatchingLabels{velerov1.BackupUIDLabel: string(r.backup.UID)},
	}
}

func (r *Run) readSnapshots(ctx context.Context, namespace string, captures map[string]capture) error {
	snapshots, err := r.client.All(ctx, hypershift.VolumeSnapshots, namespace,
		client.MatchingLabels{velerov1.BackupNameLabel: label.GetValidName(r.backup.Name)})
	for _, snapshot := range snapshots {
		ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse")
		if snapshot.GetDeletionTimestamp() == nil {
			captures[hypershift.String(snapshot, "spec", "source", "persistentVolumeClaimName")] = capture{done: ready,
				underWay: !ready}
		}
	}
	return err
}

func (r *Run) readUploads(ctx context.Context, namespace string, captures map[string]capture) error {
	var uploads velerov2alpha1.DataUploadList
	if err := r.client.List(ctx, &uploads, r.ofThisBackup()...); err != nil {
		return fmt.Errorf("listing the backup's DataUploads: %w", err)
	}
	for _, upload := range uploads.Items {
		if upload.Spec.SourceNamespace == namespace {
			captures[upload.Spec.SourcePVC] = capture{
				done:     upload.Status.Phase == velerov2alpha1.DataUploadPhaseCompleted && upload.Status.SnapshotID != "",
				underWay: !uploadHasEnded(&upload),
				reason:   "DataUpload " + upload.Name + " stored nothing",
			}
		}
	}
	return nil
}

// readFileCopies runs after Velero has waited for them all. A copy of the Pod's
// emptyDir says nothing of its data.
func (r *Run) readFileCopies(ctx context.Context, namespace string, captures map[string]capture) error {
	var copies velerov1.PodVolumeBackupList
	if err := r.client.List(ctx, &copies, r.ofThisBackup()...); err != nil {
		return fmt.Errorf("listing the backup's PodVolumeBackups: %w", err)
	}
	for _, c := range copies.Items {
		if c.Spec.Pod.Namespace == namespace && c.Spec.Volume == hypershift.EtcdVolume {
			captures[hypershift.EtcdClaimOf(c.Spec.Pod.Name)] = capture{
				done:   c.Status.Phase == velerov1.PodVolumeBackupPhaseCompleted && c.Status.SnapshotID != "",
				reason: "PodVolumeBackup " + c.Name + " stored nothing",
			}
		}
	}
	return nil
}

// readProviderSnapshots explains the remaining claims. A cloud provider's snapshot
// leaves no object, and shows only in a file that Velero stores after the first poll.
func (r *Run) readProviderSnapshots(ctx context.Context, cluster hypershift.Cluster, captures map[string]capture) error {
	var unexplained []string
	for member := range cluster.EtcdMembers() {
		if _, known := captures[fill.ClaimName(member)]; !known {
			unexplained = append(unexplained, fill.ClaimName(member))
		}
	}
	if len(unexplained) == 0 || len(r.backup.Spec.VolumeSnapshotLocations) == 0 {
		return nil
	}
	if r.backup.Status.Phase == velerov1.BackupPhaseInProgress {
		captures[unexplained[0]] = capture{underWay: true}
		return nil
	}
	volumes, err := catalog.InPlugin(r.client, r.backup).Volumes(ctx)
	for _, volume := range volumes {
		if volume.Namespace == cluster.ControlPlane() && slices.Contains(unexplained, volume.Claim) &&
			volume.Method == "NativeSnapshot" {
			captures[volume.Claim] = capture{done: volume.Problem() == "", reason: volume.Problem()}
		}
	}
	return err
}
