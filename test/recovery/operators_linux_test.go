//go:build e2e

package recovery

import (
	"context"
	"fmt"
	"net/http"
	"syscall"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func patches(plural string, texts ...string) func(*http.Request) bool {
	return sends(http.MethodPatch, plural, texts...)
}

// Each command in turn is stopped at each of its steps, and all the others are
// tried there. Meanwhile some wait at their questions, and get their yes afterwards.
func TestTwoOperatorsNeverRunTwoCopies(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"restore": restoreComesFirst, "rollback": rollbackComesFirst, "move": moveComesFirst,
		"fence and unfence": fenceAndUnfenceComeFirst, "verify --fix": fixComesFirst,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// restore holds the lock only to create the Restore. From then on, the Restore
// and its hold keep the others off.
func restoreComesFirst(t *testing.T) {
	s, _ := lostCluster(t)
	waiting := s.ask(restore)
	s.velero.set(step{"the Machines", cluster.Creating("machines")})
	first := s.stopAtEach(restore, step{"creating the Restore", cluster.Creating("restores")})

	s.velero.awaitStop(t)
	s.letOthersTry("the restore of the objects", restoreInWest)
	s.expectOthersChangedNothing()
	s.velero.release()
	s.east.WaitRestore(t, s.east.restores()[0].Name, velerov1.RestorePhaseWaitingForPluginOperations)
	s.letOthersTry("the fill of etcd", restoreInWest, fence) // a cluster whose objects are all in may be fenced
	s.expectOthersChangedNothing()

	model.PretendToFill(t, s.east.APIServer, s.hosted.ControlPlaneNamespace)
	first.expectSuccess()
	waiting[restore].sayYes().expectSuccess() // it follows the first's Restore
	waiting[restore].expectNoChange()
}

// etcd's data is not replaced here: package node tests that.
func rollbackComesFirst(t *testing.T) {
	s := runningCluster(t)
	waiting := s.ask(rollback, fence, move)
	// A rollback saves the name of each step before it takes it.
	steps := []step{{"hold", sends(http.MethodPost, "configmaps")}}
	for _, name := range []string{"stop", "measure", "replace", "start-etcd", "prove", "start", "lift", "nodes"} {
		steps = append(steps, step{name, sends(http.MethodPut, "configmaps", fmt.Sprintf(`"next":%q`, name))})
	}
	s.stopAtEach(rollback, steps...).expectSuccess()
	s.east.expectNoFence(s.hosted)

	waiting[rollback].sayYes().expectRefusal("PlanChanged")
	waiting[fence].sayYes().expectSuccess()
	waiting[move].sayYes().expectRefusal("PlanChanged")
	s.east.expectNoPods(s.hosted)
}

var (
	fencing        = step{"the pause", patches("hostedclusters")}
	finalBackup    = step{"the final backup", cluster.Creating("backups")}
	stoppingEtcd   = step{"stopping etcd", patches("statefulsets")}
	handingOver    = step{"the handover", patches("hostedclusters", "handedOver")}
	stoppingPods   = step{"stopping the Pods", patches("deployments")}
	checkingInWest = step{"checking the final backup in the west", sends(http.MethodGet, "restores")}
	westsRestore   = step{"creating the west's Restore", cluster.Creating("restores")}
	acceptsBackup  = step{"accepting the final backup", patches("hostedclusters", `\"backup\"`)}
)

// syncBackups spares a move the minute for which the west's Velero does not look at the bucket.
func (s *twoSites) syncBackups() {
	model.Repeat(s.t, "sync of backups", func(ctx context.Context) error {
		var backups velerov1.BackupList
		err := s.east.Client.List(ctx, &backups, client.InNamespace(s.east.Namespace))
		for _, backup := range backups.Items {
			if backup.Status.Phase == velerov1.BackupPhaseCompleted {
				backup.Namespace, backup.ResourceVersion = s.west.Namespace, ""
				_ = s.west.Client.Create(ctx, &backup) // it exists, or the next round tries again
			}
		}
		return err
	})
}

func moveComesFirst(t *testing.T) {
	s := runningCluster(t)
	s.syncBackups()
	waiting := s.ask(rollback, move, fence)
	waiting[restoreInWest] = s.start(restoreInWest, "--source-is-down")
	waiting[restoreInWest].awaitQuestion()

	first := s.start(move, "--yes", fencing)
	s.walk(first, fencing, stoppingPods, finalBackup)
	waiting[unfence] = s.ask(unfence)[unfence]
	s.walk(first, stoppingEtcd, checkingInWest, handingOver, westsRestore)
	s.finish(first)
	first.await("created the Restore", func() bool { return len(s.west.restores()) > 0 })

	waiting[rollback].sayYes().expectRefusal("RollbackRefused")
	waiting[unfence].sayYes().expectRefusal("TargetMayRun")
	waiting[move].sayYes().expectRefusal("PlanChanged")
	waiting[restoreInWest].sayYes().expectRefusal("PlanChanged")
	waiting[fence].sayYes().expectSuccess()
	s.east.expectNoPods(s.hosted)
	if restores := s.west.restores(); len(restores) != 1 {
		t.Errorf("the west has %d Restores", len(restores))
	}
}

func fenceAndUnfenceComeFirst(t *testing.T) {
	s := runningCluster(t)
	before := s.east.settings(s.hosted)
	waiting := s.ask(rollback, move)
	s.stopAtEach(fence, fencing, stoppingPods, stoppingEtcd).expectSuccess()
	waiting[rollback].sayYes().expectRefusal("RollbackRefused")
	waiting[move].sayYes().expectRefusal("PlanChanged")
	s.east.expectNoPods(s.hosted)

	waiting = s.ask(move, unfence)
	s.stopAtEach(unfence,
		step{"starting etcd", patches("statefulsets")},
		step{"starting the Pods", patches("deployments")},
		step{"unpausing Cluster API", patches("clusters")},
		step{"removing the mark", patches("hostedclusters")},
	).expectSuccess()
	waiting[move].sayYes().expectRefusal("PlanChanged")
	waiting[unfence].sayYes().expectSuccess()
	waiting[unfence].expectNoChange()
	s.east.expectSettings(s.hosted, before)
}

func fixComesFirst(t *testing.T) {
	s, backup := lostCluster(t)
	model.PretendToFill(t, s.east.APIServer, s.hosted.ControlPlaneNamespace)
	s.east.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{
		BackupName: backup.Name, ExcludedResources: []string{"machines.cluster.x-k8s.io"},
	}}).Expect(t, velerov1.RestorePhasePartiallyFailed)

	// It asks no question. What comes closest is the time between its decision and its lock.
	decided := s.start(fix, "", takingTheLock)
	decided.goOnTo(takingTheLock)
	s.start(fence, "--yes").expectSuccess()
	decided.release()
	decided.expectRefusal("FenceInPlace")
	s.start(unfence, "--yes").expectSuccess()

	waiting := s.ask(restore)
	s.stopAtEach(fix,
		step{"releasing the NodePool", patches("nodepools")},
		step{"releasing Cluster API", patches("clusters", `"paused"`)},
		step{"removing the shields", patches("secrets", `"hypershift.openshift.io/nodePool"`)},
	).expectFinding("ReleasedNotWhole")
	waiting[restore].sayYes().expectRefusal("ClusterExists")
}

