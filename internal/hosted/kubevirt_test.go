package hosted_test

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestNodePartsAreTheNodesAndTheCacheAndNothingElse(t *testing.T) {
	c := fixture.New(fixture.Options{Platform: fixture.KubeVirt})
	node := strings.TrimSuffix(c.All("Machine")[0].GetName(), "-0")
	for _, obj := range c.Objects {
		want := strings.Contains(obj.GetName(), node+"-") || obj.GetName() == fixture.BootImageCache
		if got := hosted.IsNodePart(ordering.IDOf(obj), obj); got != want {
			t.Errorf("%s: %v", ordering.IDOf(obj), got)
		}
	}
}

func TestWhatARestoreDoesToKubeVirtNodes(t *testing.T) {
	for name, c := range map[string]struct {
		platform    fixture.Platform
		credentials map[string]any
		kept, risk  bool
		want        []report.Code
	}{
		"by default":         {platform: fixture.KubeVirt, want: []report.Code{report.KubeVirtNodesReplaced}},
		"kept, less a disk":  {platform: fixture.KubeVirt, kept: true, risk: true, want: []report.Code{report.NodeDiskMissing}},
		"in another cluster": {platform: fixture.KubeVirt, risk: true, credentials: map[string]any{"infraKubeConfigSecret": map[string]any{"name": "infra"}}},
		"another namespace":  {platform: fixture.KubeVirt, risk: true, credentials: map[string]any{"infraNamespace": "vms"}},
		"another platform":   {platform: fixture.AWS, risk: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.New(fixture.Options{Platform: c.platform})
			cluster := hypershift.Cluster{Unstructured: f.HostedCluster()}
			if c.credentials != nil {
				_ = unstructured.SetNestedMap(cluster.Object, c.credentials, "spec", "platform", "kubevirt", "credentials")
			}
			var got []report.Code
			for _, finding := range hosted.KubeVirtFindings(cluster, c.kept, []string{"a", "b"}, func(id ordering.ID) bool { return id.Name == "a-rhcos" }) {
				got = append(got, finding.Code)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
			pools := []hypershift.Pool{{Unstructured: f.All("NodePool")[0]}}
			if risk := hosted.AutoRepairRisk(cluster, pools, c.kept, false); len(risk) == 1 != c.risk {
				t.Errorf("the risk from auto-repair: %v", risk)
			}
			if risk := slices.Concat(hosted.AutoRepairRisk(cluster, pools, c.kept, true), hosted.AutoRepairRisk(cluster, nil, c.kept, false)); len(risk) > 0 {
				t.Errorf("the risk with a wait, or with no pool: %v", risk)
			}
		})
	}
}
