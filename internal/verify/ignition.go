package verify

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// expectsIgnition is false for a pool that is meant to have no node to fetch one.
func expectsIgnition(pool hypershift.Pool) bool {
	return pool.GetDeletionTimestamp() == nil && (pool.Ignited() || pool.WantsNodes())
}

func (s *state) checkIgnition() {
	pools, ignited := 0, 0
	for _, pool := range s.Pools {
		if expectsIgnition(pool) {
			pools++
			if s.checkPoolIgnition(pool) {
				ignited++
			}
		}
	}
	s.result.Looked(report.AreaIgnition, ratio(ignited, pools, "pool")+" reached it")
}

// checkPoolIgnition looks at the token as well: the condition may be the one that
// came back with the pool's status, and HyperShift computes it from the token,
// but for an in-place pool that has ignited.
func (s *state) checkPoolIgnition(pool hypershift.Pool) bool {
	token := s.token(pool)
	marked := token != nil && isMarkedIgnited(token)
	if pool.Ignited() && (marked || inPlace(pool) || s.Rollout(pool) != "" || pool.TokenName() == "" ||
		!pool.WantsNodes()) {
		return true
	}
	message := "does not have ReachedIgnitionEndpoint" +
		because(hypershift.ConditionOf(pool.Unstructured, "ReachedIgnitionEndpoint"))
	if pool.Ignited() {
		message = "is about to lose ReachedIgnitionEndpoint: its token Secret " + pool.TokenName() +
			" is gone or lacks ignition-reached"
	}
	remedy := "wait for its nodes; once they are healthy, run " + s.command("--fix")
	switch {
	case marked:
		remedy = "its token is marked, so wait for HyperShift to notice, with " + s.command("--wait")
	case s.canMarkIgnited(pool):
		remedy = "its nodes are healthy and will never ask again (OCPBUGS-77621), so run " + s.command("--fix")
	}
	s.add(report.IgnitionNotReached, s.PoolID(pool.GetName()), message, remedy)
	return false
}

func (s *state) token(pool hypershift.Pool) *unstructured.Unstructured {
	return s.Object(s.InPlane(hypershift.Secrets, pool.TokenName()))
}

func isMarkedIgnited(token *unstructured.Unstructured) bool {
	_, ok := token.GetAnnotations()[hypershift.IgnitionReachedAnnotation]
	return ok
}

// canMarkIgnited reports whether a pool's token lacks the mark although its nodes
// prove that it ignited. During a rollout they may be nodes of the old config,
// which prove nothing about the new.
func (s *state) canMarkIgnited(pool hypershift.Pool) bool {
	if token := s.token(pool); token == nil || isMarkedIgnited(token) || s.Rollout(pool) != "" ||
		inPlace(pool) && pool.Ignited() {
		return false
	}
	return len(s.Machines(pool.GetName())) > 0 && !slices.ContainsFunc(s.machines, func(m autorepair.Machine) bool {
		return hosted.PoolOf(m.Unstructured) == pool.GetName() && m.Node.State != autorepair.NodeReady
	})
}

func inPlace(pool hypershift.Pool) bool {
	return hypershift.String(pool.Unstructured, "spec", "management", "upgradeType") == "InPlace"
}
