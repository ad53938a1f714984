package verify

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (s *state) checkEtcd() {
	if !s.cluster.EtcdManaged() {
		s.result.Looked(report.AreaEtcd, "unmanaged")
		s.add(report.QuorumNotChecked, s.id, "has an unmanaged etcd, whose pods are not here", "check that etcd with `etcdctl endpoint health --cluster`")
		return
	}
	ready, members := hypershift.ReadyEtcdPods(s.plane[hypershift.Pods]), s.cluster.EtcdMembers()
	detail := fmt.Sprintf("%d of %s ready", ready, report.Plural(members, "member"))
	s.result.Looked(report.AreaEtcd, detail)
	etcd := ordering.NewID(hypershift.StatefulSets, s.controlPlane, hypershift.EtcdName)
	look := "look at `kubectl -n " + s.controlPlane + " describe pods,pvc -l app=etcd`"
	switch {
	case ready <= members/2:
		s.add(report.EtcdNoQuorum, etcd, "has "+detail+", which is no quorum", look)
	case ready < members:
		s.add(report.EtcdMemberDown, etcd, "has "+detail+"; one more failure stops it", look)
	}
	if members > 1 && s.cluster.SnapshotURL() != "" {
		s.add(report.EtcdSplitBrainRisk, etcd, "was seeded from a snapshot; HyperShift without the fix for OCPBUGS-99534 makes three separate clusters of it, whose pods are all ready",
			"see that `etcdctl member list` in pod etcd-0 shows three members")
	}
}

func (s *state) checkControlPlane() {
	look := "wait, with " + s.command("--wait") + ", or look at `kubectl -n " + s.controlPlane + " get pods`"
	available := hypershift.ConditionOf(s.cluster.Unstructured, "Available")
	detail := "not available"
	switch {
	case s.cluster.GetDeletionTimestamp() != nil:
		s.add(report.ControlPlaneUnavailable, s.id, "is being deleted", "wait until it is gone, then restore it")
	case s.inPlane(hypershift.HostedControlPlanes, s.id.Name) == nil:
		s.add(report.ControlPlaneUnavailable, s.id, "has no HostedControlPlane", look)
	case !available.True():
		s.add(report.ControlPlaneUnavailable, s.id, "is not Available"+because(available), look)
	default:
		detail = "available"
	}
	s.result.Looked(report.AreaControlPlane, detail)
}

func because(condition hypershift.Condition) string {
	if condition.Status == "" {
		return " (HyperShift has not reported on it yet)"
	}
	if why := strings.Trim(condition.Reason+": "+condition.Message, ": "); why != "" {
		return fmt.Sprintf(" (%.300s)", why)
	}
	return ""
}

func (s *state) checkPools() {
	var pools, ignited, repairing, repaired int
	for _, pool := range s.pools {
		// A pool that is meant to be empty has no node to fetch an ignition.
		if pool.GetDeletionTimestamp() != nil || !pool.Ignited() && !pool.WantsNodes() {
			continue
		}
		pools++
		if s.checkIgnition(pool) {
			ignited++
		}
		_, scaled := pool.Scaler()
		if repairs, _, _ := unstructured.NestedBool(pool.Object, "spec", "management", "autoRepair"); !repairs || !scaled {
			continue
		}
		repairing++
		if s.inPlane(hypershift.MachineHealthChecks, pool.GetName()) != nil {
			repaired++
			continue
		}
		s.add(report.HealthCheckMissing, ordering.IDOf(pool.Unstructured), "asks for auto-repair but has no MachineHealthCheck, so a broken node stays broken",
			"HyperShift makes one once the pool has ReachedIgnitionEndpoint")
	}
	s.result.Looked(report.AreaIgnition, fmt.Sprintf("%d of %s reached it", ignited, report.Plural(pools, "pool")))
	s.result.Looked(report.AreaAutoRepair, fmt.Sprintf("%d of %s", repaired, report.Plural(repairing, "MachineHealthCheck")))
}

// checkIgnition looks at the token as well: the condition may be the one that
// came back with the pool's status, and HyperShift computes it from the token,
// but for an in-place pool that has ignited.
func (s *state) checkIgnition(pool hypershift.Pool) bool {
	token := s.inPlane(hypershift.Secrets, pool.TokenName())
	marked := token != nil && reached(token)
	if pool.Ignited() && (marked || inPlace(pool) || s.live.Rollout(pool) != "" || pool.TokenName() == "" || !pool.WantsNodes()) {
		return true
	}
	message := "does not have ReachedIgnitionEndpoint" + because(hypershift.ConditionOf(pool.Unstructured, "ReachedIgnitionEndpoint"))
	if pool.Ignited() {
		message = "is about to lose ReachedIgnitionEndpoint: its token Secret " + pool.TokenName() + " is gone or lacks ignition-reached"
	}
	remedy := "wait for its nodes; once they are healthy, run " + s.command("--fix")
	switch {
	case marked:
		remedy = "its token is marked, so wait for HyperShift to notice, with " + s.command("--wait")
	case token != nil && s.canMarkIgnited(pool):
		remedy = "its nodes are healthy and will never ask again (OCPBUGS-77621), so run " + s.command("--fix")
	}
	s.add(report.IgnitionNotReached, ordering.IDOf(pool.Unstructured), message, remedy)
	return false
}
