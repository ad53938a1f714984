//go:build e2e

package whole

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// These clusters are whole, however odd they look, and must not be refused.

// wantCheckToPass fails if check has any error for a backup but that it holds
// no etcd data, as none here does.
func (m *move) wantCheckToPass(t *testing.T, backup *cluster.Backup) {
	t.Helper()
	for _, finding := range m.errorsOfCheck(t, backup) {
		if !strings.HasPrefix(finding, "EtcdDataMissing") {
			t.Errorf("check says %s", finding)
		}
	}
}

// Velero leaves out what is being deleted, and keeps what still counts it.
func TestWhatIsBeingDeletedDuringTheBackupIsNotMissed(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{Finalizers: true, Pools: []fixture.Pool{
		{Name: "stays", Replicas: 2, AutoRepair: true}, {Name: "goes", Replicas: 1},
	}})
	machines := m.All("Machine")
	kept, replaced, ofPool := machines[0], machines[1], machines[2]
	old := m.nodes.Manage(t, m.source.APIServer, model.Options{})
	old.AwaitNodes(t)
	// A hook keeps each Machine waiting, as a slow drain would.
	for _, machine := range []*unstructured.Unstructured{replaced, ofPool} {
		m.source.Patch(t, machine, `{"metadata":{"annotations":{"pre-drain.delete.hook.machine.cluster.x-k8s.io/slow":"test"}}}`)
	}
	m.source.Delete(t, replaced, m.Get("NodePool", "goes"))
	cluster.Eventually(t, func() error {
		if m.source.Live(t, ofPool).GetDeletionTimestamp() == nil {
			return fmt.Errorf("Machine %s is not being deleted", ofPool.GetName())
		}
		return nil
	})
	old.Operator.Settle(t)
	old.Stop()
	m.nodes.ExpectUntouched(t)

	backup := m.backUp(t)
	if archived := backup.Archive(t).Keys("machines.cluster.x-k8s.io/"); len(archived) != 1 {
		t.Fatalf("the archive has the Machines %q, want one", archived)
	}
	m.wantCheckToPass(t, backup)
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	m.restore(t, backup)
	// The pool that stays makes up for its Machine, as it was about to.
	if launched, terminated := m.nodes.Launched(), m.nodes.Terminated(); len(launched) != 1 || len(terminated) != 0 || m.target.Live(t, kept) == nil {
		t.Errorf("launched %q and terminated %q, want one launched", launched, terminated)
	}
}

// Velero archives the HostedCluster again when its operations have ended.
func TestAPoolAddedWhileTheBackupWaitsIsNotMissed(t *testing.T) {
	t.Parallel()
	finalizing := cluster.NewGate(func(r *http.Request) bool {
		return !cluster.ByPlugin(r) && r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/hostedclusters/hosted")
	})
	m := newMove(t, cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: finalizing.Intercept}), fixture.Options{})
	spec := m.Backup()
	spec.Spec.IncludedNamespaces = []string{m.Namespace}
	name := m.source.StartBackup(t, spec)
	finalizing.Await(t)
	m.source.WaitBackup(t, name, velerov1.BackupPhaseFinalizing).Expect(t, velerov1.BackupPhaseFinalizing)
	grown := fixture.New(fixture.Options{Namespace: m.Namespace, Pools: []fixture.Pool{{Name: "late"}}})
	for _, object := range []*unstructured.Unstructured{grown.Get("ConfigMap", "late-config"), grown.Get("ConfigMap", "late-tuning"), grown.Get("NodePool", "late")} {
		object.SetUID("")
		m.source.Create(t, object)
	}
	finalizing.Open()

	backup := m.source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted)
	m.wantCheckToPass(t, backup)
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	m.restore(t, backup)
	m.wantIntact(t)
}

func TestAClusterThatNeverStartedComesBackPaused(t *testing.T) {
	t.Parallel()
	for name, noPlugin := range map[string]bool{"backup with the plugin": false, "backup without it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: noPlugin})
			c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), NeverStarted: true})
			source.Apply(t, c)
			backup := source.Backup(t, &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{c.Namespace}}})
			backup.Expect(t, velerov1.BackupPhaseCompleted)
			source.Run(t, 0, "check", backup.Name)

			target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
			target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted)
			expect.Restored(t, target.APIServer, c)
		})
	}
}

// Its NodePool says 0 replicas, which must not pass for a pool with no Machines.
func TestAPoolWhoseNodesWereAllDown(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{Pools: []fixture.Pool{{Replicas: 2, Autoscaled: true, AutoRepair: true, NodesDown: true}}})
	backup := m.backUp(t)
	m.wantCheckToPass(t, backup)
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	first := restoreOf(backup)
	first.Spec.ExcludedResources = []string{"machinedeployments.cluster.x-k8s.io", "machinesets.cluster.x-k8s.io", "machines.cluster.x-k8s.io"}
	m.wantRefused(t, m.target.Restore(t, first), "stays held", m.Pools[0].Name)
	m.restore(t, backup)
	m.wantIntact(t)
}
