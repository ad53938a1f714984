package verify

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/release"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// fix mends what it may, and returns the state after that. Each step is safe
// to repeat.
func (v *Verifier) fix(ctx context.Context, s *state) (*state, error) {
	if s.running != nil {
		return s, nil
	}
	plan := release.Decide(s.live, s.now, v.AllowNewNodes)
	// Apply edits the objects of the plan, so all is decided before it runs.
	edits, pauses := s.edits(plan), plan.Preview(s.now)
	var err error
	if !v.DryRun {
		if pauses, err = plan.Apply(ctx, v.Client); err != nil {
			return nil, err
		}
	}
	for _, o := range plan.Release {
		v.record(o.ID(), releaseOf(o.ID()))
	}
	for _, pause := range pauses {
		v.record(ordering.IDOf(pause.Object), pause.Change)
	}
	for _, e := range edits {
		if !v.DryRun {
			if err := v.Client.Edit(ctx, e.object, e.apply); err != nil {
				return nil, err
			}
		}
		v.record(ordering.IDOf(e.object), e.change)
	}
	if !v.DryRun && len(plan.Release)+len(pauses)+len(edits) > 0 {
		if s, err = read(ctx, v.Client, v.Cluster, time.Now()); err != nil {
			return nil, err
		}
	}
	for _, missing := range plan.Missing {
		s.add(report.FixRefused, s.id, "stays held, since it is not whole: "+missing.String(),
			"run the restore again; "+s.command("--fix --allow-new-nodes")+" releases it as it is, which can replace its nodes")
	}
	if plan.Refusal != "" {
		s.add(report.FixRefused, s.id, "stays held", plan.Refusal)
	}
	for _, orphan := range plan.Orphans {
		s.add(report.FixRefused, s.id, orphan+", or HyperShift would delete the Secrets", "run the restore again")
	}
	return s, nil
}

func releaseOf(id ordering.ID) string {
	if id.GroupResource == hypershift.Secrets {
		return "remove the shield"
	}
	return "release the hold"
}

func (v *Verifier) record(id ordering.ID, change string) {
	if fix := (report.Fix{Object: id.String(), Change: change, Applied: !v.DryRun}); !slices.Contains(v.fixes, fix) {
		v.fixes = append(v.fixes, fix)
	}
}

type edit struct {
	object *unstructured.Unstructured
	change string
	apply  func(*unstructured.Unstructured)
}

// edits returns the changes that follow the release of a plan.
func (s *state) edits(plan release.Plan) []edit {
	var edits []edit
	if !s.exists() || plan.Blocked() {
		return nil
	}
	for _, pool := range s.pools {
		if token := s.inPlane(hypershift.Secrets, pool.TokenName()); token != nil && !reached(token) && s.canMarkIgnited(pool) {
			edits = append(edits, edit{token, "set " + hypershift.IgnitionReachedAnnotation,
				func(obj *unstructured.Unstructured) { kube.Annotate(obj, hypershift.IgnitionReachedAnnotation, "True") }})
		}
	}
	return edits
}

func reached(token *unstructured.Unstructured) bool {
	_, ok := token.GetAnnotations()[hypershift.IgnitionReachedAnnotation]
	return ok
}

// canMarkIgnited reports whether a pool's nodes prove that it ignited. During a
// rollout they may be nodes of the old config, which prove nothing about the new.
func (s *state) canMarkIgnited(pool hypershift.Pool) bool {
	if s.live.Rollout(pool) != "" || inPlace(pool) && pool.Ignited() {
		return false
	}
	if healthy := hypershift.ConditionOf(pool.Unstructured, "AllNodesHealthy"); healthy.Status != "" {
		return healthy.True() && pool.Nodes() > 0
	}
	// HyperShift has yet to sum up the Machines' own conditions.
	machines := slices.DeleteFunc(slices.Clone(s.plane[hypershift.Machines]), func(obj *unstructured.Unstructured) bool {
		return hosted.MachineOf(obj).Pool != pool.GetName()
	})
	return len(machines) > 0 && !slices.ContainsFunc(machines, func(obj *unstructured.Unstructured) bool {
		return !hypershift.ConditionOf(obj, "NodeHealthy").True()
	})
}

func inPlace(pool hypershift.Pool) bool {
	return hypershift.String(pool.Unstructured, "spec", "management", "upgradeType") == "InPlace"
}
