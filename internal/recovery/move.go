package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Side is one of the two management clusters of a move.
type Side string

// The sides.
const (
	Source Side = "source"
	Target Side = "target"
)

// Moved is how far a move has come.
type Moved struct {
	// MayRun is the only side on which the control plane may be started.
	MayRun Side `json:"mayRun"`
	// WayBack is set unless the move has ended well.
	WayBack []string `json:"wayBack,omitempty"`
	// DowntimeSeconds runs from the fence until the target's control plane was
	// available. The nodes rejoin once DNS has followed.
	DowntimeSeconds int64 `json:"downtimeSeconds,omitempty"`
}

// Mover is the command move.
type Mover struct {
	job.Pace
	Source, Target Site
	// TargetName is what the user calls the target.
	TargetName string
	Cluster    ordering.ID
	// Method and Location are the final backup's. Plan chooses those that are unset.
	Method   hypershift.Method
	Location string

	cluster  hypershift.Cluster
	targetID string
	location *velerov1.BackupStorageLocation
	// targetVelero is the namespace of the Velero that sees location.
	targetVelero string
	run          *moveRun
}

// errRefused ends a stage that has put its reasons in the findings.
var errRefused = errors.New("refused")

// Plan checks both sides, and says what Run would do. It changes nothing.
func (m *Mover) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(m.Cluster)
	cluster, mark, err := newFence(m.Source.Client, c, fence.Move, m.Pace).Read(ctx)
	if err != nil {
		return nil, err
	}
	m.cluster = cluster
	if err := m.check(ctx, c, mark); err != nil {
		if mark == nil {
			return nil, err
		}
		// The cluster is down, so the user must learn which side may run.
		c.fail(ctx, "checking both sides", err)
	}
	c.Conclude(Planned, Refused)
	if c.Verdict == Refused {
		if mark != nil && mark.For == fence.Move {
			c.Move = m.standing(c, mark.Move.HandedOver)
		}
		return newResult(nil, c), nil
	}
	const restore = "Keep the source's copy fenced. Restore the final backup on %s, " +
		"keep auto-repair off until the nodes are back, and verify."
	c.Plan = []string{fmt.Sprintf(restore, m.TargetName), new(Restorer).planReplacing()}
	if mark == nil || !mark.Move.HandedOver {
		backUp := fmt.Sprintf("Take a final backup to storage location %s/%s, with the etcd method %s, and check it.",
			m.location.Namespace, m.location.Name, m.Method)
		c.Plan = append([]string{planPause, planStop, backUp, planEtcd}, c.Plan...)
	}
	c.terms = slices.Concat(c.Plan, fenceTerms(mark))
	c.ManualSteps = append(manualSteps(cluster, true),
		"The source's Schedules from protect leave the fenced copy out. Take it out of any other there.",
		"Remove the fenced copy from the source "+report.HowToRemove()+
			". A plain delete can destroy the machines that the target now uses.")
	return newResult(nil, c), nil
}

// Run goes as far as the target's Restore. The source's mark says which stages are done.
func (m *Mover) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		c.Checks, c.Findings = nil, nil
		m.run = &moveRun{Mover: m, c: c, fence: newFence(m.Source.Client, c, fence.Move, m.Pace)}
		m.run.all(ctx)
	}
	return nil
}

// Follow follows the target's Restore, and puts the outcome in the plan.
func (m *Mover) Follow(ctx context.Context, plan *Result) {
	for _, c := range plan.Pending() {
		m.run.restorer.Follow(ctx, m.run.restore)
		outcome := m.run.restore.Clusters[0]
		c.Cluster, c.Restore, c.DNS = outcome.Cluster, outcome.Restore, outcome.DNS
		c.Move = m.standing(c, true)
		if c.Verdict == report.Healthy {
			c.Move.WayBack = nil
		}
		c.Move.DowntimeSeconds = m.run.downtime(ctx)
	}
	plan.conclude()
}

// moveRun is one go at a move.
type moveRun struct {
	*Mover
	c     *Cluster
	fence *fence.Fence
	mark  *fence.Mark
	// restore is the restorer's plan for the target.
	restorer *Restorer
	restore  *Result
}

