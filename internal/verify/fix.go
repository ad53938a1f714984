package verify

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// fix mends what it may, and returns the state after that. Each step is safe
// to repeat.
func (v *Verifier) fix(ctx context.Context, s *state) (*state, error) {
	if s.running != nil {
		return s, nil
	}
	plan, err := s.held.Plan(ctx, v.Client, v.AllowNewNodes)
	if err != nil {
		return nil, err
	}
	// Apply edits the objects of the plan, so all is decided before it runs.
	edits := s.edits(plan)
	if !v.DryRun && len(plan.Release) > 0 {
		if err := plan.Apply(ctx, v.Client); err != nil {
			return nil, err
		}
	}
	for _, o := range plan.Release {
		v.record(o.ID(), releaseOf(o.ID()))
	}
	for _, e := range edits {
		if !v.DryRun {
			if err := v.Client.Edit(ctx, e.object, e.apply); err != nil {
				return nil, err
			}
		}
		v.record(ordering.IDOf(e.object), e.change)
	}
	if !v.DryRun && len(plan.Release)+len(edits) > 0 {
		if s, err = read(ctx, v.Client, v.Cluster, time.Now()); err != nil {
			return nil, err
		}
	}
	for _, blocker := range plan.Blockers {
		s.add(report.FixRefused, s.id, "stays held, since releasing it would replace nodes: "+blocker,
			"run the restore again; to accept new nodes, or to delete the cluster, run "+s.command("--fix --allow-new-nodes"))
	}
	for _, orphan := range plan.Orphans {
		s.add(report.FixRefused, s.id, orphan+", or HyperShift would delete the Secrets", "run the restore again, or delete what is left of the cluster")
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
func (s *state) edits(plan hold.Plan) []edit {
	var edits []edit
	for _, pause := range s.stalePauses(plan.Release) {
		edits = append(edits, edit{pause.object, pause.change, pause.lift})
	}
	if !s.exists() || len(plan.Blockers) > 0 {
		return edits
	}
	edits = append(edits, s.copiedHold(plan)...)
	// With no hold on the whole cluster, no restore is at work on these.
	for _, obj := range s.marked()[len(s.held):] {
		if !s.orphaned(obj) {
			edits = append(edits, edit{obj, releaseOf(ordering.IDOf(obj)), hold.Undo})
		}
	}
	for _, pool := range s.pools {
		if token := s.inPlane(hypershift.Secrets, pool.TokenName()); token != nil && !reached(token) && s.mendable(pool) {
			edits = append(edits, edit{token, "set " + hypershift.IgnitionReachedAnnotation,
				func(obj *unstructured.Unstructured) { kube.Annotate(obj, hypershift.IgnitionReachedAnnotation, "True") }})
		}
	}
	return edits
}

// copiedHold takes a hold's time off the HostedControlPlane, to which
// HyperShift copies the HostedCluster's pause.
func (s *state) copiedHold(plan hold.Plan) []edit {
	plane := s.inPlane(hypershift.HostedControlPlanes, s.id.Name)
	i := slices.IndexFunc(plan.Release, func(o hold.Object) bool { return o.ID() == s.id })
	if plane == nil || i < 0 || plan.Release[i].Hold.Previous != nil {
		return nil
	}
	set := plan.Release[i].Hold.Set
	if pausedUntil(plane) != set {
		return nil
	}
	return []edit{{plane, "remove spec.pausedUntil", func(obj *unstructured.Unstructured) {
		if pausedUntil(obj) == set {
			unstructured.RemoveNestedField(obj.Object, "spec", "pausedUntil")
		}
	}}}
}

// orphaned reports whether the janitor would delete a Secret that it could see.
func (s *state) orphaned(obj *unstructured.Unstructured) bool {
	claimed, ok := hypershift.PoolOfSecret(obj)
	return ok && !slices.ContainsFunc(s.pools, func(pool hypershift.Pool) bool { return claimed == pool.GetNamespace()+"/"+pool.GetName() })
}

func reached(token *unstructured.Unstructured) bool {
	_, ok := token.GetAnnotations()[hypershift.IgnitionReachedAnnotation]
	return ok
}

// mendable reports whether a pool's nodes prove that it ignited. During a
// rollout they may be nodes of the old config, which prove nothing about the new.
func (s *state) mendable(pool hypershift.Pool) bool {
	if archived.Rollout(pool) != "" || inPlace(pool) && pool.Ignited() {
		return false
	}
	if healthy := hypershift.ConditionOf(pool.Unstructured, "AllNodesHealthy"); healthy.Status != "" {
		return healthy.True() && pool.Nodes() > 0
	}
	// HyperShift has yet to sum up the Machines' own conditions.
	machines := slices.DeleteFunc(slices.Clone(s.plane[hypershift.Machines]), func(obj *unstructured.Unstructured) bool {
		return archived.MachineOf(obj).Pool != pool.GetName()
	})
	return len(machines) > 0 && !slices.ContainsFunc(machines, func(obj *unstructured.Unstructured) bool {
		return !hypershift.ConditionOf(obj, "NodeHealthy").True()
	})
}

func inPlace(pool hypershift.Pool) bool {
	return hypershift.String(pool.Unstructured, "spec", "management", "upgradeType") == "InPlace"
}
