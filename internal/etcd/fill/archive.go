package fill

import (
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// TemplateIn returns the template to fill by, or nil. That is etcd's StatefulSet
// or else one of its Pods: the Backups that HyperShift's CLI writes for snapshots
// have no StatefulSets.
func TemplateIn(backup *archived.Inventory, cluster hypershift.Cluster) (template *Template) {
	candidates := []ordering.ID{SetID(cluster.ControlPlane())}
	for i := range cluster.EtcdMembers() {
		candidates = append(candidates, ordering.NewID(hypershift.Pods, cluster.ControlPlane(), MemberName(i)))
	}
	for _, id := range candidates {
		if obj := backup.Object(id); obj != nil && template == nil {
			template, _ = TemplateOf(cluster, obj) // one that does not say how etcd runs is as good as none
		}
	}
	return template
}

// NoTemplate stands against a backup of etcd's volumes that has no template.
var NoTemplate = &Problem{report.EtcdDataMissing,
	"has etcd's volumes in the backup, but neither etcd's StatefulSet nor its Pods, " +
		"which a restore needs to read the volumes and start the members as one cluster",
	"use a backup that does not exclude both statefulsets and pods"}

// ReadArchive sets the facts that only the whole backup has, and returns TemplateIn's answer.
func (f *Facts) ReadArchive(backup *archived.Inventory) *Template {
	template := TemplateIn(backup, f.Cluster)
	f.HasTemplate, f.Sharers = template != nil, nil
	if !f.Record.Upstream {
		return template
	}
	// Upstream's plugin notes its one snapshot on neighbours too, which have no control plane here.
	for _, id := range backup.Clusters() {
		other := hypershift.Cluster{Unstructured: backup.Object(id)}
		if other.Unstructured != nil && other.Key() != f.Cluster.Key() &&
			other.GetAnnotations()[hypershift.UpstreamSnapshotAnnotation] == f.Record.SnapshotURL &&
			backup.Graph.Has(ordering.NewID(hypershift.HostedControlPlanes, other.ControlPlane(), id.Name)) {
			f.Sharers = append(f.Sharers, other.Key())
		}
	}
	return template
}
