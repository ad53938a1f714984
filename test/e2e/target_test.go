//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const upstreamPlugin = "hypershift-oadp-plugin"

// Started by Velero under that name, this program stands in for upstream's plugin.
func init() {
	if filepath.Base(os.Args[0]) == upstreamPlugin {
		action := func(logrus.FieldLogger) (any, error) { return noRegistry{}, nil }
		framework.NewServer().RegisterBackupItemAction(upstreamPlugin+"/backup-item-action", action).Serve()
		os.Exit(0)
	}
}

// Both API servers are the test's own, as it changes their CRDs.
func TestATargetThatDiffersFromTheSource(t *testing.T) {
	t.Parallel()
	c := fixture.New(fixture.Options{Publishing: fixture.LoadBalancer, EtcdVolumes: fixture.NoVolumes})
	pool, balancer := c.All("NodePool")[0], c.Get("Service", hypershift.APIServerName)
	setField(t, pool, "rhel-10", "spec", "osImageStream", "name")
	setField(t, balancer, "Local", "spec", "externalTrafficPolicy")
	setField(t, balancer, int64(c.FirstNodePort+1), "spec", "healthCheckNodePort")
	setField(t, c.HostedCluster(), yamlObject(t, `{kind: HostedCluster, etcd: {managementType: Unmanaged,
		unmanaged: {endpoint: "https://etcd.example.com", tls: {clientSecret: {name: `+c.PullSecret+`}}}}}`).Object["etcd"], "spec", "etcd")
	hubs := yamlObject(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: clusters, name: clusters-import,
		labels: {managedcluster-import-controller.open-cluster-management.io/import-secret: ""}}}`)
	users := yamlObject(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: clusters, name: hosted-import}}`)

	east := cluster.StartAPIServer(t, cluster.APIOptions{})
	east.Apply(t, c)
	east.Create(t, hubs.DeepCopy(), users.DeepCopy(), yamlObject(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: policyreports.wgpolicyk8s.io}, spec: {group: wgpolicyk8s.io, scope: Namespaced, names: {kind: PolicyReport, plural: policyreports},
		versions: [{name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`))
	for _, namespace := range c.Namespaces() {
		scan := yamlObject(t, `{apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, metadata: {name: scan, namespace: `+namespace+`}}`)
		cluster.Eventually(t, func() error { return east.Client.Create(t.Context(), scan) })
	}
	source := east.StartVelero(t, cluster.VeleroOptions{})
	backup := source.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	west, plugins := cluster.StartAPIServer(t, cluster.APIOptions{}), t.TempDir()
	self, err := os.Executable()
	cluster.Must(t, errors.Join(err, os.Symlink(self, filepath.Join(plugins, upstreamPlugin)),
		os.Symlink(cluster.Plugin(t), filepath.Join(plugins, filepath.Base(cluster.Plugin(t))))))
	target := west.StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, PluginDir: plugins})
	target.Sync(t, backup.Name)
	upgrade := installOlderNodePools(t, west, pool)
	says := func(v *cluster.Velero, code int, line string, texts ...string) {
		t.Helper()
		said := strings.Join(strings.Fields(v.Run(t, code, strings.Fields(line)...)), " ")
		for _, text := range texts {
			if !strings.Contains(said, text) {
				t.Errorf("%s does not say %q: %s", line, text, said)
			}
		}
	}

	preview, restore := "check --target "+backup.Name, "restore clusters/hosted --source-is-down --yes --no-wait"
	refusals := []string{"TargetDropsField", "spec.osImageStream", "TargetRefuses", "spec.clusterName", "PluginConflict"}
	says(target, 1, preview, refusals...)
	says(target, 1, restore, refusals...)
	says(source, 1, "move clusters/hosted --yes --to-kubeconfig "+west.Kubeconfig+" --to-velero-namespace "+target.Namespace, refusals...)
	if hypershift.PausedUntil(east.Live(t, c.HostedCluster())) != "" || west.Live(t, pool) != nil {
		t.Fatal("a command that was refused has changed something")
	}
	west.Create(t,
		yamlObject(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [
			{apiGroups: ["*"], resources: ["*"], verbs: [get, list]}, {apiGroups: [velero.io], resources: [downloadrequests], verbs: [create]}]}`),
		yamlObject(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
			roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: User, name: reader}]}`),
		yamlObject(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: default, name: shop}, spec: {type: NodePort,
			ports: [{name: a, port: 1, nodePort: %d}, {name: b, port: 2, nodePort: %d}]}}`, c.FirstNodePort, c.FirstNodePort+1)))

	upgrade()
	says(target, 0, preview+" --as reader", "TargetNotChecked", "you may not create these", "could not be asked for its plugins")
	target.Kill()
	target = west.StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	target.Sync(t, backup.Name)
	says(target, 0, restore, "ObjectLeftOut", "policyreports.wgpolicyk8s.io", "released")
	if west.Live(t, hubs) != nil || west.Live(t, users) == nil {
		t.Error("the hub's import Secret came back, or the user's did not")
	}
	if west.Live(t, balancer) == nil || textAt(west.Live(t, pool), "spec", "osImageStream", "name") != "rhel-10" {
		t.Error("the load balancer or the pool's field is missing")
	}
}

// installOlderNodePools gives NodePools a schema that lacks spec.osImageStream and
// allows only a short spec.clusterName, until upgrade is called.
func installOlderNodePools(t *testing.T, api *cluster.APIServer, pool *unstructured.Unstructured) (upgrade func()) {
	type schema = apiextensionsv1.JSONSchemaProps
	install := func(next *schema, accepts bool) (previous *schema) {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		cluster.Must(t, api.Client.Get(t.Context(), client.ObjectKey{Name: hypershift.NodePools.String()}, crd))
		validation := crd.Spec.Versions[0].Schema
		previous, validation.OpenAPIV3Schema = validation.OpenAPIV3Schema, next
		cluster.Must(t, api.Client.Update(t.Context(), crd))
		cluster.Eventually(t, func() error {
			probe := pool.DeepCopy()
			probe.SetNamespace("default")
			if err := api.Client.Create(t.Context(), probe, client.DryRunAll); (err == nil) != accepts {
				return errors.Join(errors.New("the schema is not in effect yet"), err)
			}
			return nil
		})
		return previous
	}
	fields := map[string]schema{}
	for name := range pool.Object["spec"].(map[string]any) {
		fields[name] = schema{XPreserveUnknownFields: new(true)}
	}
	delete(fields, "osImageStream")
	fields["clusterName"] = schema{Type: "string", MaxLength: new(int64(1))}
	current := install(&schema{Type: "object", Properties: map[string]schema{"spec": {Type: "object", Properties: fields}}}, false)
	return func() { install(current, true) }
}
