//go:build e2e

package whole

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// runOnSource lets Cluster API take the cluster over on the source, so that a
// backup holds what it really writes. Then the source dies.
func (m *move) runOnSource(t *testing.T) {
	t.Helper()
	manager := m.nodes.Manage(t, m.source.APIServer, model.Options{})
	manager.AwaitNodes(t)
	manager.Operator.Settle(t)
	manager.Stop()
}

func TestNoNodeIsReplaced(t *testing.T) {
	t.Parallel()
	for name, noPlugin := range map[string]bool{"backup with the plugin": false, "backup without it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: noPlugin})
			m := newMove(t, source, fixture.Options{Pools: []fixture.Pool{
				{Name: "replace", Replicas: 2, AutoRepair: true}, {Name: "autoscaled", Replicas: 3, Autoscaled: true, AutoRepair: true},
				{Name: "in-place", Replicas: 2, InPlace: true, AutoRepair: true}, {Name: "empty"},
			}})
			m.runOnSource(t)
			backup := m.backUp(t)
			m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
			m.restore(t, backup)
			m.wantIntact(t)
			wantCreatedInOrder(t, m.target, backup.Archive(t))
		})
	}
}

func TestARolloutGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{Pools: []fixture.Pool{
		{Name: "config", Replicas: 1, Rollout: fixture.ConfigRollout}, {Name: "image", Replicas: 2, Rollout: fixture.ImageRollout},
		{Name: "in-place", Replicas: 1, InPlace: true, Rollout: fixture.ConfigRollout},
	}})
	m.runOnSource(t)
	backup := m.backUp(t)
	expect.NoMessage(t, backup.Warnings(t), "does not exist")
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	m.restore(t, backup)
	m.wantIntact(t)

	// Once its new node joins, the smallest pool lets its old one go, and no more.
	old, fresh := m.names("Machine")[0], m.names("Machine")[1]
	m.nodes.Reconnect(t, fresh)
	cluster.Eventually(t, func() error {
		if terminated := m.nodes.Terminated(); !slices.Equal(terminated, []string{old}) {
			return fmt.Errorf("terminated %q, want %s", terminated, old)
		}
		return nil
	})
	m.settle(t)
	if launched := m.nodes.Launched(); len(launched) > 0 {
		t.Errorf("launched %q", launched)
	}
}

func TestVeleroKilledAmongTheMachines(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	backup := m.backUp(t)
	var machines atomic.Int32
	gate := cluster.NewGate(func(r *http.Request) bool { return cluster.Creating("machines")(r) && machines.Add(1) == 2 })
	m.startTarget(t, cluster.VeleroOptions{Intercept: gate.Intercept}, model.Options{})

	name := m.target.StartRestore(t, restoreOf(backup))
	gate.Await(t)
	m.target.Restart(t)
	m.wantRefused(t, m.target.WaitRestore(t, name))
	if back := len(m.manager.List(t, "Machine")); back != 1 {
		t.Fatalf("%d of 3 Machines came before the kill, want 1", back)
	}
	m.restore(t, backup)
	m.wantIntact(t)
}

// This is the control for every count of 0 here: a release without the Machines
// does launch instances.
func TestAllowNewNodesReleasesAClusterWithoutItsMachines(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	restore := restoreOf(m.backUp(t))
	restore.Spec.ExcludedResources = []string{"machines.cluster.x-k8s.io"}
	restore.Annotations = map[string]string{"hcp-dr.github.io/allow-new-nodes": "true"}
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	done := m.target.Restore(t, restore).Expect(t, velerov1.RestorePhaseCompleted)
	m.settle(t)
	if launched := m.nodes.Launched(); len(launched) != 3 {
		t.Errorf("launched %q, want 3 instances", launched)
	}
	expect.Message(t, []string{done.Log(t)}, "allow-new-nodes", m.names("Machine")[0])
}
