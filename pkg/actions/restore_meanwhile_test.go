package actions

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// These tests have others act on a cluster before, during or after its backup or restore.

// fromGit returns a cluster's HostedCluster as GitOps would apply it.
func fromGit(c *fixture.Cluster) *unstructured.Unstructured {
	cluster := c.HostedCluster().DeepCopy()
	cluster.SetUID("made-again")
	delete(cluster.Object, "status")
	return cluster
}

// Git has no Secrets, so HyperShift waits for them, and then races the restore.
func TestAClusterThatGitOpsMadeAgainIsRefusedBeforeItHasKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		failures := targetFor(t, archived, fromGit(c)).restoreFully(archived)
		wantOne(t, failures[min(1, len(failures)):], "was made again", "GitOps")

		for _, noPause := range []string{"false", "1990-01-01T00:00:00Z"} {
			unpaused := fromGit(c)
			_ = unstructured.SetNestedField(unpaused.Object, noPause, "spec", "pausedUntil")
			failures := targetFor(t, archived, unpaused).restoreFully(archived)
			wantOne(t, failures[min(1, len(failures)):], "was made again", "GitOps")
		}

		paused := fromGit(c)
		_ = unstructured.SetNestedField(paused.Object, "true", "spec", "pausedUntil")
		for name, live := range map[string]*unstructured.Unstructured{"the original": c.HostedCluster(), "a paused one": paused} {
			if failures := targetFor(t, archived, live).restoreFully(archived); len(failures) > 0 {
				t.Errorf("%s: %q", name, failures)
			}
		}
	})
}

func TestAClusterThatGitOpsMakesInMidRestoreIsAnError(t *testing.T) {
	c := fixture.New(fixture.Options{})
	archived := archiveOf(t, true, c)
	w := targetFor(t, archived)
	w.run(c.All("Secret"))
	w.create(fromGit(c))
	_, err := w.tryRestore(c.HostedCluster())
	wantError(t, err, "while this restore ran", "verify clusters/hosted")
}

// Cluster API's counts cannot tell which Machines Velero left out, but the record can.
func TestTheRecordNamesMachinesThatTheirSetCannotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		c.All("MachineSet")[0].Object["status"] = map[string]any{"replicas": int64(2), "readyReplicas": int64(0), "conditions": []any{
			map[string]any{"type": "Remediating", "status": "True"},
		}}
		archived, machine := archiveOf(t, true, c), c.All("Machine")[1]
		byCheck, byFix, byRelease := answers(t, c.Objects, slices.DeleteFunc(archived, func(obj *unstructured.Unstructured) bool {
			return ordering.IDOf(obj) == ordering.IDOf(machine)
		}), ordering.IDOf(c.HostedCluster()))
		for _, answer := range [][]string{byCheck, byFix, byRelease} {
			wantOne(t, answer, "without "+machine.GetName())
		}
	})
}

func TestAnAgentThatIsThereButUnboundKeepsTheClusterHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{Platform: fixture.Agent})
		archived, spare := archiveOf(t, true, c), c.All("Agent")[0].DeepCopy()
		unstructured.RemoveNestedField(spare.Object, "spec", "clusterDeploymentName")
		wantOne(t, targetFor(t, archived, spare).restoreFully(archived), "stays held", spare.GetName()+" is not bound", "--existing-resource-policy update")

		// The provider unbinds a host while its Machine is being deleted.
		c = fixture.New(fixture.Options{Platform: fixture.Agent})
		for _, agent := range c.All("Agent") {
			unstructured.RemoveNestedField(agent.Object, "spec", "clusterDeploymentName")
		}
		for _, machine := range c.All("Machine") {
			c.Remove("Machine", machine.GetName())
		}
		archived = archiveOf(t, true, c)
		if failures := targetFor(t, archived).restoreFully(archived); len(failures) > 0 {
			t.Error(failures)
		}
	})
}

func TestAPoolThatNeverHadItsConfigCostsNoBackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		c.Objects = append(c.Objects, object(t, `{apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, metadata: {namespace: clusters, name: new},
spec: {clusterName: hosted, replicas: 2, config: [{name: mistyped}]}, status: {conditions: [{type: ValidMachineConfig, status: "False"}]}}`))
		if byCheck, byFix, byRelease := answers(t, c.Objects, archiveOf(t, true, c), ordering.IDOf(c.HostedCluster())); len(byCheck)+len(byFix)+len(byRelease) > 0 {
			t.Errorf("check: %q\n--fix: %q\nrelease: %q", byCheck, byFix, byRelease)
		}
	})
}

