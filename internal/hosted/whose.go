package hosted

import (
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Listed is a HostedCluster in a backup.
type Listed struct {
	ID     ordering.ID
	Labels map[string]string
	// Wanted says that the archive itself shows that the backup was for it.
	Wanted bool
}

func (l Listed) controlPlane() string {
	return hypershift.ControlPlaneNamespace(l.ID.Namespace, l.ID.Name)
}

// Choose returns the HostedClusters that a restore is for: those that both it
// and its backup are for. All others are neighbours. A restore whose filters
// select no HostedCluster is of single objects, whoever's they are.
func Choose(clusters []Listed, s scope.Restore) map[ordering.ID]bool {
	anyWanted := slices.ContainsFunc(clusters, func(c Listed) bool { return c.Wanted })
	possible, selected := map[ordering.ID]bool{}, map[ordering.ID]bool{}
	for _, c := range clusters {
		if s.IsNeighbour(c.ID.Namespace, c.controlPlane(), c.Wanted) || !s.KnowsBackup() && anyWanted && !c.Wanted {
			continue
		}
		possible[c.ID] = true
		if s.Selects(c.ID.Namespace, c.controlPlane(), c.Labels) {
			selected[c.ID] = true
		}
	}
	if len(selected) > 0 {
		return selected
	}
	return possible
}

// Owners says whose each object outside a control plane is.
type Owners map[ordering.ID][]ordering.ID

// Add notes a cluster's objects. A Namespace is nobody's.
func (o Owners) Add(v *View) {
	for _, id := range v.Outside() {
		if id.GroupResource != hypershift.Namespaces {
			o[id] = append(o[id], v.ID)
		}
	}
}

// AnyBut returns an owner of the object that is not among these, if it has one.
// A restore must not overwrite what a live neighbour uses.
func (o Owners) AnyBut(id ordering.ID, ours func(cluster ordering.ID) bool) (ordering.ID, bool) {
	if i := slices.IndexFunc(o[id], func(cluster ordering.ID) bool { return !ours(cluster) }); i >= 0 {
		return o[id][i], true
	}
	return ordering.ID{}, false
}

// OwnedOnlyByOthers is AnyBut for an object that none of these owns. A restore must not
// create it: the neighbour's own restore would keep that stale copy.
func (o Owners) OwnedOnlyByOthers(id ordering.ID, ours func(cluster ordering.ID) bool) (ordering.ID, bool) {
	if slices.ContainsFunc(o[id], ours) {
		return ordering.ID{}, false
	}
	return o.AnyBut(id, ours)
}
