package recovery

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// inspectExisting deals with what the management cluster has of a cluster
// already. settled says that no new Restore is called for: one is resumed, or
// the cluster is refused or skipped. Otherwise begunFrom is the backup that a
// failed restore began with, if any. Velero keeps the objects that exist, so
// going on with another backup would mix the two.
func (p *planner) inspectExisting(ctx context.Context, c *Cluster) (begunFrom *velerov1.Backup, settled bool, err error) {
	cluster, last := p.live[c.id()], p.lastRestore(c, "")
	if cluster != nil && fence.IsFenced(cluster) && isDeleting(cluster) {
		p.refuseExisting(c, "was deleted under a fence, which hangs", fence.HowToOutliveDeletion(c.key().String()))
		return nil, true, nil
	}
	if cluster != nil && fence.IsFenced(cluster) {
		p.refuseExisting(c, "is here already, fenced", "start this copy again with "+c.command("unfence", "")+
			", or remove it "+report.HowToRemove()+"; a plain delete can destroy its machines")
		return nil, true, nil
	}
	if last != nil && !phase.HasEnded(last.Status.Phase) {
		p.resume(c, last)
		return nil, true, nil
	}
	var held hold.Held
	if cluster != nil || last != nil {
		if held, err = hold.Find(ctx, p.Client, c.controlPlane()); err != nil {
			return nil, false, err
		}
	}
	if len(held) == 0 && cluster != nil {
		switch {
		case last != nil && p.asksFor(last) && !isDeleting(cluster) &&
			cluster.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(last.Spec.BackupName):
			p.resume(c, last)
		case isDeleting(cluster):
			p.refuseExisting(c, "is here, and is being deleted",
				"wait until it is gone, and its machines with it; to save those that are left, run "+
					c.command("fence", "")+" at once")
		default:
			p.refuseExisting(c, "is here already",
				"to take its etcd back, run "+c.command("rollback", "")+"; for a lost Secret or NodePool, "+
					c.command("repair", "")+". Do not delete it: that destroys its machines")
		}
		return nil, true, nil
	}
	if len(held) == 0 {
		return nil, false, nil
	}
	running, err := held.Running(ctx, p.Client, hold.Owner{})
	if err != nil {
		return nil, false, err
	}
	if running != nil {
		c.add(report.OtherWorkUnderWay, "is being restored by Restore "+running.Namespace+"/"+running.Name,
			"follow that one with "+c.command("verify", "--wait"))
		return nil, true, nil
	}
	begunFrom = p.backupLabelled(held[0].GetLabels()[velerov1.BackupNameLabel])
	if begunFrom != nil && p.Backup != "" && p.Backup != begunFrom.Name {
		c.add(report.OtherWorkUnderWay,
			"is half restored from backup "+begunFrom.Name+", and would end as a mixture of that and "+p.Backup,
			"finish it with --backup "+begunFrom.Name+", or fence and remove this copy "+report.HowToRemove()+
				"; a plain delete can destroy its machines")
		return nil, true, nil
	}
	return begunFrom, false, nil
}

// backupLabelled returns the backup that a restored object's label names, or nil.
func (p *planner) backupLabelled(value string) *velerov1.Backup {
	for i := range p.backups {
		if label.GetValidName(p.backups[i].Name) == value {
			return &p.backups[i]
		}
	}
	return nil
}

// allows reports whether --backup and --before allow a backup.
func (r *Restorer) allows(backup string, started time.Time) bool {
	return (r.Backup == "" || r.Backup == backup) && (r.Before.IsZero() || !started.After(r.Before))
}

// asksFor reports whether a Restore is of a backup that the flags allow.
func (p *planner) asksFor(restore *velerov1.Restore) bool {
	var started time.Time
	if backup := p.backupLabelled(label.GetValidName(restore.Spec.BackupName)); backup != nil {
		started = catalog.Started(backup)
	}
	return p.allows(restore.Spec.BackupName, started)
}

// refuseExisting refuses a cluster that was named. With --all it is only left out.
func (p *planner) refuseExisting(c *Cluster, message, remedy string) {
	if len(p.Names) > 0 {
		c.add(report.ClusterExists, message, remedy)
		return
	}
	c.Plan = []string{"Leave it alone: it " + message + "."}
	c.Conclude(Skipped, Skipped)
}

func (p *planner) resume(c *Cluster, restore *velerov1.Restore) {
	if !p.asksFor(restore) {
		c.add(report.OtherWorkUnderWay, fmt.Sprintf("is being restored from another backup, %s, by Restore %s",
			restore.Spec.BackupName, restore.Name),
			"follow that one by running this without --backup and --before")
		return
	}
	c.restore, c.resumed, c.Restore = restore, true, restore.Name
	c.Backup = &report.Backup{Name: restore.Spec.BackupName, Namespace: restore.Namespace}
	if backup := p.backupLabelled(label.GetValidName(restore.Spec.BackupName)); backup != nil {
		c.Backup = p.Velero.Source(backup).Describe(0)
	}
	state := cmp.Or(restore.Status.Phase, velerov1.RestorePhaseNew)
	step := fmt.Sprintf("Resume Restore %s/%s, which is %s. Nothing is restored again.", restore.Namespace,
		restore.Name, state)
	if phase.HasEnded(restore.Status.Phase) && p.Pool == "" {
		step = strings.TrimSuffix(step, ".") + "; to take etcd back, use " + c.command("rollback", "") + "."
	}
	c.Plan = append([]string{step}, p.planFollowing()...)
}
