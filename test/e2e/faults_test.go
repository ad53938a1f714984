//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// withFaults answers the plugin's requests with the status that fault
// returns, unless that is 0. A write that gets 500 is carried out all the same,
// as when only the answer is lost.
func withFaults(fault func(*http.Request) int) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			status := 0
			if cluster.ByPlugin(r) {
				status = fault(r)
			}
			if status == 0 {
				next.ServeHTTP(w, r)
				return
			}
			if status == http.StatusInternalServerError && r.Method != http.MethodGet {
				next.ServeHTTP(httptest.NewRecorder(), r)
			}
			http.Error(w, "a fault of the test's making", status)
		})
	}
}

// These tests restore under HyperShift's modelled operator.

func TestAPIServerThatOftenAnswers429Or500(t *testing.T) {
	t.Parallel()
	var requests, failedWrites atomic.Int32
	source, target := cluster.StartPair(t, cluster.VeleroOptions{Intercept: withFaults(func(r *http.Request) int {
		status := []int{0, 0, http.StatusTooManyRequests, 0, 0, http.StatusInternalServerError}[requests.Add(1)%6]
		if status != 0 && r.Method != http.MethodGet {
			failedWrites.Add(1)
		}
		return status
	})})
	fleet := newGrownFleet(1, fixture.Options{}).apply(t, source.APIServer)
	backup := source.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)
	expectIntact := fleet.operate(t, target.APIServer)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()
	if failedWrites.Load() == 0 {
		t.Error("no write of the release met a fault")
	}
}

// Each hang lasts until the plugin's deadline, so the two overlap.
func TestAPIServerThatHangs(t *testing.T) {
	t.Parallel()
	var armed, itemHung, pollHung atomic.Bool
	inItem := cluster.NewGate(func(r *http.Request) bool { return armed.Load() && cluster.ByPlugin(r) && !itemHung.Swap(true) })
	inPoll := cluster.NewGate(func(r *http.Request) bool { return inRelease(r) && !pollHung.Swap(true) })
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: inItem.Intercept})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Intercept: inPoll.Intercept, Prefix: source.Prefix})
	fleet := newGrownFleet(1, fixture.Options{}).apply(t, source.APIServer)
	smooth := source.Backup(t, fleet.thinBackup()).Expect(t, velerov1.BackupPhaseCompleted)

	armed.Store(true)
	name := source.StartBackup(t, fleet.thinBackup())
	expectIntact := fleet.operate(t, target.APIServer)
	target.Restore(t, restoreOf(smooth.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()
	got, want := source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted).Archive(t).Keys(""), smooth.Archive(t).Keys("")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the backup that met a hang differs (-want +got):\n%s", diff)
	}
	inItem.Await(t)
	inPoll.Await(t)
}

func TestOutageInPollsOnlyDelaysTheRelease(t *testing.T) {
	t.Parallel()
	var began, over atomic.Bool
	var discoveries atomic.Int32
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Intercept: withFaults(func(r *http.Request) int {
		if inRelease(r) {
			began.Store(true)
		}
		if !began.Load() || over.Load() {
			return 0
		}
		if r.URL.Path == "/api" {
			discoveries.Add(1)
		}
		return http.StatusTooManyRequests
	})})
	fleet := newGrownFleet(1, fixture.Options{}).apply(t, source.APIServer)
	backup := source.Backup(t, fleet.objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)

	expectIntact := fleet.operate(t, target.APIServer)
	name := target.StartRestore(t, restoreOf(backup.Name))
	const waiting = velerov1.RestorePhaseWaitingForPluginOperations
	target.WaitRestore(t, name, waiting).Expect(t, waiting)
	// A later poll is a new process, which must not take a failed discovery for
	// a server that has nothing to release. It gives up after five tries.
	cluster.Eventually(t, func() error {
		if n := discoveries.Load(); n <= 5 {
			return fmt.Errorf("only %d tries at discovery", n)
		}
		return nil
	})
	expect.Held(t, target.APIServer, fleet[0])
	over.Store(true)
	target.WaitRestore(t, name).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()
}

// These faults outlast the plugin's patience.
func TestOutageInAnItemIsReportedAndMendedByASecondRun(t *testing.T) {
	t.Parallel()
	fleet := newGrownFleet(1, fixture.Options{})
	hosted := fleet[0]
	var broken atomic.Value
	breakPath := func(suffix string) { broken.Store("/namespaces/" + hosted.ControlPlaneNamespace + suffix) }
	breakPath("/machines")
	source, target := cluster.StartPair(t, cluster.VeleroOptions{Intercept: withFaults(func(r *http.Request) int {
		if strings.HasSuffix(r.URL.Path, broken.Load().(string)) {
			return http.StatusInternalServerError
		}
		return 0
	})})
	fleet.apply(t, source.APIServer)

	backup := source.Backup(t, fleet.thinBackup()).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), "machines.cluster.x-k8s.io")
	breakPath("/nothing")
	backup = source.Backup(t, fleet.thinBackup()).Expect(t, velerov1.BackupPhaseCompleted)

	token := hosted.Pools[0].Token
	breakPath("/secrets/" + token)
	expectIntact := fleet.operate(t, target.APIServer)
	name := target.StartRestore(t, restoreOf(backup.Name))
	target.WaitRestore(t, name, velerov1.RestorePhaseWaitingForPluginOperationsPartiallyFailed)
	breakPath("/nothing")
	restore := target.WaitRestore(t, name).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, restore.Errors(t), token)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()
}
