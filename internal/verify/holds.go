package verify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/release"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (s *state) checkHolds() {
	held := s.live.Holds
	if s.running != nil {
		s.result.Looked(report.AreaHolds, report.Plural(len(held), "object")+" held by a running restore")
		s.add(report.RestoreRunning, s.ID,
			fmt.Sprintf("is held by Restore %s/%s, which has not ended", s.running.Namespace, s.running.Name),
			"wait, with "+s.command("--wait")+"; --fix leaves this hold alone. If Velero has died, start it again: "+
				"it then finishes or fails the restore")
		return
	}
	remedy := "run the restore again, or " + s.command("--fix")
	for _, o := range held {
		if o.ID().GroupResource == hypershift.Secrets {
			s.add(report.ShieldLeft, o.ID(), "is still hidden from HyperShift by a restore that has ended", remedy)
		} else {
			s.add(report.HoldLeft, o.ID(), "is still held by a restore that has ended", remedy)
		}
	}
	stale := release.StalePauses(s.View, s.now)
	for _, pause := range stale {
		s.add(report.PauseLeft, ordering.IDOf(pause.Object),
			"is paused although "+pause.Owner+" is not; this pause never ends by itself, and hangs a deletion",
			"run "+s.command("--fix"))
	}
	detail := "none left"
	if n := len(held) + len(stale) + s.checkOthersPauses(); n > 0 {
		detail = report.Plural(n, "object") + " held or paused"
	}
	s.result.Looked(report.AreaHolds, detail)
}

// checkWhole prints what keeps a cluster held, or would.
func (s *state) checkWhole(ifMissing string) {
	if s.running != nil {
		return
	}
	restored := s.live.Restored()
	restored.IfMissing = "run the restore again, with no filter that leaves it out, from a backup that `" +
		report.Program() + " check` calls restorable"
	if len(s.live.Holds) == 0 {
		restored.IfMissing = cmp.Or(ifMissing, "run "+s.RepairCommand()+"; after a restore that left it out, restore again")
	}
	missing := slices.DeleteFunc(restored.Whole().Errors(), func(f report.Finding) bool {
		// Machines come and go in a cluster that runs, and checkMachines counts those.
		return len(s.live.Holds) == 0 && (f.Code == report.MachinesMissing || f.Code == report.InfrastructureMissing)
	})
	s.addAll(missing)
	detail := "whole"
	if len(missing) > 0 {
		detail = "not whole"
	}
	s.result.Looked(report.AreaObjects, detail)
}
