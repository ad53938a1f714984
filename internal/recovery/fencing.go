package recovery

import (
	"context"
	"fmt"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const (
	planPause = "Pause the HostedCluster, its NodePools and Cluster API, " +
		"and make a deletion hang rather than destroy machines or cloud resources."
	planStop = "Stop every workload of the control plane but etcd. The cluster's API goes down; its nodes and their Pods run on."
	planEtcd = "Stop etcd. Its volumes stay."

	planUnscheduled = "Take it out of the Schedules that protect wrote. Its backups still expire, " +
		"so for a long stop first take one with a longer --keep."
)

func newFence(c *kube.Client, cluster *Cluster, purpose fence.Purpose, pace job.Pace) *fence.Fence {
	return &fence.Fence{Client: c, Cluster: cluster.key(), For: purpose, Pace: pace}
}

func names(ids []ordering.ID) []string {
	all := make([]string, len(ids))
	for i, id := range ids {
		all[i] = report.Clean(id.String())
	}
	return all
}

// refuseIfBroken keeps a command from starting an etcd that is half replaced, or a copy that is half removed.
func (c *Cluster) refuseIfBroken(m *fence.Mark) {
	switch {
	case m == nil:
	case m.For == fence.Rollback:
		c.add(report.OtherWorkUnderWay, "is in the middle of a rollback",
			"finish it with "+c.command("rollback", "")+", or add --undo")
	case m.For == fence.Retire:
		c.add(report.OtherWorkUnderWay, "is partly removed", "finish that with "+c.command("retire", ""))
	}
}

// fenceTerms keeps an answer about one fence from being taken for another's.
func fenceTerms(m *fence.Mark) []string {
	if m == nil {
		return []string{"no fence"}
	}
	terms := []string{fmt.Sprintf("a fence placed by %s at %s", m.For, m.Since.Format(time.RFC3339))}
	if m.Move.HandedOver {
		terms = append(terms, "a handover to "+m.Move.TargetName)
	}
	return terms
}

// Fencer is the command fence.
type Fencer struct {
	job.Pace
	Client  *kube.Client
	Cluster ordering.ID
	// KeepEtcd leaves etcd running, so that a backup can take its snapshot.
	KeepEtcd bool
}

// Plan says what Run would stop.
func (f *Fencer) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(f.Cluster)
	stop := newFence(f.Client, c, fence.Manual, f.Pace)
	_, mark, err := stop.Read(ctx)
	if err != nil {
		return nil, err
	}
	c.refuseIfBroken(mark)
	held, err := hold.Find(ctx, f.Client, c.controlPlane())
	if err != nil {
		return nil, err
	}
	creating, err := held.Creating(ctx, f.Client, hold.Owner{})
	if err != nil {
		return nil, err
	}
	if creating != nil {
		c.add(report.OtherWorkUnderWay,
			"is still being created by Restore "+creating.Name+", so a fence would miss what comes later",
			"wait until that Restore has left the phase InProgress")
	}
	all, _, err := stop.Objects(ctx)
	if err != nil {
		return nil, err
	}
	c.Objects, c.Plan = names(all), []string{planPause, planStop}
	if !f.KeepEtcd {
		c.Plan = append(c.Plan, planEtcd)
	}
	c.Plan = append(c.Plan, planUnscheduled,
		fmt.Sprintf("Note the earlier values on the %s, for %s.", report.Plural(len(all), "object"),
			c.command("unfence", "")))
	c.Conclude(Planned, Refused)
	return newResult(nil, c), nil
}

// Run carries out the plan, and puts the outcome in it.
func (f *Fencer) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		stop := newFence(f.Client, c, fence.Manual, f.Pace)
		stage := stop.StopEtcd
		if f.KeepEtcd {
			stage = stop.Stop
		}
		if err := f.Do(ctx, stage); err != nil {
			c.fail(ctx, "being fenced, so it may still run", err)
		}
		c.Conclude(Fenced, Failed)
	}
	plan.conclude()
	return nil
}

// Unfencer is the command unfence.
type Unfencer struct {
	job.Pace
	Client  *kube.Client
	Cluster ordering.ID
	// TargetIsDown vouches that the copy that a move made cannot run.
	TargetIsDown bool
	// FinishDeletions is as for a fence.
	FinishDeletions bool
}

// Plan says what Run would start.
func (u *Unfencer) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(u.Cluster)
	stop := newFence(u.Client, c, fence.Manual, u.Pace)
	cluster, mark, err := stop.Read(ctx)
	if err != nil {
		return nil, err
	}
	_, marked, err := stop.Objects(ctx)
	if err != nil {
		return nil, err
	}
	if len(marked) == 0 {
		c.Conclude(Unfenced, Refused)
		return newResult(nil, c), nil
	}
	c.refuseIfBroken(mark)
	if cluster.GetDeletionTimestamp() != nil {
		c.add(report.OtherWorkUnderWay, "is being deleted, and only the fence keeps that from destroying its machines",
			fence.HowToOutliveDeletion(c.key().String()))
	}
	if mark != nil && mark.Move.HandedOver && !u.TargetIsDown {
		c.add(report.TargetMayRun,
			"was handed over to "+mark.Move.TargetName+", and two control planes would fight over the nodes",
			"run "+c.command("fence", "")+" there, and then give --target-is-down here. "+
				"That loses every write that the target has served; to keep them, move the cluster back")
	}
	deleted, err := stop.DeletedSince(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range deleted {
		code := report.DeletedUnderFence
		if u.FinishDeletions {
			code = report.DeletionFinishes
		}
		c.Findings.On(code, id, fence.DeletedMessage, fence.DeletedRemedy)
	}
	c.Objects, c.terms = names(marked), fenceTerms(mark)
	c.Plan = []string{"Start etcd, and then the other workloads, with the replicas that they had.",
		"Put back the pauses, annotations and finalizers that were there."}
	c.ManualSteps = []string{"First see that no other copy of this cluster runs, and that DNS leads here.",
		"Afterwards run " + c.command("verify", "--wait") + "."}
	c.Conclude(Planned, Refused)
	return newResult(nil, c), nil
}

// Run carries out the plan, and puts the outcome in it.
func (u *Unfencer) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		stop := newFence(u.Client, c, fence.Manual, u.Pace)
		stop.FinishDeletions = u.FinishDeletions
		if err := u.Do(ctx, stop.Lift); err != nil {
			c.fail(ctx, "being unfenced", err)
		}
		c.Conclude(Unfenced, Failed)
	}
	plan.conclude()
	return nil
}
