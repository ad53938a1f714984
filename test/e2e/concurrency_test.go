//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// These tests restore under HyperShift's modelled operator.

func TestEightWorkersAndConcurrentBackups(t *testing.T) {
	t.Parallel()
	gate := cluster.NewGate(cluster.ByPlugin)
	// 1.14 has neither flag.
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{
		Version: cluster.Velero118, Flags: []string{"--item-block-worker-count=8", "--concurrent-backups=2"}, Intercept: gate.Intercept,
	})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	// Velero queues backups that share a namespace.
	fleets := []hostedFleet{
		newGrownFleet(3, fixture.Options{PullSecret: "shared"}).apply(t, source.APIServer),
		newGrownFleet(2, fixture.Options{}).apply(t, source.APIServer),
	}
	backups := []string{source.StartBackup(t, fleets[0].thinBackup()), source.StartBackup(t, fleets[1].objectsBackup())}
	for _, name := range backups {
		source.WaitBackup(t, name, velerov1.BackupPhaseInProgress).Expect(t, velerov1.BackupPhaseInProgress)
	}
	gate.Await(t)
	gate.Open()

	expectIntact := slices.Concat(fleets...).operate(t, target.APIServer)
	for i, name := range backups {
		backup := source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted)
		if warnings := backup.Warnings(t); len(warnings) > 0 {
			t.Errorf("Backup %s has warnings: %q", name, warnings)
		}
		if got := backup.Archive(t).Keys("hostedclusters"); len(got) != len(fleets[i]) {
			t.Errorf("Backup %s has %q, want %d clusters", name, got, len(fleets[i]))
		}
		target.Restore(t, restoreOf(name)).Expect(t, velerov1.RestorePhaseCompleted)
	}
	expectIntact()
}

// One Velero creates the items of one restore at a time, so this takes two.
func TestTwoRestoresAtOnce(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	fleet := newGrownFleet(3, fixture.Options{PullSecret: "shared"}).apply(t, source.APIServer)
	backup := source.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted).Name

	// start begins a restore of one cluster, and stops it halfway.
	start := func(t *testing.T, hosted *fixture.Cluster, policy velerov1.PolicyType) (*cluster.Velero, *cluster.Gate, string) {
		gate := cluster.NewGate(inMidRestore)
		target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Intercept: gate.Intercept})
		restore := restoreOf(backup, hosted.Namespaces()...)
		restore.Spec.ExistingResourcePolicy = policy
		name := target.StartRestore(t, restore)
		gate.Await(t)
		return target, gate, name
	}
	api := cluster.Target(t)

	t.Run("of different clusters", func(t *testing.T) {
		t.Parallel()
		expectIntact := fleet[:2].operate(t, api)
		first, firstGate, firstName := start(t, fleet[0], velerov1.PolicyTypeNone)
		second, secondGate, secondName := start(t, fleet[1], velerov1.PolicyTypeUpdate)
		secondGate.Open()
		second.WaitRestore(t, secondName).Expect(t, velerov1.RestorePhaseCompleted)
		expect.Held(t, api, fleet[0])
		firstGate.Open()
		first.WaitRestore(t, firstName).Expect(t, velerov1.RestorePhaseCompleted)
		expectIntact()
	})

	t.Run("of the same cluster", func(t *testing.T) {
		t.Parallel()
		expectIntact := fleet[2:3].operate(t, api)
		first, firstGate, firstName := start(t, fleet[2], velerov1.PolicyTypeNone)
		second, secondGate, secondName := start(t, fleet[2], velerov1.PolicyTypeUpdate)
		firstGate.Open()
		const waiting = velerov1.RestorePhaseWaitingForPluginOperations
		first.WaitRestore(t, firstName, waiting).Expect(t, waiting)
		expect.Held(t, api, fleet[2])
		secondGate.Open()
		second.WaitRestore(t, secondName).Expect(t, velerov1.RestorePhaseCompleted)
		first.WaitRestore(t, firstName).Expect(t, velerov1.RestorePhaseCompleted)
		expectIntact()
	})
}

func TestClustersDeletedInMidBackup(t *testing.T) {
	t.Parallel()
	// Velero has listed its items by the plugin's first request.
	gate := cluster.NewGate(cluster.ByPlugin)
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: gate.Intercept})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	fleet := newGrownFleet(3, fixture.Options{})
	gone, going, bystander := fleet[0], fleet[1], fleet[2]
	going.HostedCluster().SetFinalizers([]string{"hypershift.openshift.io/finalizer"})
	fleet.apply(t, source.APIServer)

	name := source.StartBackup(t, fleet.thinBackup())
	gate.Await(t)
	source.Delete(t, gone.Objects...)
	source.Delete(t, going.HostedCluster())
	gate.Open()
	backup := source.WaitBackup(t, name)
	expect.Message(t, slices.Concat(backup.Warnings(t), backup.Errors(t)), gone.Namespace+"/"+gone.Name)
	if writes := source.Requests(t).ByPlugin().Writes(); len(writes) > 0 {
		t.Errorf("the plugin wrote during a backup: %+v", writes)
	}

	expectIntact := hostedFleet{going, bystander}.operate(t, target.APIServer)
	target.Restore(t, restoreOf(name, hostedFleet{going, bystander}.namespaces()...)).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()

	// What is left of the other must not come up as an empty cluster.
	target.Restore(t, restoreOf(name, gone.Namespaces()...)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	if live, err := fixture.Live(t.Context(), target.Client, gone.HostedCluster()); live != nil || err != nil {
		t.Errorf("%s was restored without its control plane (%v)", gone.Name, err)
	}
}

// pauseAsUser pauses a cluster and its pool. A hold replaces any pause
// that ends before it does.
func pauseAsUser(t *testing.T, hosted *fixture.Cluster, clusterUntil, poolUntil time.Time) {
	t.Helper()
	pool := hosted.Get("NodePool", hosted.Pools[0].Name)
	for object, until := range map[*unstructured.Unstructured]time.Time{hosted.HostedCluster(): clusterUntil, pool: poolUntil} {
		cluster.Must(t, unstructured.SetNestedField(object.Object, until.UTC().Format(time.RFC3339), "spec", "pausedUntil"))
	}
}

func TestBackupsOfARestoredCluster(t *testing.T) {
	t.Parallel()
	gate := cluster.NewGate(inRelease)
	home := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	away := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: home.Prefix})
	restorer := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: home.Prefix, Intercept: gate.Intercept})
	fleet := newGrownFleet(1, fixture.Options{})
	hosted := fleet[0]
	pauseAsUser(t, hosted, time.Now().Add(time.Hour), time.Now().Add(-time.Hour))
	fleet.apply(t, home.APIServer)
	first := home.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)

	restore := restorer.StartRestore(t, restoreOf(first.Name))
	gate.Await(t)
	during := away.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)
	expect.Held(t, away.APIServer, hosted)
	expect.Message(t, during.Warnings(t), "is being restored")
	gate.Open()
	restorer.WaitRestore(t, restore).Expect(t, velerov1.RestorePhaseCompleted)
	after := away.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)

	for name, backup := range map[string]*cluster.Backup{"taken in mid-restore": during, "taken afterwards": after} {
		t.Run(name, func(t *testing.T) {
			home.Delete(t, hosted.Objects...)
			expectIntact := fleet.operate(t, home.APIServer)
			home.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
			expectIntact()
		})
	}
}
