package verify

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// compareEtcd asks etcd's ready members whether they are one cluster with one
// set of data. detail is "" unless that was settled, either way.
func compareEtcd(
	ctx context.Context, c *kube.Client, cluster hypershift.Cluster, pods []*unstructured.Unstructured,
) (detail string, findings report.Findings) {
	ready, _ := etcd.MemberNames(pods)
	if !cluster.EtcdManaged() || len(ready) < 2 {
		return "", nil
	}
	return judgeComparison(cluster, len(ready), etcd.Compare(ctx, c, cluster.ControlPlane(), ready))
}

func judgeComparison(cluster hypershift.Cluster, ready int, c etcd.Comparison) (detail string, findings report.Findings) {
	id := fill.SetID(cluster.ControlPlane())
	rollBack := "run `" + report.Program() + " rollback " +
		cluster.Key() + "`, which fills all members from one backup and loses what was written since"
	serving := ready - len(c.NotServing)
	switch {
	case c.Split != "":
		detail = "separate clusters"
		findings.On(report.EtcdSplit, id,
			"is several clusters, not one, so what a client reads depends on the member that it reaches: "+c.Split, rollBack)
	case c.Differ != "":
		detail = "different data"
		findings.On(report.EtcdDiverged, id, "has members that are healthy and hold different data: "+c.Differ, rollBack)
	case c.Unknown != nil:
		remedy := "run this again; if it stays so, compare `etcdctl endpoint hashkv --rev N` in each of etcd's Pods"
		if apierrors.IsForbidden(c.Unknown) {
			remedy = "run this as someone who may create pods/portforward, " +
				"and get Secret etcd-client-tls and ConfigMap etcd-ca, in " +
				cluster.ControlPlane()
		}
		first, _, _ := strings.Cut(c.Unknown.Error(), "\n")
		findings.On(report.EtcdHashNotChecked, id, "is not proved to be one cluster with one set of data: "+first, remedy)
	case serving > 1:
		detail = fmt.Sprintf("%d equal hashes at revision %d", serving, c.Revision)
	}
	code := report.EtcdMemberDown
	if serving <= cluster.EtcdMembers()/2 {
		code = report.EtcdNoQuorum
	}
	for _, err := range c.NotServing {
		findings.On(code, id, "has a member that is ready and does not serve: "+err.Error(),
			"read `kubectl -n "+cluster.ControlPlane()+" logs -l app=etcd -c etcd`")
	}
	return detail, findings
}
