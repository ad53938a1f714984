package verify

import (
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var (
	fix    = Verifier{Fix: true}
	dryRun = Verifier{Fix: true, DryRun: true}
	force  = Verifier{Fix: true, AllowNewNodes: true}
)

func TestFixReleasesADeadRestoreAsItsDryRunSays(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.hold(velerov1.RestorePhaseFailed)
	pause(s.first("MachineDeployment"))
	planned, done := s.finds(dryRun, report.HoldLeft, report.ShieldLeft).Fixes, s.finds(fix, report.AutoRepairLeftOff).Fixes
	if len(planned) != 5 || len(done) != 5 || !strings.Contains(done[0].Change, "hold auto-repair") || planned[0].Applied || !done[0].Applied {
		t.Errorf("planned %v\ndid %v", planned, done)
	}
	if again := s.finds(fix).Fixes; len(again) != 1 || again[0].Change != "resume auto-repair" {
		t.Errorf("with the nodes Ready, a second run did %v", again)
	}
}

func TestFixLeavesARunningRestoreAlone(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.hold(velerov1.RestorePhaseWaitingForPluginOperations)
	s.finds(force, report.RestoreRunning)
}

func TestFixReleasesWhatIsNotWholeOnlyIfAllowed(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.hold(velerov1.RestorePhaseFailed)
	s.drop(s.first("Machine"), s.first("AWSMachine"))
	s.finds(fix, report.FixRefused, report.MachinesMissing, report.HoldLeft, report.ShieldLeft, report.TooFewMachines, report.MachinesReplaced)
	s.finds(force, report.ReleasedNotWhole, report.TooFewMachines, report.MachinesReplaced)
}

func TestFixWaitsForNodesIfTheDeadRestoreWasTo(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.hold(velerov1.RestorePhaseFailed)
	kube.Annotate(s.restore, hypershift.WaitForNodesAnnotation, "true")
	s.reportNodes("Unknown")
	s.finds(fix, report.AutoRepairLeftOff, report.NodeNotReady)
	s.finds(fix, report.AutoRepairLeftOff, report.NodeNotReady)
	s.reportNodes("True")
	s.finds(dryRun, report.AutoRepairLeftOff)
	s.finds(fix)
}

func TestFixResumesAutoRepairAtOnceOnlyIfAllowedAndNobodyWaits(t *testing.T) {
	for phase, want := range map[velerov1.RestorePhase]codes{
		velerov1.RestorePhasePartiallyFailed:            {report.NodeNotReady},
		velerov1.RestorePhaseWaitingForPluginOperations: {report.NodeNotReady, report.AutoRepairHeld},
	} {
		s := newScene(t, fixture.Options{})
		s.withRestore(phase)
		s.reportNodes("Unknown")
		autorepair.Place(s.first("MachineHealthCheck"), undo, time.Now())
		s.finds(force, want...)
	}
}

func TestFixMarksATokenOnlyForNodesThatAreReady(t *testing.T) {
	s := newScene(t, fixture.Options{})
	kube.Unannotate(s.Get("Secret", s.Pools[0].Token), hypershift.IgnitionReachedAnnotation)
	s.reportNodes("Unknown")
	s.finds(fix, report.IgnitionNotReached, report.NodeNotReady)
	s.reportNodes("True")
	s.finds(fix)
}

func TestFixLeavesOthersPauses(t *testing.T) {
	s := newScene(t, fixture.Options{})
	pause(s.first("Machine"))
	pause(s.first("MachineHealthCheck"))
	s.finds(force, report.ObjectPaused, report.AutoRepairPaused)
}

func TestFixResumesNoAutoRepairOnAStatusFromBeforeTheControlPlaneStarted(t *testing.T) {
	s := newScene(t, fixture.Options{})
	for _, machine := range s.All("Machine") {
		fixture.ReportNode(machine, "True", time.Now().Add(-24*time.Hour))
	}
	for _, pod := range s.All("Pod") {
		pod.Object["status"] = map[string]any{"startTime": time.Now().Add(-5 * time.Second).UTC().Format(time.RFC3339)}
	}
	autorepair.Place(s.first("MachineHealthCheck"), autorepair.Owner{Kind: autorepair.ByRollback, Namespace: s.Namespace, Name: s.Name}, time.Now())
	result, err := s.verifier(Verifier{Fix: true}).Once(t.Context())
	s.must(err)
	unconfirmed := slices.ContainsFunc(result.Clusters[0].Findings, func(f report.Finding) bool { return f.Code == report.NodeNotConfirmed })
	if len(result.Fixes) > 0 || !unconfirmed {
		t.Errorf("fixed %v, with %v", result.Fixes, result.Clusters[0].Findings)
	}
}
