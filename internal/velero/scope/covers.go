package scope

import (
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Existing is the namespaces that a management cluster has, and those of them that
// are control planes, or are to be.
type Existing struct{ Namespaces, ControlPlanes []string }

// MeansControlPlanes reports whether entries that are spelled as control planes
// mean any. "clusters-inventory" may be an ordinary namespace. One that matches
// nothing does count: a Schedule for a deleted cluster must not turn into one
// for all of its neighbours.
func (e Existing) MeansControlPlanes(entries []string) (means bool, unmatched []string) {
	for _, entry := range entries {
		matches := func(name string) bool { return Matches(entry, name) }
		switch {
		case slices.ContainsFunc(e.ControlPlanes, matches):
			means = true
		case !slices.ContainsFunc(e.Namespaces, matches):
			means, unmatched = true, append(unmatched, entry)
		}
	}
	return means, unmatched
}

// Covers reports whether a Backup with this spec is for a hosted cluster, as far
// as its filters show.
func Covers(spec velerov1.BackupSpec, c hypershift.Cluster, existing Existing) bool {
	included := slices.Concat(spec.IncludedResources, spec.IncludedNamespaceScopedResources)
	excluded := slices.Concat(spec.ExcludedResources, spec.ExcludedNamespaceScopedResources)
	if len(included) > 0 && !slices.ContainsFunc(included, meansHostedClusters) ||
		slices.ContainsFunc(excluded, meansHostedClusters) {
		return false
	}
	filter, shared, controlPlane := OfBackup(&velerov1.Backup{Spec: spec}), c.GetNamespace(), c.ControlPlane()
	forOthers, _ := existing.MeansControlPlanes(filter.ControlPlanesOf(shared))
	forOthers = forOthers && filter.PassesOver(shared, controlPlane)
	return filter.SelectsLabels(c.GetLabels()) && !filter.Excludes(shared) && !filter.Excludes(controlPlane) &&
		(filter.Names(controlPlane) || filter.Selects(shared) && !forOthers)
}

// meansHostedClusters knows the names that Velero would look up by discovery.
func meansHostedClusters(entry string) bool {
	name, _, _ := strings.Cut(strings.ToLower(entry), ".")
	return Matches(entry, hypershift.HostedClusters.String()) ||
		slices.Contains([]string{"hostedclusters", "hostedcluster", "hc", "hcs"}, name)
}
