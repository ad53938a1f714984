package verify

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestWhenAManagedClusterIsExpected(t *testing.T) {
	for name, test := range map[string]struct {
		annotation string
		managed    []string
		missing    string
	}{
		"no hub":                       {},
		"a hub that imports nothing":   {managed: []string{"another"}},
		"a hub that has imported it":   {managed: []string{"local-cluster", "hosted"}},
		"a hub that has not":           {managed: []string{"local-cluster"}, missing: "hosted"},
		"named, and there":             {annotation: "shop", managed: []string{"shop"}},
		"named, and only its namesake": {annotation: "shop", managed: []string{"hosted"}, missing: "shop"},
		"named, and no hub here":       {annotation: "shop", missing: "shop"},
	} {
		cluster := fixture.New(fixture.Options{}).HostedCluster()
		if test.annotation != "" {
			kube.Annotate(cluster, "cluster.open-cluster-management.io/managedcluster-name", test.annotation)
		}
		var objects []*unstructured.Unstructured
		for _, managed := range test.managed {
			obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster"}}
			if obj.SetName(managed); managed == "local-cluster" {
				kube.Label(obj, "local-cluster", "true")
			}
			objects = append(objects, obj)
		}
		findings, err := ManagedCluster(t.Context(), fakeapi.New(t, objects...).Client, hypershift.Cluster{Unstructured: cluster})
		if err != nil || (len(findings) > 0) != (test.missing != "") || len(findings) > 0 && findings[0].ID.Name != test.missing {
			t.Errorf("%s: %v, %v", name, findings, err)
		}
	}
}
