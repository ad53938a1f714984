//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func nodePorts(t *testing.T, api *cluster.APIServer, namespace string) map[string]int32 {
	t.Helper()
	var services corev1.ServiceList
	cluster.Must(t, api.Client.List(t.Context(), &services, client.InNamespace(namespace)))
	ports := map[string]int32{}
	for _, service := range services.Items {
		if port := service.Spec.Ports[0].NodePort; port != 0 {
			ports[service.Name] = port
		}
	}
	return ports
}

// Velero keeps only a node port that someone asked for, and HyperShift mostly
// leaves the choice to the API server.
func TestNodePortsComeBackWithoutPreserveNodePorts(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Publishing: fixture.NodePort}).RetainVolumes()
	source.Apply(t, c)
	hostedFleet{c}.pretendToFill(t, target.APIServer)
	backup := source.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		obj.SetManagedFields(nil) // which is where Velero sees who asked
		return true
	})

	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	want := nodePorts(t, source.APIServer, c.ControlPlaneNamespace)
	if diff := cmp.Diff(want, nodePorts(t, target.APIServer, c.ControlPlaneNamespace)); diff != "" || len(want) != 4 {
		t.Errorf("of %d node ports (-source +target):\n%s", len(want), diff)
	}
}

// In a rotation only the status names the old key, and Velero drops the status.
func TestABackupTakenInAKeyRotationRestoresWithBothKeys(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Labels: map[string]string{"backup": "nightly"}, KeyRotation: true})
	source.Apply(t, c)
	backup := source.Backup(t, objectsOnly(velerov1.BackupSpec{
		IncludedNamespaces: []string{c.Namespace}, LabelSelector: &metav1.LabelSelector{MatchLabels: c.Labels},
	})).Expect(t, velerov1.BackupPhaseCompleted)

	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Restored(t, target.APIServer, c)
	for _, kind := range []string{"HostedCluster", "HostedControlPlane"} {
		live := target.Live(t, c.Get(kind, c.Name))
		key := func(role string) string { return textAt(live, "spec", "secretEncryption", "aescbc", role, "name") }
		if key("activeKey") != c.Name+"-etcd-encryption-key" || key("backupKey") != fixture.OldKey {
			t.Errorf("the %s has the keys %q and %q", kind, key("activeKey"), key("backupKey"))
		}
	}
}

// The CSI driver is modelled.
func TestAnEtcdPVCThatIsInTheWayIsRefused(t *testing.T) {
	t.Parallel()
	fleet := newEtcdFleet("a")
	source, target := startWithCSI(t, fleet, cluster.VeleroOptions{}, nil)
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhaseCompleted)
	c := fleet.get("a")
	empty := yamlObject(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: `+c.ControlPlaneNamespace+`, name: data-etcd-0},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 8Gi}}}}`)
	target.CreateNamespace(t, c.ControlPlaneNamespace)
	target.Create(t, empty.DeepCopy())

	refused := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, refused.Failures(t), "data-etcd-0")
	if live := target.Live(t, c.HostedCluster()); live != nil && expect.PauseOf(live) == "" {
		t.Fatal("the cluster is released onto an empty volume")
	}
	expect.Message(t, []string{target.Run(t, 1, "check", backup.Name, "--target")}, "data-etcd-0")

	target.Delete(t, empty)
	// The second time, the PVC in the way is the first time's.
	for range 2 {
		target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
		wantEtcdData(t, target.APIServer, fleet, "a")
	}
}

func TestPolicyUpdateSaysThatItReplacesNodes(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	velero.Apply(t, c)
	backup := velero.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	config := c.Get("ConfigMap", c.Pools[0].Name+"-config")
	says := func() (check, log []string) {
		check = []string{velero.Run(t, 1, "check", backup.Name, "--target")} // it has no etcd data
		return check, strings.Split(velero.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted).Log(t), "\n")
	}

	check, log := says()
	expect.NoMessage(t, append(log, check...), config.GetName(), "replace")

	velero.Patch(t, config, `{"data":{"config":"changed since the backup"}}`)
	operator := model.Start(t, velero.APIServer, model.Options{Namespaces: c.Namespaces()})
	operator.Settle(t)
	check, log = says()
	expect.Message(t, check, config.GetName(), "replace")
	expect.Message(t, log, "level=warning", config.GetName(), "replace")
	// And so it does: the modelled operator rolls the pool out, and then back.
	operator.Settle(t)
	if rollouts := expect.Matching(operator.Actions(), "rolled out"); len(rollouts) != 2 {
		t.Errorf("the modelled operator did %q", operator.Actions())
	}
}

// HyperShift's command line made this Role, so no controller would make it again.
func TestTheAgentProvidersRoleComesBack(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.Agent, AgentRBAC: true})
	source.Apply(t, c)
	backup := source.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	if target.Live(t, c.Get("Role", fixture.AgentRole)) == nil {
		t.Errorf("Role %s was not restored", fixture.AgentRole)
	}
}
