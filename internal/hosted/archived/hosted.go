package archived

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// View returns one hosted cluster as the backup of this name has it, which is ""
// if that is not known. Its Record is nil if that cannot be read.
func (inv *Inventory) View(id ordering.ID, backup string) *hosted.View {
	v := hosted.NewView(id, &inv.Graph, inv)
	if v.Exists() {
		v.Record, _ = hypershift.RecordOf(v.Cluster, backup)
	}
	return v
}

// Listed returns the HostedClusters, sorted, for hosted.Choose.
func (inv *Inventory) Listed(backup string) []hosted.Listed {
	listed := make([]hosted.Listed, len(inv.clusters))
	for i, id := range inv.clusters {
		controlPlane := hypershift.ControlPlaneNamespace(id.Namespace, id.Name)
		listed[i] = hosted.Listed{ID: id,
			Wanted: inv.Graph.Has(ordering.NewID(hypershift.HostedControlPlanes, controlPlane, id.Name)) ||
				inv.Graph.Has(ordering.NewID(hypershift.Secrets, controlPlane, hosted.RootCA))}
		if obj := inv.Object(id); obj != nil {
			// Upstream's annotation shows nothing: it is on neighbours too.
			record, err := hypershift.RecordOf(obj, backup)
			listed[i].Labels, listed[i].Wanted = obj.GetLabels(), listed[i].Wanted || err != nil ||
				record != nil && !record.Upstream
		}
	}
	return listed
}

// Machine implements hosted.Objects.
func (inv *Inventory) Machine(id ordering.ID) hosted.Machine {
	if machine := inv.Facts(id).Machine; machine != nil {
		return *machine
	}
	return hosted.Machine{Name: id.Name}
}

// Content implements hosted.Objects.
func (inv *Inventory) Content(id ordering.ID) hosted.Content {
	facts := inv.Facts(id)
	content := hosted.Content{Digest: facts.digest, Flaw: facts.flaw}
	if facts.dated != nil {
		content.Changed, content.Repaired = facts.dated.Changed, facts.dated.Repaired
	}
	for _, value := range facts.Credentials {
		content.Server = cmp.Or(content.Server, value.Server)
	}
	return content
}

// Hosts implements hosted.Objects.
func (inv *Inventory) Hosts(resource schema.GroupResource, namespace string) []ordering.ID {
	return inv.hosts[ordering.NewID(resource, namespace, "")]
}