// A backup lists the pools once, and may come to a cluster hours later.
func TestAPoolThatIsDeletedWhileAFleetIsBackedUpFailsNothing(t *testing.T) {
	a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b", Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})})
	w := worldOf(t, a, b)
	w.backUp(a.HostedCluster())
	for _, obj := range slices.Concat(b.All("NodePool"), b.All("MachineDeployment"), b.All("MachineSet"), b.All("Machine")) {
		if hosted.PoolOf(obj) == "b-pool-1" {
			w.edit(obj, func(obj *unstructured.Unstructured) { obj.SetFinalizers(nil) })
			if err := w.client.Delete(t.Context(), obj); err != nil {
				t.Fatal(err)
			}
		}
	}
	if w.backUp(b.HostedCluster()); len(w.logged(logrus.ErrorLevel)) > 0 {
		t.Error(w.logged(logrus.ErrorLevel))
	}
}

func TestRestoringAgainKeepsTheOldKeyOfARotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{KeyRotation: true})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.restoreFully(archived)
		w.again()
		w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
		for _, kind := range []string{"HostedCluster", "HostedControlPlane"} {
			if hypershift.String(w.mustRestore(c.All(kind)[0]).Unstructured, "spec", "secretEncryption", "aescbc", "backupKey", "name") == "" {
				t.Errorf("policy update would take the old key from the %s", kind)
			}
		}
	})
}

// Once the holds are lifted, no later poll can know that one was lost.
func TestALostHoldIsToldEvenIfTheAPIServerFailsAfterTheRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.run(archived)
		w.edit(c.HostedCluster(), unpause)
		w.refuse = func(obj client.Object) error {
			if obj.GetObjectKind().GroupVersionKind().Kind == "Cluster" {
				w.unlisted = "MachineSetList"
			}
			return nil
		}
		release := "v1/release/" + c.ControlPlaneNamespace
		progress, _ := w.restores.Progress(release, w.restore)
		if w.refuse, w.unlisted = nil, ""; !progress.Completed {
			progress, _ = w.restores.Progress(release, w.restore)
		}
		wantOne(t, []string{progress.Err}, "was overwritten")
	})
}

func TestARestoreThatRefusedAHeldClusterDoesNotReleaseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.restoreFully(except(archived, "Machine"))
		w.edit(c.Get("PersistentVolumeClaim", "data-etcd-0"), func(obj *unstructured.Unstructured) {
			obj.SetUID("restored")
			_ = unstructured.SetNestedField(obj.Object, "restored", "spec", "volumeName")
		})
		w.again()
		w.backup.Name, w.restore.Spec.BackupName = "weekly", "weekly"
		out := w.run(archived)
		wantOne(t, out.errors[max(0, len(out.errors)-1):], "HostedCluster clusters/hosted is not restored", "data-etcd-0 is in the way")
		wantOne(t, w.poll(out.operations), "stays held", "backup nightly")
		if pausedUntil(w.live(c.HostedCluster())) == "" {
			t.Error("it was released on the other backup's volume")
		}
	})
}

// Velero replaces the archived HostedCluster as it finalizes, and adds nothing else.
func TestFinalizingKeepsTheFirstCopyOfAClusterThatHasSinceGotANewKey(t *testing.T) {
	c, start := fixture.New(fixture.Options{}), metav1.Now()
	c.Get("Secret", "hosted-etcd-encryption-key").SetCreationTimestamp(metav1.NewTime(start.Add(time.Minute)))
	w := worldOf(t, c)
	w.backup.Status.StartTimestamp, w.backup.Status.Phase = &start, velerov1.BackupPhaseFinalizing
	_, _, _, _, err := w.backups.Execute(c.HostedCluster().DeepCopy(), w.backup)
	wantError(t, err, "archived first", "hosted-etcd-encryption-key")
}

func TestAPoolKeepsAStatusThatWasWrittenSinceItWasRead(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w, pool := emptyWorld(t, c), c.All("NodePool")[0]
	w.restoreAll(pool)
	read, newer := w.live(pool), w.live(pool)
	newer.Object["status"] = map[string]any{"version": "newer"}
	if err := errors.Join(w.client.Status().Update(t.Context(), newer), hold.ReturnPoolStatus(t.Context(), w.client, read)); err != nil {
		t.Fatal(err)
	}
	if got := hypershift.String(w.live(pool), "status", "version"); got != "newer" {
		t.Errorf("status.version is %q", got)
	}
}
