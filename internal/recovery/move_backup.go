package recovery

import (
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// backUp ends with a final backup that check passes, named in the mark. The name
// follows from the moment at which the writers stopped, so a backup from before
// they last ran is never taken for the final one.
func (r *moveRun) backUp(ctx context.Context) error {
	if r.mark.Move.HandedOver {
		return nil
	}
	for n := 1; ; n++ {
		key := client.ObjectKey{Namespace: r.location.Namespace, Name: objectName(r.c.Name+"-move", n,
			string(r.cluster.GetUID()), r.mark.Stopped.Format(time.RFC3339), string(r.Method), r.location.Name)}
		backup, err := kube.Find[velerov1.Backup](ctx, r.Source.Client, key.Namespace, key.Name)
		if err != nil {
			return err
		} else if backup == nil {
			return r.takeBackup(ctx, key)
		}
		if key.Name == r.mark.Move.Backup {
			return nil
		}
		// An earlier run's is resumed, unless it has turned out to be of no use.
		if !phase.HasEnded(backup.Status.Phase) {
			return r.awaitBackup(ctx, backup)
		}
		if findings, err := r.checkBackup(ctx, backup); err != nil {
			return err
		} else if len(findings) == 0 {
			return r.accept(ctx, backup)
		}
	}
}

func (r *moveRun) takeBackup(ctx context.Context, key client.ObjectKey) error {
	if err := r.awaitEtcd(ctx); err != nil {
		return err
	}
	backup := &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name,
			Annotations: map[string]string{hypershift.MethodAnnotation: string(r.Method)}},
		Spec: velerov1.BackupSpec{
			IncludedNamespaces: []string{r.c.Namespace, r.c.controlPlane()}, StorageLocation: r.location.Name,
			// A snapshot that stays in the source's storage is out of the target's reach.
			SnapshotMoveData: new(r.Method == hypershift.VolumeSnapshot),
		},
	}
	claims, err := r.Source.Client.AllMetadata(ctx, hypershift.PersistentVolumeClaims, r.c.controlPlane())
	if err != nil {
		return err
	}
	if r.Method.TakesSnapshot() && len(slices.DeleteFunc(claims, isEtcdClaim)) == 0 {
		// Velero would spend downtime on copies of etcd's volumes that nothing restores.
		backup.Spec.SnapshotVolumes, backup.Spec.DefaultVolumesToFsBackup = new(false), new(false)
	}
	return r.awaitBackup(ctx, backup)
}

// awaitEtcd starts an etcd that the command fence, or an earlier run, has stopped.
func (r *moveRun) awaitEtcd(ctx context.Context) error {
	if !r.cluster.EtcdManaged() {
		return nil
	}
	if err := r.fence.StartEtcd(ctx); err != nil {
		return err
	}
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		pods, err := r.Source.Client.All(ctx, hypershift.Pods, r.c.controlPlane())
		if hasQuorum(r.cluster, pods) {
			return "", nil
		}
		return "the source's etcd, to back it up", err
	})
}

func (r *moveRun) awaitBackup(ctx context.Context, backup *velerov1.Backup) error {
	findings, err := r.checkBackup(ctx, backup)
	if err != nil {
		return err
	}
	if len(findings) > 0 {
		r.c.Findings = append(r.c.Findings, findings...)
		return errRefused
	}
	return r.accept(ctx, backup)
}

// checkBackup takes or awaits a backup, and returns why it will not do as the final one.
func (r *moveRun) checkBackup(ctx context.Context, backup *velerov1.Backup) (findings report.Findings, err error) {
	const remedy = "fix the cause, and run the move again: it takes another"
	source := r.Source.Velero.Source(backup)
	options := check.Options{Only: r.c.key().String(), VeleroLooksToo: true}
	result, err := protect.Take(ctx, r.Pace, r.Source.Client, r.Source.Velero, backup, options)
	if phase.CannotComplete(backup.Status.Phase) {
		findings.Add(report.FinalBackupUnsound, source.String(), "is "+string(backup.Status.Phase),
			"read `velero backup describe "+backup.Name+" --details`, "+remedy)
		return findings, nil
	}
	if err != nil || result.OK {
		return nil, err
	}
	findings = result.AllFindings().Errors()
	findings.Add(report.FinalBackupUnsound, source.String(), "would not restore", remedy)
	return findings, nil
}

func (r *moveRun) accept(ctx context.Context, backup *velerov1.Backup) error {
	stopped := r.mark.Stopped
	return r.note(ctx, func(m *fence.Mark) { m.Move.Backup, m.Move.Stopped = backup.Name, stopped })
}

// awaitSync waits for the target's Velero, which looks at the bucket once a minute.
func (r *moveRun) awaitSync(ctx context.Context) error {
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		backups, err := r.Target.Velero.List(ctx)
		if slices.ContainsFunc(backups, func(b velerov1.Backup) bool { return b.Name == r.mark.Move.Backup }) {
			return "", nil
		}
		return "the target to find the final backup", err
	})
}
