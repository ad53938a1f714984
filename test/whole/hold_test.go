//go:build e2e

package whole

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// interrupted restores a backup, and calls meanwhile when Velero is about to
// create the first object of a resource.
func (m *move) interrupted(t *testing.T, backup *cluster.Backup, plural string, settings map[string]string, meanwhile func(), flags ...string) *cluster.Restore {
	t.Helper()
	gate := cluster.NewGate(cluster.Creating(plural))
	m.startTarget(t, cluster.VeleroOptions{Intercept: gate.Intercept, Flags: flags}, model.Options{})
	m.target.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: m.target.Namespace, Name: "hypershift-oadp-plugin-config"}, Data: settings})
	name := m.target.StartRestore(t, restoreOf(backup))
	gate.Await(t)
	meanwhile()
	gate.Open()
	return m.target.WaitRestore(t, name)
}

func TestAHoldThatLapsesTooSoonFailsTheRestore(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	restore := m.interrupted(t, m.backUp(t), "machines", map[string]string{"holdDuration": "1m"}, func() {
		end, err := time.Parse(time.RFC3339, expect.PauseOf(m.target.Live(t, m.HostedCluster())))
		if err != nil || time.Until(end) > time.Minute+time.Second {
			t.Fatalf("the hold ends at %s, want the shortest that can be set: %v", end, err)
		}
		time.Sleep(time.Until(end.Add(time.Second)))
		m.manager.Operator.Settle(t)
	})
	expect.Message(t, restore.Expect(t, velerov1.RestorePhasePartiallyFailed).Failures(t), "hold", m.key())
}

func TestAHoldThatGitOpsReplacesFailsTheRestore(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	backup := m.backUp(t)
	restore := m.interrupted(t, backup, "machines", nil, func() {
		cluster.Must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			manifest, live := m.HostedCluster().DeepCopy(), m.target.Live(t, m.HostedCluster())
			// A field that is set is not yet a pause.
			cluster.Must(t, unstructured.SetNestedField(manifest.Object, "false", "spec", "pausedUntil"))
			manifest.SetUID(live.GetUID())
			manifest.SetResourceVersion(live.GetResourceVersion())
			return m.target.Client.Update(t.Context(), manifest)
		}))
		m.manager.Operator.Settle(t)
	})
	expect.Message(t, restore.Expect(t, velerov1.RestorePhasePartiallyFailed).Failures(t), "hold", m.key())
	m.target.Patch(t, m.HostedCluster(), `{"spec":{"pausedUntil":null}}`)
	m.manager.Operator.Settle(t)
	// The pool's own hold has kept Cluster API off the Machines.
	m.restore(t, backup)
	m.wantIntact(t)
}

// HyperShift copies the hold to the HostedControlPlane and the Cluster. For a
// HostedCluster that is blocked, it never takes that back.
func TestReleaseLeavesNoPauseForABlockedOperatorToLift(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	backup := m.backUp(t)
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{Blocked: true})
	first := restoreOf(backup)
	first.Spec.ExcludedResources = []string{"machines.cluster.x-k8s.io"}
	m.wantRefused(t, m.target.Restore(t, first))
	if expect.PauseOf(m.target.Live(t, m.Get("HostedControlPlane", m.Name))) == "" {
		t.Fatal("the HostedControlPlane of a held cluster is not paused")
	}
	m.restore(t, backup)
	m.wantIntact(t)
}

// HyperShift pauses a held pool's MachineDeployment, and lets an empty pool go
// at once. Left paused, the MachineDeployment could never be deleted.
func TestReleaseUnpausesTheMachineDeploymentOfAPoolThatIsGone(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{Finalizers: true, Pools: []fixture.Pool{{Name: "stays", Replicas: 1}, {Name: "goes"}}})
	m.runOnSource(t)
	pool, deployment := m.Get("NodePool", "goes"), m.Get("MachineDeployment", "goes")
	gone := func(object *unstructured.Unstructured) {
		cluster.Eventually(t, func() error {
			if live := m.target.Live(t, object); live != nil {
				return fmt.Errorf("%s is still there, with %v", cluster.KeyOf(object), live.GetAnnotations())
			}
			return nil
		})
	}
	m.interrupted(t, m.backUp(t), "clusters", nil, func() {
		m.manager.Operator.Settle(t)
		m.target.Delete(t, pool)
		gone(pool)
		if live := m.target.Live(t, deployment); live == nil || expect.PauseOf(live) == "" {
			t.Fatalf("the MachineDeployment is not left paused: %v", live)
		}
	}).Expect(t, velerov1.RestorePhaseCompleted)
	gone(deployment)
	m.settle(t)
	m.nodes.ExpectUntouched(t)
}

// An object's annotations may hold 256 KiB, and this status is twice that.
func TestNoNodePoolStatusIsTooLarge(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{}, func(c *fixture.Cluster) {
		pool := c.All("NodePool")[0]
		conditions, _, _ := unstructured.NestedSlice(pool.Object, "status", "conditions")
		for i := range 17 {
			condition := fixture.Condition(fmt.Sprint("Verbose", i), false)
			condition["message"] = strings.Repeat("Machine is not ready. ", 1400)
			conditions = slices.Insert(conditions, 0, any(condition))
		}
		cluster.Must(t, unstructured.SetNestedSlice(pool.Object, conditions, "status", "conditions"))
	})
	backup := m.backUp(t)
	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	m.restore(t, backup)
	// Without status.version the modelled operator would have rolled the pool out.
	m.wantIntact(t)
}
