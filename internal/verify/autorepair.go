package verify

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// readHealthChecks adds the MachineHealthChecks, and who still waits on them.
func (s *state) readHealthChecks(ctx context.Context, c *kube.Client) (err error) {
	if s.healthChecks, err = c.All(ctx, hypershift.MachineHealthChecks, s.ControlPlane); err != nil {
		return err
	}
	s.waiting = map[autorepair.Owner]bool{}
	for _, check := range s.healthChecks {
		held := autorepair.Of(check)
		if held == nil {
			continue
		}
		if _, asked := s.waiting[held.Owner]; !asked {
			if s.waiting[held.Owner], err = held.Owner.Waiting(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *state) checkAutoRepair() {
	wanted, working, off := 0, 0, 0
	for _, pool := range s.Pools {
		if !pool.AutoRepairs() || !expectsIgnition(pool) {
			continue
		}
		wanted++
		i := slices.IndexFunc(s.healthChecks, func(check *unstructured.Unstructured) bool {
			return check.GetName() == pool.GetName()
		})
		if i < 0 || autorepair.IsPlaceholder(s.healthChecks[i]) {
			s.add(report.HealthCheckMissing, s.PoolID(pool.GetName()),
				"asks for auto-repair but has no MachineHealthCheck, so a broken node stays broken",
				"HyperShift makes one once the pool has ReachedIgnitionEndpoint")
			continue
		}
		working++
	}
	for _, check := range s.healthChecks {
		if autorepair.Paused(check) {
			off++
			s.reportPausedHealthCheck(check)
		}
	}
	detail := ratio(working, wanted, "MachineHealthCheck")
	if off > 0 {
		detail += ", " + report.Plural(off, "pause")
	}
	s.result.Looked(report.AreaAutoRepair, detail)
}

func (s *state) reportPausedHealthCheck(check *unstructured.Unstructured) {
	id, held := ordering.IDOf(check), autorepair.Of(check)
	if held == nil || held.WasPaused {
		s.add(report.AutoRepairPaused, id, "is paused by someone else, so a broken node stays broken",
			"when you want auto-repair, which terminates nodes that are not Ready, run "+unpauseCommand(id))
		return
	}
	since := ""
	if !held.Since.IsZero() {
		since = " since " + held.Since.UTC().Format(time.RFC3339)
	}
	if s.waiting[held.Owner] {
		s.add(report.AutoRepairHeld, id, "is paused"+since+" by "+held.Owner.String()+", which waits for the nodes",
			"let the nodes reach the control plane; the Restore then resumes auto-repair, and ends")
		return
	}
	s.add(report.AutoRepairLeftOff, id,
		"was left paused"+since+" by "+held.Owner.String()+", so a broken node stays broken",
		"run "+s.command("--fix --wait")+", which resumes it once its nodes are back; "+
			"adding --allow-new-nodes resumes it now, which terminates the nodes that are not Ready")
}

// resumable returns the holds on auto-repair that nobody will lift, and whose
// lifting costs no node, or none that the user wants to keep.
func (s *state) resumable(allowNewNodes bool) []autorepair.Held {
	var holds []autorepair.Held
	for _, check := range s.healthChecks {
		state := autorepair.Of(check)
		if state == nil || s.waiting[state.Owner] {
			continue
		}
		held := autorepair.Held{Unstructured: check, State: *state}
		// A held cluster may lack Machines that have yet to come back.
		back := !s.Held && len(autorepair.Awaited(autorepair.Covered(check, s.machines), s.now)) == 0
		if allowNewNodes || back || !held.Off() {
			holds = append(holds, held)
		}
	}
	return holds
}
