package rollback

import (
	"context"
	"errors"
	"fmt"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// newRestore returns the Restore of etcd's claims, and of nothing else.
func (r *Rollback) newRestore() *velerov1.Restore {
	rec := r.record
	return &velerov1.Restore{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: rec.Backup.Namespace, Name: fmt.Sprintf("rollback-%s-%d", rec.Job.ID, rec.FailedRestores),
		},
		Spec: velerov1.RestoreSpec{
			BackupName: rec.Backup.Name, IncludedNamespaces: []string{r.cluster.ControlPlane()}, RestorePVs: new(true),
			IncludedResources: []string{
				hypershift.PersistentVolumeClaims.String(), hypershift.PersistentVolumes.String(),
				hypershift.VolumeSnapshots.String(), hypershift.VolumeSnapshotContents.String(),
			},
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": hypershift.EtcdName}},
		},
	}
}

func (r *Rollback) restoreVolumes(ctx context.Context) error {
	restore := r.newRestore()
	name := "Restore " + restore.Namespace + "/" + restore.Name
	// Velero fills no claim that exists, so one that a failed try left empty must go.
	for i := range r.record.Job.Members {
		if err := r.release(ctx, i, func(claim *corev1.PersistentVolumeClaim) bool {
			by := claim.Labels[velerov1.RestoreNameLabel]
			return claim.Spec.VolumeName == "" && by != "" && by != label.GetValidName(restore.Name)
		}); err != nil {
			return err
		}
	}
	giveUp := func(why string) error {
		r.record.FailedRestores++
		return errors.Join(fmt.Errorf("%s %s; see `velero restore describe %s`", name, why, restore.Name), r.save(ctx))
	}
	await := func(look func(context.Context) (string, error)) error {
		return r.Await(ctx, r.Client, restore, func(ctx context.Context) (string, error) {
			if phase.CannotComplete(restore.Status.Phase) {
				return "", giveUp("ended " + string(restore.Status.Phase))
			}
			return look(ctx)
		})
	}

	// A Pod without its claim would be given an empty one.
	err := await(func(ctx context.Context) (string, error) {
		for i := range r.record.Job.Members {
			if claim, err := r.claim(ctx, i); err != nil {
				return "", err
			} else if claim == nil && restore.Status.Phase == velerov1.RestorePhaseCompleted {
				return "", giveUp("did not restore PersistentVolumeClaim " + fill.ClaimName(i))
			} else if claim == nil {
				return name + " to create " + fill.ClaimName(i), nil
			} else if claim.Labels[velerov1.BackupNameLabel] != label.GetValidName(r.record.Backup.Name) {
				return "", fmt.Errorf("PersistentVolumeClaim %s/%s was made in mid-rollback, and not from the backup",
					claim.Namespace, claim.Name)
			}
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	// Many volumes are made only once a Pod wants them, so this cannot wait for the Restore.
	r.record.Job.Bump = max(r.record.Job.Bump, fill.MinBump)
	watch := func() error { return await(job.Exists) }
	if err := r.runJob(ctx, fill.Inspect, watch); err != nil {
		return err
	}
	err = await(func(context.Context) (string, error) {
		if restore.Status.Phase == velerov1.RestorePhaseCompleted {
			return "", nil
		}
		return name + " to complete", nil
	})
	r.record.Replaced = err == nil
	return err
}

// awaitRestoreItems keeps an undo from racing Velero for a claim's name. A
// Restore that Velero has not begun is deleted instead.
func (r *Rollback) awaitRestoreItems(ctx context.Context) error {
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		restore, err := kube.Find[velerov1.Restore](ctx, r.Client, r.record.Backup.Namespace, r.newRestore().Name)
		switch {
		case restore == nil:
		case restore.Status.Phase == "", restore.Status.Phase == velerov1.RestorePhaseNew:
			err = r.Client.RemoveUnchanged(ctx, restore)
		case restore.Status.Phase == velerov1.RestorePhaseInProgress:
			return "Restore " + restore.Name + " to stop creating claims", nil
		}
		return "", err
	})
}
