package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

func (r *Restorer) planReplacing() string {
	if r.AllowNewNodes {
		return fmt.Sprintf("Replace each Machine whose node has not reported %s after the control plane is available. "+
			"That terminates its instance, if it still runs.", report.Length(autorepair.NodeSettleTime))
	}
	return "Replace each Machine whose provider says that its instance is gone. A node that is only silent stays."
}

// replaceLost replaces the Machines that came back without their instances. Only then does it take the lock.
func (f *follower) replaceLost(ctx context.Context) error {
	if lost, err := f.findLost(ctx); len(lost) == 0 {
		return err
	}
	locker := job.Locker{Client: f.Client, Command: "restore", Pace: f.pace}
	err := locker.Locked(ctx, f.key(), func(ctx context.Context) error {
		lost, err := f.findLost(ctx)
		if err != nil {
			return err
		}
		for _, machine := range lost {
			f.pace.Say("replacing Machine " + machine.GetName() + ": " + machine.Node.Why)
			if err := machine.Replace(ctx, f.Client); err != nil {
				return err
			}
		}
		return nil
	})
	if other, locked := errors.AsType[job.LockedError](err); locked {
		f.pace.Say("cannot replace Machines yet: it " + other.Error())
		return nil
	}
	return err
}

func (f *follower) findLost(ctx context.Context) ([]autorepair.Machine, error) {
	cluster, err := f.Client.Find(ctx, f.id())
	if cluster == nil || whyNotRunning(cluster) != "" {
		return nil, err
	}
	return autorepair.FindReplaceable(ctx, f.Client, hypershift.Cluster{Unstructured: cluster}, f.AllowNewNodes)
}
