package verify

import (
	"context"
	"fmt"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// checkEtcd counts etcd's Pods. With compare it also has each member hash its
// database, which is too heavy to repeat every few seconds.
func (s *state) checkEtcd(ctx context.Context, c *kube.Client, compare bool) {
	if !s.Cluster.EtcdManaged() {
		s.result.Looked(report.AreaEtcd, "unmanaged")
		s.add(report.QuorumNotChecked, s.ID, "has an unmanaged etcd, whose pods are not here",
			"check that etcd with `etcdctl endpoint health --cluster`")
		return
	}
	ready, members := hypershift.ReadyEtcdPods(s.pods), s.Cluster.EtcdMembers()
	detail := ratio(ready, members, "member") + " ready"
	etcd := s.InPlane(hypershift.StatefulSets, hypershift.EtcdName)
	look := "look at `kubectl -n " + s.ControlPlane + " describe pods,pvc -l app=etcd`"
	switch {
	case ready <= members/2:
		s.add(report.EtcdNoQuorum, etcd, "has "+detail+", which is no quorum", look)
	case ready < members:
		s.add(report.EtcdMemberDown, etcd, "has "+detail+"; one more failure stops it", look)
	}
	proof := ""
	if compare || !s.hasErrors() {
		var findings report.Findings
		proof, findings = compareEtcd(ctx, c, s.Cluster, s.pods)
		s.addAll(findings)
	}
	if proof == "" && members > 1 && s.Cluster.SnapshotURL() != "" {
		s.add(report.EtcdSplitBrainRisk, etcd,
			"was seeded from a snapshot; "+
				"HyperShift without the fix for OCPBUGS-99534 makes three separate clusters of it, whose pods are all ready",
			"see that `etcdctl member list` in pod etcd-0 shows three members; if not, `"+report.Program()+" rollback "+
				s.Cluster.Key()+"` makes one cluster, and loses what was written since the backup")
	}
	s.result.Looked(report.AreaEtcd, strings.TrimSuffix(detail+", "+proof, ", "))
}

func (s *state) checkControlPlane() {
	look := "wait, with " + s.command("--wait") + ", or look at `kubectl -n " + s.ControlPlane + " get pods`"
	available := hypershift.ConditionOf(s.Cluster.Unstructured, "Available")
	detail := "not available"
	switch {
	case s.Cluster.GetDeletionTimestamp() != nil:
		s.add(report.ControlPlaneUnavailable, s.ID, "is being deleted", "wait until it is gone, then restore it")
	case !s.Has(s.InPlane(hypershift.HostedControlPlanes, s.ID.Name)):
		s.add(report.ControlPlaneUnavailable, s.ID, "has no HostedControlPlane", look)
	case !available.True():
		s.add(report.ControlPlaneUnavailable, s.ID, "is not Available"+because(available), look)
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
