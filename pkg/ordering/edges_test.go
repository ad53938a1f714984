package ordering

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func edgesOf(t *testing.T, text string) []string {
	t.Helper()
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), obj); err != nil {
		t.Fatal(err)
	}
	var out []string
	for _, e := range Edges(IDOf(obj), obj) {
		if !e.Optional {
			out = append(out, e.From.Name+" "+string(e.Relation)+" "+e.To.String()+" by "+e.Reason)
		}
	}
	return out
}

func TestRequiredEdges(t *testing.T) {
	const (
		hypershift = `apiVersion: hypershift.openshift.io/v1beta1, `
		machine    = `apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, metadata: {namespace: cp, name: m}, `
	)
	infrastructure := []string{"m includes awsmachines.infrastructure.cluster.x-k8s.io cp/i by spec.infrastructureRef"}
	for name, tc := range map[string]struct {
		object string
		want   []string
	}{
		"a list names each element": {
			hypershift + `kind: HostedCluster, metadata: {namespace: ns, name: c}, spec: {sshKey: {name: ""}, configuration: {oauth: {identityProviders: [
				{ldap: {ca: {name: ca}}}, {github: {clientSecret: {name: gh}}}]}}}`,
			[]string{
				"c needs configmaps ns/ca by spec.configuration.oauth.identityProviders[0].ldap.ca",
				"c needs secrets ns/gh by spec.configuration.oauth.identityProviders[1].github.clientSecret",
			},
		},
		"malformed fields": {
			hypershift + `kind: HostedCluster, metadata: {namespace: ns, name: c}, spec: {pullSecret: 7, sshKey: {name: ../x}, auditWebhook: null,
				configuration: {oauth: {identityProviders: {a: b}}, proxy: [x]}}`,
			nil,
		},
		"a pool in a cluster with a dot": {
			hypershift + `kind: NodePool, metadata: {namespace: ns, name: p, annotations: {hypershift.openshift.io/nodePoolCurrentConfigVersion: ab}},
				spec: {clusterName: c.d, config: [{name: cfg}], management: {upgradeType: InPlace}}, status: {replicas: 1}`,
			[]string{
				"c.d includes nodepools.hypershift.openshift.io ns/p by spec.clusterName",
				"p includes configmaps ns/cfg by spec.config[0]",
				"p includes secrets ns-c-d/token-p-ab by hypershift.openshift.io/nodePoolCurrentConfigVersion",
				"p includes secrets ns-c-d/user-data-p-ab by hypershift.openshift.io/nodePoolCurrentConfigVersion",
				"p includes machinesets.cluster.x-k8s.io ns-c-d/p by status.replicas",
			},
		},
		"a shielded token": {
			`apiVersion: v1, kind: Secret, metadata: {namespace: cp, name: token-p, annotations: {hcp-dr.github.io/nodePool: ns/p}}`,
			[]string{"token-p needs nodepools.hypershift.openshift.io ns/p by hypershift.openshift.io/nodePool"},
		},
		"a control plane without its annotation": {
			hypershift + `kind: HostedControlPlane, metadata: {namespace: my-ns-c-d, name: c.d}`,
			[]string{"c.d needs hostedclusters.hypershift.openshift.io my-ns/c.d by hypershift.openshift.io/cluster"},
		},
		"Cluster API v1beta1":    {machine + `spec: {infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachine, name: i}}`, infrastructure},
		"Cluster API v1beta2":    {machine + `spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachine, name: i}}`, infrastructure},
		"the Cluster comes last": {machine + `spec: {clusterName: c}`, []string{"c needs machines.cluster.x-k8s.io cp/m by spec.clusterName"}},
		"an application":         {`apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: token}`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, edgesOf(t, "{"+tc.object+"}")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
