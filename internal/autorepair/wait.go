package autorepair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// StragglerTime is how long a pool's other nodes are awaited after the last one
// that came back. That one proves that the way to the control plane is open, so
// a node that stays silent has a fault of its own, which no provider may report.
const StragglerTime = 20 * time.Minute

// Awaited returns the Machines, of those that one MachineHealthCheck covers, for
// whose sake it must stay paused.
func Awaited(covered []Machine, now time.Time) []Machine {
	var awaited []Machine
	var lastBack time.Time
	unconfirmed := false
	for _, machine := range covered {
		switch node := machine.Node; node.State {
		case NodeReady:
			lastBack = later(lastBack, node.ReadySince)
		case NodeNotReady, NodeUnconfirmed:
			awaited = append(awaited, machine)
			unconfirmed = unconfirmed || node.State == NodeUnconfirmed
		case NodeNotProvisioned, NodeGone, NodeDeleting: // no instance to lose
		}
	}
	if !unconfirmed && !lastBack.IsZero() && now.Sub(lastBack) >= StragglerTime {
		return nil
	}
	return awaited
}

// Progress is how far the nodes that auto-repair covers have come.
type Progress struct {
	// Ready and Total count Machines.
	Ready, Total int
	// Held names the MachineHealthChecks that stay paused. Most have their pool's name.
	Held []string
	// Awaited are the Machines that those wait for.
	Awaited []Machine
	// Lost are the Machines that are not awaited although they have no Ready
	// Node and had an instance. Auto-repair replaces them.
	Lost []Machine
}

// Done reports whether auto-repair is back on for every pool.
func (p Progress) Done() bool { return len(p.Held) == 0 }

// String describes the progress on one line.
func (p Progress) String() string {
	text := fmt.Sprintf("%d of %s Ready", p.Ready, report.Plural(p.Total, "node"))
	if !p.Done() {
		text += "; auto-repair is held for " + report.Some(p.Held)
	}
	if len(p.Awaited) > 0 {
		text += "; Machine " + p.Awaited[0].GetName() + ": " + p.Awaited[0].Node.Why
	}
	if len(p.Lost) > 0 {
		var names []string
		for _, machine := range p.Lost {
			names = append(names, machine.GetName())
		}
		text += "; left to auto-repair: " + report.Some(names)
	}
	return report.Clean(text)
}

// LiftReady is one poll of a wait. It lifts each of owner's holds whose nodes are
// back, and holds a MachineHealthCheck that has appeared while its nodes are
// away. since is as for readMachines.
func LiftReady(
	ctx context.Context, c *kube.Client, controlPlane string, owner Owner, since, now time.Time,
) (Progress, error) {
	p, err := survey(ctx, c, controlPlane, since, now,
		func(check *unstructured.Unstructured, covered []Machine) (bool, error) {
			awaits := len(Awaited(covered, now)) > 0
			switch state := Of(check); {
			case state == nil && awaits && !Paused(check):
				return true, c.Edit(ctx, check, func(obj *unstructured.Unstructured) { Place(obj, owner, now) })
			case state == nil || state.Owner != owner:
				return false, nil
			case awaits:
				// Who removes the pause by hand wants auto-repair. The mark stays while
				// the wait lasts, or the next poll would pause it again.
				return Held{check, *state}.Off(), nil
			default:
				if err := noteVanished(ctx, c, covered); err != nil {
					return false, err
				}
				return false, Held{check, *state}.Lift(ctx, c)
			}
		})
	if err != nil || !p.Done() {
		return p, err
	}
	held, err := Find(ctx, c, controlPlane)
	for _, h := range held {
		if h.Owner == owner {
			err = errors.Join(err, h.Lift(ctx, c))
		}
	}
	return p, err
}

// Look returns the progress of whoever holds auto-repair, and writes nothing.
func Look(ctx context.Context, c *kube.Client, controlPlane string, now time.Time) (Progress, error) {
	return survey(ctx, c, controlPlane, time.Time{}, now,
		func(check *unstructured.Unstructured, _ []Machine) (bool, error) {
			state := Of(check)
			return state != nil && Held{check, *state}.Off(), nil
		})
}

// survey asks staysHeld about each MachineHealthCheck, and sums up the answers.
func survey(ctx context.Context, c *kube.Client, controlPlane string, since, now time.Time,
	staysHeld func(check *unstructured.Unstructured, covered []Machine) (bool, error),
) (Progress, error) {
	checks, err := c.All(ctx, hypershift.MachineHealthChecks, controlPlane)
	if err != nil || len(checks) == 0 {
		return Progress{}, err
	}
	machines, err := readMachines(ctx, c, controlPlane, since, now)
	if err != nil {
		return Progress{}, err
	}
	var p Progress
	covered, awaited := map[string]bool{}, map[string]bool{}
	for _, check := range checks {
		own := Covered(check, machines)
		missing := Awaited(own, now)
		held, err := staysHeld(check, own)
		if err != nil {
			return Progress{}, err
		}
		for _, machine := range own {
			covered[machine.GetName()] = true
		}
		if held {
			p.Held = append(p.Held, check.GetName())
			for _, machine := range missing {
				awaited[machine.GetName()] = true
			}
		}
	}
	for _, machine := range machines {
		state := machine.Node.State
		if !covered[machine.GetName()] || state == NodeDeleting {
			continue
		}
		p.Total++
		switch {
		case state == NodeReady:
			p.Ready++
		case awaited[machine.GetName()]:
			p.Awaited = append(p.Awaited, machine)
		case state == NodeGone || state == NodeNotReady:
			p.Lost = append(p.Lost, machine)
		}
	}
	return p, nil
}
