//go:build e2e

package e2e

import (
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// neighbourPair returns two Agent clusters that share a namespace, a pull
// secret, and their hosts' namespace and InfraEnv.
func neighbourPair() (a, b *fixture.Cluster) {
	options := fixture.Options{Namespace: cluster.Name("clusters"), Name: "a", Platform: fixture.Agent, PullSecret: "shared"}
	a = fixture.New(options).RetainVolumes()
	options.Name = "b"
	return a, fixture.New(options).RetainVolumes()
}

func TestRestoreWithPolicyUpdateWritesNothingOfALiveNeighbour(t *testing.T) {
	t.Parallel()
	for name, noPlugin := range map[string]bool{"backup with the plugin": false, "backup without it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: noPlugin})
			target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
			a, b := neighbourPair()
			source.Apply(t, a, b)
			hostedFleet{a, b}.pretendToFill(t, target.APIServer)
			backup := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: append(a.Namespaces(), a.AgentNamespace)}))
			backup.Expect(t, velerov1.BackupPhaseCompleted)

			// b lives on and has changed, so a restore would roll all of it back.
			versions := map[*unstructured.Unstructured]string{}
			target.Apply(t, b)
			for _, obj := range b.Objects {
				if obj.GetNamespace() != "" {
					target.Patch(t, obj, `{"metadata":{"annotations":{"changed":"since the backup"}}}`)
					versions[obj] = target.Live(t, obj).GetResourceVersion()
				}
			}
			restore := target.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted)
			expect.Restored(t, target.APIServer, a)
			for obj, version := range versions {
				if live := target.Live(t, obj); live.GetResourceVersion() != version {
					t.Errorf("the neighbour's %s was written: %v", cluster.KeyOf(obj), live.GetAnnotations())
				}
			}
			expect.Message(t, strings.Split(restore.Log(t), "\n"), "Not restoring secrets "+a.Namespace+"/shared", a.Namespace+"/b uses it")
		})
	}
}

func TestOneClusterComesOutOfABackupOfMany(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	a, b := neighbourPair()
	source.Apply(t, a, b)
	hostedFleet{a, b}.pretendToFill(t, target.APIServer)
	ofA := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: a.Namespaces()}))
	ofBoth := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: append(a.Namespaces(), b.ControlPlaneNamespace, a.AgentNamespace)}))

	target.Restore(t, restoreFrom(ofBoth, "", append(a.Namespaces(), a.AgentNamespace)...)).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Restored(t, target.APIServer, a)

	// ofA holds b's HostedCluster, as it shares the namespace, and no more of b.
	lacking := target.Restore(t, restoreFrom(ofA, "", b.Namespaces()...)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, lacking.Errors(t), "names the control-plane namespace "+b.ControlPlaneNamespace, ofA.Name+" lacks")
	target.Restore(t, restoreFrom(ofA, "")).Expect(t, velerov1.RestorePhaseCompleted)
	for _, kind := range []string{"HostedCluster", "NodePool", "Agent", "BareMetalHost"} {
		if obj := b.All(kind)[0]; target.Live(t, obj) != nil {
			t.Errorf("the neighbour's %s was created", cluster.KeyOf(obj))
		}
	}

	// A live b does not hide that the backup lacks it.
	target.Restore(t, restoreFrom(ofBoth, "", append(b.Namespaces(), b.AgentNamespace)...)).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Restored(t, target.APIServer, b)
	lacking = target.Restore(t, restoreFrom(ofA, velerov1.PolicyTypeUpdate, b.Namespaces()...)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, lacking.Errors(t), b.ControlPlaneNamespace, ofA.Name+" lacks")
}
