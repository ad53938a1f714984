//go:build e2e

package nodes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const (
	waitForNodes = "hcp-dr.github.io/wait-for-nodes"
	pausedKey    = "cluster.x-k8s.io/paused"
	riskWarning  = "terminates healthy nodes"
)

// impatient has five nodes, and health checks that act after a second.
func impatient() *fixture.Cluster {
	return fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), HealthCheckTimeout: time.Second, Pools: []fixture.Pool{
		{Name: "replace", Replicas: 2, AutoRepair: true}, {Name: "in-place", Replicas: 2, AutoRepair: true, InPlace: true}, {Name: "late", Replicas: 1, AutoRepair: true},
	}})
}

// waiting asks for nothing.
func waiting(backup *cluster.Backup) *velerov1.Restore { return cluster.AsTyped(restoreOf(backup)) }

// awaitAll waits until a condition of each object of a kind is true, or is not.
func (r *recovery) awaitAll(t *testing.T, kind, condition string, want bool) {
	t.Helper()
	cluster.Eventually(t, func() error {
		objects := r.manager.List(t, kind)
		for _, obj := range objects {
			if fixture.Holds(&obj, condition) != want {
				return fmt.Errorf("%s %s has %v", kind, obj.GetName(), obj.Object["status"])
			}
		}
		if len(objects) == 0 {
			return fmt.Errorf("there is no %s", kind)
		}
		return nil
	})
}

func (r *recovery) wantAutoRepairOn(t *testing.T, v *cluster.Velero) {
	t.Helper()
	for _, check := range r.hosted.All("MachineHealthCheck") {
		found := v.Live(t, check)
		if found == nil {
			t.Fatalf("MachineHealthCheck %s is missing", check.GetName())
		}
		for key := range found.GetAnnotations() {
			if key == pausedKey || strings.HasPrefix(key, "hcp-dr.github.io/") {
				t.Errorf("MachineHealthCheck %s still has %s", check.GetName(), key)
			}
		}
	}
}

func TestNodesThatAreCutOffSurviveUnlessTheRestoreOptsOut(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	patient := impatient()
	// HyperShift makes this one after the release.
	patient.Remove("MachineHealthCheck", "late")
	safe, control := startRecovery(t, source, target, patient), startRecovery(t, source, target, impatient())
	safeBackup, controlBackup := safe.backUp(t), control.backUp(t)
	optedOut := restoreOf(controlBackup)
	optedOut.Annotations = map[string]string{waitForNodes: "false"}
	expect.Message(t, strings.Split(target.Restore(t, optedOut).Expect(t, velerov1.RestorePhaseCompleted).Log(t), "\n"), riskWarning, waitForNodes)
	name := target.StartRestore(t, waiting(safeBackup))
	awaitProgress := func(ready int, text string) {
		t.Helper()
		cluster.Eventually(t, func() error {
			const open = velerov1.RestorePhaseWaitingForPluginOperations
			target.WaitRestore(t, name, open).Expect(t, open)
			// The file in the store is brought up to date only for one who asks Velero.
			shown := target.CLI(t, "restore", "describe", name, "--details")
			if !strings.Contains(shown, fmt.Sprintf("%d of 5 complete", ready)) || !strings.Contains(shown, "Released, and waiting for nodes") || !strings.Contains(shown, text) {
				return fmt.Errorf("want %d of 5 nodes and %q in:\n%s", ready, text, shown)
			}
			return nil
		})
	}

	// At first the Nodes are Ready only because the restored etcd says so.
	awaitProgress(0, "as the restored etcd has it")
	safe.awaitAll(t, "Machine", "NodeReady", true)
	safe.nodes.CutOff(t)
	safe.awaitAll(t, "Machine", "NodeReady", false)
	safe.awaitAll(t, "MachineHealthCheck", "Paused", true)

	// The control is cut off later, so once it has lost its nodes the time-out is past for both.
	control.manager.AwaitNodes(t)
	control.nodes.CutOff(t)
	cluster.Eventually(t, func() error {
		if lost := control.nodes.Terminated(); len(lost) < 5 {
			return fmt.Errorf("the control has lost only %q", lost)
		}
		return nil
	})
	control.manager.Stop()
	safe.nodes.ExpectUntouched(t)
	safe.verify(t, "", 1, "NodeNotReady", "AutoRepairHeld")
	duringHold := target.Backup(t, patient.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	machines := patient.All("Machine")
	safe.nodes.Reconnect(t, machines[0].GetName(), machines[1].GetName())
	awaitProgress(2, "held for in-place, late")
	safe.nodes.Vanish(t, machines[2].GetName())
	safe.nodes.Reconnect(t)
	if log := target.WaitRestore(t, name).Expect(t, velerov1.RestorePhaseCompleted).Log(t); strings.Contains(log, riskWarning) {
		t.Error("a restore that waits warned of auto-repair")
	}
	safe.wantAutoRepairOn(t, target)
	cluster.Eventually(t, func() error {
		if launched := safe.nodes.Launched(); len(launched) != 1 {
			return fmt.Errorf("auto-repair should replace the instance that vanished, and launched %q", launched)
		}
		return nil
	})
	safe.awaitAll(t, "MachineHealthCheck", "Paused", false)
	if lost := safe.nodes.Terminated(); len(lost) > 0 {
		t.Errorf("terminated %q", lost)
	}

	t.Run("a backup taken during the hold restores without it", func(t *testing.T) {
		source.Delete(t, patient.All("MachineHealthCheck")...)
		archived := duringHold.Archive(t)[cluster.Key("machinehealthchecks.cluster.x-k8s.io", patient.ControlPlaneNamespace, "replace")]
		if _, paused := archived.GetAnnotations()[pausedKey]; !paused {
			t.Fatal("the backup did not catch the hold")
		}
		restore := restoreOf(duringHold)
		restore.Spec.IncludedResources = []string{"machinehealthchecks.cluster.x-k8s.io"}
		source.Restore(t, restore).Expect(t, velerov1.RestorePhaseCompleted)
		safe.wantAutoRepairOn(t, source)
	})
}

func TestAWaitThatRunsOutFailsAloudAndVerifyFinishesIt(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	r := startRecovery(t, source, target, impatient())
	r.nodes.CutOff(t)
	restore := waiting(r.backUp(t))
	restore.Spec.ItemOperationTimeout = metav1.Duration{Duration: time.Nanosecond}
	failed := target.Restore(t, restore).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, failed.Failures(t), "auto-repair stays off", "verify "+r.hosted.Namespace+"/hosted --fix --wait")

	r.manager.AwaitNodes(t)
	r.verify(t, "--fix", 1, "AutoRepairLeftOff", "NodeNotReady")
	r.awaitAll(t, "MachineHealthCheck", "Paused", true)
	r.nodes.Reconnect(t)
	r.verify(t, "--fix --wait --timeout=1m", 0)
	r.wantAutoRepairOn(t, target)
	r.nodes.ExpectUntouched(t)
}