// The lock of a move that is frozen, as by Ctrl-Z, is taken over. The etcd is unmanaged, so none runs.
func TestAMoveThatHasLostItsLockGoesNoFurther(t *testing.T) {
	t.Parallel()
	for _, at := range []step{fencing, finalBackup, acceptsBackup, checkingInWest} {
		t.Run("frozen at "+at.name, func(t *testing.T) {
			t.Parallel()
			s := newTwoSites(t, fixture.NoVolumes)
			etcd := map[string]any{"managementType": "Unmanaged", "unmanaged": map[string]any{
				"endpoint": "https://etcd.example.com:2379",
				"tls":      map[string]any{"clientSecret": map[string]any{"name": s.hosted.Name + "-ssh-key"}},
			}}
			cluster.Must(t, unstructured.SetNestedField(s.hosted.HostedCluster().Object, etcd, "spec", "etcd"))
			s.east.Apply(t, s.hosted)
			model.StartWorkloads(t, s.east.APIServer, s.hosted)
			s.syncBackups()
			frozen := s.start(move, "--yes", at)
			frozen.goOnTo(at)
			cluster.Must(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
			frozen.release()
			frozen.await("fenced the cluster", func() bool {
				return s.east.Live(t, s.hosted.HostedCluster()).GetAnnotations()["hcp-dr.github.io/fence"] != ""
			})

			s.start(unfence, "--yes").expectSuccess()
			cluster.Must(t, frozen.cmd.Process.Signal(syscall.SIGCONT))
			frozen.expectFinding("ClusterLocked")
			if s.east.expectNoFence(s.hosted); len(s.west.restores()) > 0 {
				t.Error("the move went on to the west")
			}
			// Its backup is no licence for a second copy.
			if at.name != fencing.name {
				s.west.Sync(t, s.east.WaitBackup(t, s.east.backups()[0].Name).Name)
				s.start(restoreInWest, "--yes").expectRefusal("SourceMayRun")
			}
		})
	}
}
