package scope

import (
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Covers reports whether a Backup with this spec is for a hosted cluster, as far
// as its filters show.
func Covers(spec velerov1.BackupSpec, c hypershift.Cluster) bool {
	included := slices.Concat(spec.IncludedResources, spec.IncludedNamespaceScopedResources)
	excluded := slices.Concat(spec.ExcludedResources, spec.ExcludedNamespaceScopedResources)
	if len(included) > 0 && !slices.ContainsFunc(included, meansHostedClusters) || slices.ContainsFunc(excluded, meansHostedClusters) {
		return false
	}
	filter, shared, controlPlane := OfBackup(&velerov1.Backup{Spec: spec}), c.GetNamespace(), c.ControlPlane()
	return filter.SelectsLabels(c.GetLabels()) && !filter.Excludes(shared) && !filter.Excludes(controlPlane) &&
		(filter.Names(controlPlane) || filter.Selects(shared) && !filter.PassesOver(shared, controlPlane))
}

// meansHostedClusters knows the names that Velero would look up by discovery.
func meansHostedClusters(entry string) bool {
	name, _, _ := strings.Cut(strings.ToLower(entry), ".")
	return Matches(entry, hypershift.HostedClusters.String()) || slices.Contains([]string{"hostedclusters", "hostedcluster", "hc", "hcs"}, name)
}
