package recovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Retirer is the command retire.
type Retirer struct {
	job.Pace
	Here Site
	// Other runs the copy that stays. It is nil with Abandon.
	Other     *Site
	OtherName string
	// Abandon is the person's word that this copy may go although no other runs.
	Abandon bool
	Cluster ordering.ID

	removal *removal
}

// Plan proves that the copy may go, and says what goes and what stays. It changes nothing.
func (r *Retirer) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(r.Cluster)
	is, err := live.Read(ctx, r.Here.Client, r.Cluster)
	if err != nil {
		return nil, err
	}
	if !is.Exists() && len(is.Pools)+len(is.Holds) == 0 {
		return r.planNothing(ctx, c, is.View)
	}
	if err := cmp.Or(r.checkStopped(ctx, c, is), r.checkNamespace(ctx, c)); err != nil {
		return nil, err
	}
	if !c.hasErrors() && r.Abandon {
		err = r.noteLoss(ctx, c, is.View)
	} else if !c.hasErrors() {
		err = r.proveOther(ctx, c, is.View)
	}
	if err == nil && !c.hasErrors() {
		r.removal, err = r.planRemoval(ctx, c, is.View)
	}
	if err != nil {
		return nil, err
	}
	c.Conclude(Planned, Refused)
	return newResult(nil, c), nil
}

// planNothing ends a run that was killed at its last step. A mistyped name is no success.
func (r *Retirer) planNothing(ctx context.Context, c *Cluster, is *hosted.View) (*Result, error) {
	unknown := fmt.Errorf("%w %q here; check the name and --context", hypershift.ErrUnknownCluster, c.key())
	if r.Abandon {
		choices, _, err := r.Here.backupsOf(c, check.AnyBackup).Choose(ctx)
		if err != nil || choices[0].Backup == nil {
			return nil, unknown
		}
	} else if there, err := r.Other.Client.Find(ctx, r.Cluster); there == nil {
		return nil, cmp.Or(err, unknown)
	}
	if is.HasControlPlane() {
		c.add(report.RetireRefused,
			"is gone, but namespace "+c.controlPlane()+" still has its objects, and no fence guards them",
			"if that namespace is being deleted, wait; else bring the HostedCluster back with "+
				c.command("restore", "")+", and fence it")
	}
	c.Conclude(Retired, Refused)
	return newResult(nil, c), nil
}

// checkNamespace refuses if another cluster would go with the control-plane namespace: x/a-b and x-a/b have the same.
func (r *Retirer) checkNamespace(ctx context.Context, c *Cluster) error {
	clusters, err := r.Here.Client.AllMetadata(ctx, hypershift.HostedClusters, "")
	for _, obj := range clusters {
		other := hypershift.Cluster{Unstructured: obj}
		if ordering.IDOf(obj) != r.Cluster &&
			(other.ControlPlane() == c.controlPlane() || other.GetNamespace() == c.controlPlane()) {
			c.add(report.RetireRefused,
				"has the control-plane namespace "+c.controlPlane()+", which HostedCluster "+other.Key()+" uses too",
				"check the name; to remove this copy, first move that cluster away")
		}
	}
	return err
}

// checkStopped refuses a copy that runs, or that something could start.
func (r *Retirer) checkStopped(ctx context.Context, c *Cluster, is *live.Cluster) error {
	running, err := is.Holds.Running(ctx, r.Here.Client, hold.Owner{})
	if err != nil {
		return err
	}
	if running != nil {
		c.add(report.OtherWorkUnderWay, "is being restored by Restore "+running.Namespace+"/"+running.Name,
			"wait until that has ended")
	}
	if !is.Exists() {
		// A restore that failed before the HostedCluster leaves nothing to fence, and has paused all that it made.
		switch unheld := slices.IndexFunc(is.Pools, func(pool hypershift.Pool) bool { return !hold.IsHeld(pool) }); {
		case unheld >= 0:
			c.add(report.RetireRefused,
				"does not exist, and its NodePool "+is.Pools[unheld].GetName()+" is not held by a restore",
				"bring the HostedCluster back with "+c.command("restore", "")+", and fence it")
		case !r.Abandon:
			c.add(report.RetireRefused, "is half restored, and has no HostedCluster to compare with the other copy",
				"give --abandon")
		}
		return nil
	}
	mark, err := fence.Of(is.Cluster)
	if err != nil {
		return err
	}
	pods, err := r.Here.Client.All(ctx, hypershift.Pods, c.controlPlane())
	switch {
	case mark == nil || mark.Stopped.IsZero():
		c.add(report.RetireRefused, "is not fenced and stopped here, so its removal would destroy its machines",
			"check --context; if this is the copy that must go, run "+c.command("fence", "")+" first")
	case mark.For == fence.Rollback && !r.Abandon:
		c.refuseIfBroken(mark)
	case mark.For != fence.Retire: // whose own steps put the fence back
		c.Findings = append(c.Findings,
			slices.DeleteFunc(fence.Judge(is.Cluster.Unstructured, pods), func(f report.Finding) bool {
				return f.Code != report.FenceBroken
			})...)
	}
	return err
}

// Run removes the copy.
func (r *Retirer) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		if failed, err := r.Steps(ctx, r.removal.steps()...); err != nil {
			c.fail(ctx, failed, err)
		}
		c.Conclude(Retired, Failed)
	}
	plan.conclude()
	return nil
}