func (r *moveRun) all(ctx context.Context) {
	r.restorer = &Restorer{Site: r.Target, Pace: r.Pace, Names: []string{r.c.key().String()}, SourceIsDown: true}
	failed, err := r.Steps(ctx,
		job.Step{Name: "fencing the source", Run: r.stopWriters},
		job.Step{Name: "taking the final backup", Run: r.backUp},
		job.Step{Name: "stopping the source's etcd", Run: r.fence.StopEtcd},
		job.Step{Name: "waiting for the target to find the final backup", Run: r.awaitSync},
		job.Step{Name: "checking the final backup on the target", Run: r.planRestore},
		job.Step{Name: "handing the cluster over", Run: r.handOver},
		job.Step{Name: "creating the target's Restore", Run: func(ctx context.Context) error {
			return r.restorer.Run(ctx, r.restore)
		}},
	)
	if err == nil {
		return
	}
	if !errors.Is(err, errRefused) {
		r.c.fail(ctx, failed, err)
	}
	r.c.Conclude(Failed, Failed)
	r.c.Move = r.standing(r.c, r.mayBeHandedOver(ctx))
}

// note changes the source's mark, and reads it back.
func (r *moveRun) note(ctx context.Context, change func(*fence.Mark)) error {
	return r.fence.Note(ctx, func(m *fence.Mark) {
		change(m)
		r.mark = m
	})
}

func (r *moveRun) stopWriters(ctx context.Context) error {
	err := r.note(ctx, func(m *fence.Mark) {
		m.For, m.Move.Target, m.Move.TargetName = fence.Move, r.targetID, r.TargetName
	})
	if err == nil {
		err = r.fence.Stop(ctx)
	}
	if err != nil {
		return err
	}
	return r.note(ctx, func(*fence.Mark) {})
}

func (r *moveRun) planRestore(ctx context.Context) (err error) {
	r.restorer.Backup = r.mark.Move.Backup
	if r.restore, err = r.restorer.Plan(ctx); err != nil || r.restore.OK && len(r.restore.Pending()) == 1 {
		return err
	}
	r.c.Findings = append(r.c.Findings, r.restore.allFindings()...)
	return errRefused
}

// handOver is the last look at the source. From its note on, unfence asks for
// the word that the target is down.
func (r *moveRun) handOver(ctx context.Context) error {
	if err := r.fence.StopEtcd(ctx); err != nil {
		return err
	}
	there, err := r.Target.Client.Find(ctx, r.Cluster)
	if err != nil {
		return err
	}
	var startedAgain error
	err = r.note(ctx, func(m *fence.Mark) {
		const cause = "something started the source's control plane after the final backup; keep GitOps off the cluster"
		switch {
		case m.Stopped.Equal(m.Move.Stopped), m.Move.HandedOver && there != nil:
			m.Move.HandedOver = true
		case m.Move.HandedOver:
			startedAgain = errors.New(cause + ", take the way back, and move it again")
		default:
			startedAgain = errors.New(cause)
		}
	})
	return errors.Join(startedAgain, err)
}

// mayBeHandedOver asks the source, as a write whose answer was lost may have
// taken effect. A source that does not answer leaves what was last seen.
func (r *moveRun) mayBeHandedOver(ctx context.Context) bool {
	ctx, cancel := reportingContext(ctx)
	defer cancel()
	if _, mark, err := r.fence.Read(ctx); err == nil {
		return mark != nil && mark.Move.HandedOver
	}
	return r.mark != nil && r.mark.Move.HandedOver
}

func (m *Mover) standing(c *Cluster, handedOver bool) *Moved {
	if !handedOver {
		return &Moved{MayRun: Source,
			WayBack: []string{"On the source, run " + c.command("unfence", "") +
				". Nothing was restored on the target, and no write is lost."}}
	}
	return &Moved{MayRun: Target, WayBack: []string{
		"On the target, delete the cluster's Restore if Velero has not begun it, " +
			"or else wait until it has left the phase InProgress.",
		"If the target has the cluster, run " + c.command("fence", "") + " there, and remove that copy " +
			report.HowToRemove() + ".",
		"On the source, run " + c.command("unfence", "--target-is-down") +
			", and point DNS back. That loses every write that the target has served.",
	}}
}

// downtime returns 0 if the target's control plane is not available.
func (r *moveRun) downtime(ctx context.Context) int64 {
	ctx, cancel := reportingContext(ctx)
	defer cancel()
	cluster, _ := r.Target.Client.Find(ctx, r.Cluster) // the verdict stands without this figure
	if cluster == nil {
		return 0
	}
	available := hypershift.ConditionOf(cluster, "Available")
	if !available.True() {
		return 0
	}
	end, _ := time.Parse(time.RFC3339, available.LastTransitionTime)
	if end.Before(r.mark.Stopped) { // the two clocks differ
		end = time.Now()
	}
	return max(1, int64(end.Sub(r.mark.Since).Seconds()))
}
