package hosted

import (
	"maps"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Guest is what some etcd data says of the cluster that it served.
type Guest struct {
	// ClusterID is "" if it is not known.
	ClusterID string
	// Nodes maps each Node's name to its provider ID, which may be "".
	Nodes map[string]string
}

// FitsGuest tells whether etcd data is this cluster's, and whether its Nodes
// are those of the Machines. The two are captured at different moments.
func (v *View) FitsGuest(guest Guest) (f report.Findings) {
	if own := hypershift.String(v.Cluster.Unstructured, "spec", "clusterID"); own != "" && guest.ClusterID != "" &&
		own != guest.ClusterID {
		f.On(report.GuestIsAnotherCluster, v.ID, "has the ID "+own+", but the etcd data is of cluster "+guest.ClusterID,
			"use another backup; with --snapshot, give this cluster's file")
		return f
	}
	byProvider := map[string]string{}
	for name, providerID := range guest.Nodes {
		byProvider[providerID] = name
	}
	unclaimed := maps.Clone(guest.Nodes)
	for _, machine := range v.AllMachines() {
		// Without an instance, a Machine is not yet meant to have a Node.
		if machine.ProviderID == "" {
			continue
		}
		name, found := byProvider[machine.ProviderID]
		// A Node gets its provider ID only after it has joined.
		if providerID, named := guest.Nodes[machine.Node]; !found && named && providerID == "" {
			name, found = machine.Node, true
		}
		if found {
			delete(unclaimed, name)
		} else if !machine.Deleting {
			f.On(report.MachineWithoutNode, v.InPlane(hypershift.Machines, machine.Name),
				"has no Node in the etcd data, so after a restore a health check may replace it",
				"if it was joining when the backup was taken, use a later backup; "+
					"else restart its kubelet after the restore, so that it registers again")
		}
	}
	// On platform None, people join nodes by hand.
	if len(unclaimed) > 0 && v.Cluster.Platform() != "None" {
		f.On(report.NodeWithoutMachine, v.ID, "its etcd data has "+report.Plural(len(unclaimed), "Node")+
			" of no Machine in the backup: "+report.Some(slices.Sorted(maps.Keys(unclaimed))),
			"after a restore, delete each such Node whose host is gone")
	}
	return f
}
