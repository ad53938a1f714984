//go:build e2e

package recovery

import (
	"fmt"
	"slices"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestUnfencePutsBackWhatWasThere(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.Agent, AgentRBAC: true, Finalizers: true})
	neighbour := fixture.New(fixture.Options{Namespace: hosted.Namespace, Name: "hosted-eu", Platform: fixture.Agent, AgentRBAC: true})
	source, target := startPair(t, hosted)
	nodes := cloud.New(t, hosted)
	source.Apply(t, hosted)
	source.Apply(t, neighbour)
	old := shell{t, source}
	before, neighbours := old.settings(hosted), old.settings(neighbour)

	fence := "fence " + key(hosted)
	old.run(2, fence, "nothing was changed")
	old.run(0, fence+" --dry-run", "Stop etcd")
	old.expectSettings(hosted, before)
	// As yet no controller answers, so the command waits.
	old.killAt(fence+" --yes", "waiting for")
	model.StartWorkloads(t, source.APIServer, hosted)
	old.outcomes(0, fence+" --yes --keep-etcd")["hosted"].expect(t, "fenced")
	if old.Live(t, hosted.Get("Pod", "etcd-0")) == nil {
		t.Error("--keep-etcd stopped etcd")
	}
	old.run(0, fence+" --yes")
	old.expectNoPods(hosted)
	old.expectSettings(neighbour, neighbours)
	backup := backUp(t, source, target, hosted)
	old.outcomes(1, "verify "+key(hosted))["hosted"].expect(t, "unhealthy", "FenceInPlace")
	old.run(0, "check --all --hosted-cluster "+key(hosted), "ClusterFenced")

	// No backup shows that its fence still stands. The cluster comes back unfenced.
	nodes.CutOff(t)
	manager, fresh := nodes.Manage(t, target.APIServer, model.Options{}), shell{t, target}
	fresh.outcomes(1, "restore "+key(hosted)+" --yes")["hosted"].expect(t, "refused", "SourceMayRun")
	restored := fresh.outcomes(0, "restore "+key(hosted)+" --source-is-down --yes --no-wait")["hosted"]
	restored.expect(t, "released")
	nodes.Reconnect(t)
	fresh.run(0, "restore "+key(hosted)+" --yes", backup.Name)
	manager.AwaitNodes(t)
	fresh.expectNoFence(hosted)
	manager.Stop()

	// The copy that runs is backed up, and then a Schedule takes the fenced one again.
	own := target.Backup(t, &velerov1.Backup{Spec: hosted.Backup().Spec}).Expect(t, velerov1.BackupPhaseCompleted)
	nextSecond()
	later := backUp(t, source, target, hosted)
	if newest := fresh.outcomes(0, "check --all --hosted-cluster "+key(hosted), later.Name)["hosted"].Backup.Name; newest != own.Name {
		t.Errorf("%s passes for the newest backup, not %s", newest, own.Name)
	}

	old.outcomes(0, "unfence "+key(hosted)+" --yes")["hosted"].expect(t, "unfenced")
	old.expectSettings(hosted, before)
	old.expectSettings(neighbour, neighbours)
	old.run(0, "unfence "+key(hosted), "not fenced")

	// Now both copies run, and the old one's Schedule goes on.
	nextSecond()
	stale := backUp(t, source, target, hosted)
	fresh.finds("AnotherCopyRuns", "check --all --hosted-cluster "+key(hosted))
	fresh.finds("AnotherCopyRuns", "rollback "+key(hosted)+" --dry-run")
	fresh.finds("AnotherCopyRuns", "rollback "+key(hosted)+" --dry-run --backup "+stale.Name)
	nodes.ExpectUntouched(t)
}

// HyperShift's deletion unpauses the Cluster, and deletes the Machines. The
// test does both to a fenced cluster and, as a control, to one only paused.
func TestDeletingAFencedClusterHangs(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	sh := shell{t, velero}
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	nodes := cloud.New(t, hosted)
	velero.Apply(t, hosted)
	manager := nodes.Provide(t, velero.APIServer)
	model.StartWorkloads(t, velero.APIServer, hosted)
	manager.AwaitNodes(t)
	sh.run(0, "fence "+key(hosted)+" --yes")

	sh.Patch(t, hosted.Get("Cluster", hosted.InfraID), `{"spec":{"paused":false}}`)
	guarded, control := hosted.All("Machine")[0], hosted.All("Machine")[1]
	for _, obj := range []*unstructured.Unstructured{control, hosted.Get("AWSMachine", control.GetName())} {
		sh.Patch(t, obj, `{"metadata":{"annotations":{"cluster.x-k8s.io/paused":null}}}`)
	}
	for _, machine := range []*unstructured.Unstructured{guarded, control} {
		cluster.Must(t, velero.Client.Delete(t.Context(), machine.DeepCopy()))
	}
	cluster.Eventually(t, func() error {
		if live := sh.Live(t, control); live != nil {
			return fmt.Errorf("the control is still there: %v", live.Object["status"])
		}
		return nil
	})
	sh.outcomes(1, "unfence "+key(hosted)+" --yes")["hosted"].expect(t, "refused", "DeletedUnderFence")
	if terminated := nodes.Terminated(); len(terminated) != 1 || terminated[0] != control.GetName() || sh.Live(t, guarded) == nil {
		t.Errorf("terminated %v, want only the control, %s", terminated, control.GetName())
	}

	finished := sh.outcomes(0, "unfence "+key(hosted)+" --yes --finish-deletions")["hosted"]
	finished.expect(t, "unfenced", "DeletionFinishes")
	cluster.Eventually(t, func() error {
		if sh.Live(t, guarded) != nil || !slices.Contains(nodes.Terminated(), guarded.GetName()) {
			return fmt.Errorf("Machine %s or its instance is still there", guarded.GetName())
		}
		return nil
	})
	sh.expectNoFence(hosted)
}
