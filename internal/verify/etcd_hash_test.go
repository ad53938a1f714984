package verify

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestOnlyAWholeComparisonProvesOneEtcd(t *testing.T) {
	cluster := hypershift.Cluster{Unstructured: fixture.New(fixture.Options{EtcdMembers: 3}).HostedCluster()}
	down := errors.New("timed out")
	forbidden := errors.Join(apierrors.NewForbidden(hypershift.Pods, "etcd-0", down))
	for name, tc := range map[string]struct {
		comparison            etcd.Comparison
		detail, codes, remedy string
	}{
		"one":                  {etcd.Comparison{Revision: 7}, "3 equal hashes at revision 7", "", ""},
		"split":                {etcd.Comparison{Split: "twins"}, "separate clusters", "EtcdSplit", "rollback clusters/hosted"},
		"two differ":           {etcd.Comparison{Differ: "hashes", Unknown: down}, "different data", "EtcdDiverged", "loses"},
		"one out of reach":     {etcd.Comparison{Revision: 7, Unknown: down}, "", "EtcdHashNotChecked", "hashkv"},
		"may not port-forward": {etcd.Comparison{Unknown: forbidden}, "", "EtcdHashNotChecked", "pods/portforward"},
		"one does not serve":   {etcd.Comparison{Revision: 7, NotServing: []error{down}}, "2 equal hashes at revision 7", "EtcdMemberDown", "logs"},
		"two do not":           {etcd.Comparison{NotServing: []error{down, down}}, "", "EtcdNoQuorumEtcdNoQuorum", "logs"},
	} {
		detail, findings := judgeComparison(cluster, 3, tc.comparison)
		var codes, remedies string
		for _, finding := range findings {
			codes, remedies = fmt.Sprint(codes, finding.Code), remedies+finding.Remedy
		}
		if detail != tc.detail || codes != tc.codes || !strings.Contains(remedies, tc.remedy) {
			t.Errorf("%s: %q, %+v", name, detail, findings)
		}
	}
}
