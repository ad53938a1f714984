package verify

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/release"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// fix changes what it may, and returns the state after that. It takes the cluster's
// lock only if there is something to change, and then decides again.
func (v *Verifier) fix(ctx context.Context, s *state) (*state, error) {
	if v.DryRun {
		return v.fixState(ctx, s)
	}
	preview := &Verifier{Client: v.Client, Cluster: v.Cluster, DryRun: true, AllowNewNodes: v.AllowNewNodes}
	if _, err := preview.fixState(ctx, s); err != nil || len(preview.fixes) == 0 {
		return s, err
	}
	locker := job.Locker{Client: v.Client, Command: "verify --fix", Pace: v.Pace}
	err := locker.Locked(ctx, types.NamespacedName{Namespace: s.ID.Namespace, Name: s.ID.Name},
		func(ctx context.Context) (err error) {
			if s, err = read(ctx, v.Client, v.Cluster); err == nil {
				s, err = v.fixState(ctx, s)
			}
			return err
		})
	if other, locked := errors.AsType[job.LockedError](err); locked {
		if s, err = read(ctx, v.Client, v.Cluster); err == nil {
			s.add(report.ClusterLocked, s.ID, other.Error()+", so nothing was fixed", job.WhileLocked)
		}
	}
	return s, err
}

// fixState is safe to repeat.
func (v *Verifier) fixState(ctx context.Context, s *state) (*state, error) {
	if s.running != nil || s.Fenced {
		return s, nil
	}
	v.changed = false
	plan := release.Decide(s.live, s.now, v.AllowNewNodes)
	// Applying the plan edits the objects, so all is decided before that.
	resumable := s.resumable(v.AllowNewNodes)
	var lost []autorepair.Machine
	if s.Exists() && !s.Held {
		lost = autorepair.Replaceable(s.Cluster, s.machines, false, s.now)
	}
	unmarked := slices.DeleteFunc(slices.Clone(s.Pools), func(pool hypershift.Pool) bool {
		return plan.Blocked() || !s.Exists() || !s.canMarkIgnited(pool)
	})
	if err := v.release(ctx, s, plan); err != nil {
		return nil, err
	}
	for _, pool := range unmarked {
		mark := func(obj *unstructured.Unstructured) { kube.Annotate(obj, hypershift.IgnitionReachedAnnotation, "True") }
		token := s.token(pool)
		if err := v.apply(ordering.IDOf(token), "set "+hypershift.IgnitionReachedAnnotation, func() error {
			return v.Client.Edit(ctx, token, mark)
		}); err != nil {
			return nil, err
		}
	}
	for _, machine := range lost {
		replace := func() error { return machine.Replace(ctx, v.Client) }
		if err := v.apply(ordering.IDOf(machine.Unstructured), "replace it, as its instance is gone", replace); err != nil {
			return nil, err
		}
	}
	for _, held := range resumable {
		if err := v.apply(ordering.IDOf(held.Unstructured), "resume auto-repair", func() error {
			return held.Lift(ctx, v.Client)
		}); err != nil {
			return nil, err
		}
	}
	if v.changed {
		var err error
		if s, err = read(ctx, v.Client, v.Cluster); err != nil {
			return nil, err
		}
	}
	s.reportPlan(plan)
	return s, nil
}

func (v *Verifier) release(ctx context.Context, s *state, plan release.Plan) error {
	if err := v.holdAutoRepair(ctx, s, plan); err != nil {
		return err
	}
	pauses := plan.Preview(s.now)
	if !v.DryRun {
		var err error
		if pauses, err = plan.Apply(ctx, v.Client); err != nil {
			return err
		}
	}
	for _, o := range plan.Release {
		if o.ID().GroupResource == hypershift.Secrets {
			v.record(o.ID(), "remove the shield")
		} else {
			v.record(o.ID(), "release the hold")
		}
	}
	for _, pause := range pauses {
		v.record(ordering.IDOf(pause.Object), pause.Change)
	}
	return nil
}

// holdAutoRepair does for a Restore that was to wait for nodes what it would have
// done before its own release.
func (v *Verifier) holdAutoRepair(ctx context.Context, s *state, plan release.Plan) error {
	i := slices.IndexFunc(plan.Release, func(o hold.Object) bool { return o.ID() == s.ID })
	if i < 0 || v.AllowNewNodes || s.Cluster.GetDeletionTimestamp() != nil {
		return nil
	}
	restore := plan.Release[i].Hold.Restore
	owner := autorepair.Owner{Kind: autorepair.ByRestore, Namespace: restore.Namespace, Name: restore.Name,
		UID: restore.UID}
	if asked, err := owner.AskedToWait(ctx, v.Client); !asked {
		return err
	}
	return v.apply(s.ID, "hold auto-repair until the nodes are back", func() error {
		return autorepair.Hold(ctx, v.Client, s.ControlPlane, owner, s.now)
	})
}

func (v *Verifier) apply(id ordering.ID, change string, do func() error) error {
	if !v.DryRun {
		if err := do(); err != nil {
			return err
		}
	}
	v.record(id, change)
	return nil
}

func (v *Verifier) record(id ordering.ID, change string) {
	v.changed = !v.DryRun
	if fix := (report.Fix{Object: id.String(), Change: change, Applied: !v.DryRun}); !slices.Contains(v.fixes, fix) {
		v.fixes = append(v.fixes, fix)
	}
}

func (s *state) reportPlan(plan release.Plan) {
	if plan.Refusal != "" {
		s.add(report.FixRefused, s.ID, "stays held, whatever is allowed", plan.Refusal)
	}
	for _, missing := range plan.Missing {
		s.add(report.FixRefused, s.ID, "stays held, since it is not whole: "+missing.String(),
			"run the restore again; "+s.command("--fix --allow-new-nodes")+
				" releases it as it is, which can replace its nodes and lose etcd's data")
	}
	for _, waived := range plan.Waived {
		s.add(report.ReleasedNotWhole, s.ID, "is released by --allow-new-nodes although "+waived.String(),
			"expect HyperShift and Cluster API to make that anew")
	}
	for _, orphan := range plan.Orphans {
		s.add(report.FixRefused, s.ID, orphan+", or HyperShift would delete the Secrets", "run the restore again")
	}
	for _, lost := range plan.Lost {
		s.add(report.HoldLost, s.ID, "ran before it was whole: "+lost,
			"compare its Machines with the backup's, and look for instances that have none")
	}
}
