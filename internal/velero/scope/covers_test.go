package scope

import (
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func TestCovers(t *testing.T) {
	prod := hypershift.Cluster{Unstructured: &unstructured.Unstructured{}}
	prod.SetNamespace("clusters")
	prod.SetName("prod")
	prod.SetLabels(map[string]string{"tier": "gold"})
	tier := func(value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"tier": value}}
	}
	for name, tc := range map[string]struct {
		spec velerov1.BackupSpec
		want bool
	}{
		"everything":            {velerov1.BackupSpec{}, true},
		"both namespaces":       {velerov1.BackupSpec{IncludedNamespaces: []string{"clusters", "clusters-prod"}}, true},
		"a neighbour's":         {velerov1.BackupSpec{IncludedNamespaces: []string{"clusters", "clusters-prod-eu"}}, false},
		"the hosts' namespace":  {velerov1.BackupSpec{IncludedNamespaces: []string{"clusters", "clusters-hosts"}}, true},
		"a deleted neighbour's": {velerov1.BackupSpec{IncludedNamespaces: []string{"clusters", "clusters-gone"}}, false},
		"an application":        {velerov1.BackupSpec{IncludedNamespaces: []string{"shop"}}, false},
		"its plane excluded":    {velerov1.BackupSpec{ExcludedNamespaces: []string{"clusters-prod"}}, false},
		"its label":             {velerov1.BackupSpec{LabelSelector: tier("gold")}, true},
		"another label":         {velerov1.BackupSpec{LabelSelector: tier("tin")}, false},
		"a list of resources":   {velerov1.BackupSpec{IncludedResources: []string{"secrets", "hostedcluster"}}, true},
		"only Secrets":          {velerov1.BackupSpec{IncludedResources: []string{"secrets"}}, false},
		"HyperShift's skipped":  {velerov1.BackupSpec{ExcludedResources: []string{"*.hypershift.openshift.io"}}, false},
	} {
		if got := Covers(tc.spec, prod, Existing{Namespaces: []string{"clusters-hosts", "clusters-prod-eu"}, ControlPlanes: []string{"clusters-prod-eu"}}); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
