package verify

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// compareServices looks at the Services that nodes dial.
func (s *state) compareServices(backup *hosted.View) {
	for _, was := range backup.All(hypershift.Services) {
		if !hypershift.IsDialled(was) {
			continue
		}
		id := ordering.IDOf(was)
		is := s.Object(id)
		if is == nil {
			s.add(report.ServiceChanged, id, "is in the backup, but not in the cluster; nodes dial it",
				"run the restore again")
			continue
		}
		if a, b := hypershift.String(was, "spec", "type"), hypershift.String(is, "spec", "type"); a != b {
			s.add(report.ServiceChanged, id, "is of type "+b+", and was "+a+" in the backup",
				"put spec.services of the HostedCluster back as the backup has it")
			continue
		}
		wasPorts, isPorts := hypershift.NodePorts(was), hypershift.NodePorts(is)
		for _, port := range slices.Sorted(maps.Keys(wasPorts)) {
			if isPorts[port] != wasPorts[port] {
				s.add(report.ServiceChanged, id,
					fmt.Sprintf("has node port %d, but nodes dial %d, as in the backup", isPorts[port], wasPorts[port]),
					fmt.Sprintf("free node port %d, and set it on the Service", wasPorts[port]))
			}
		}
		if a, b := hypershift.BalancerAddress(was), hypershift.BalancerAddress(is); a != "" && b != "" && a != b {
			s.add(report.LoadBalancerChanged, id, "has the address "+b+", and had "+a+" in the backup",
				"see that DNS leads to the new address")
		}
	}
}

// compareAgents requires that each host that had a Machine still has that one.
// A Machine that has gone altogether has its own finding.
func (s *state) compareAgents(backup *hosted.View) {
	for _, was := range backup.All(hypershift.Agents) {
		id, machine := ordering.IDOf(was), was.GetLabels()[hypershift.AgentMachineLabel]
		if hypershift.BoundTo(was) != s.ControlPlane || !s.Has(s.InPlane(hypershift.AgentMachines, machine)) {
			continue
		}
		const rebind = "do not delete its AgentMachine, which wipes a host; " +
			"restore the Agent with --existing-resource-policy update"
		switch is := s.Object(id); {
		case is == nil:
			s.add(report.AgentChanged, id,
				"is in the backup, but not here, so AgentMachine "+machine+" takes any spare host",
				"run the restore again, with namespace "+id.Namespace)
		case hypershift.BoundTo(is) != s.ControlPlane:
			s.add(report.AgentChanged, id, "is no longer bound to this cluster, as it was in the backup", rebind)
		case is.GetLabels()[hypershift.AgentMachineLabel] != machine:
			s.add(report.AgentChanged, id, "no longer belongs to AgentMachine "+machine+", as it did in the backup", rebind)
		}
	}
}
