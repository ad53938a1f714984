package fill

import (
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// ReadArchive sets the facts that only the whole backup has, and returns the
// template to fill by, or nil. That is etcd's StatefulSet or else one of its
// Pods: the Backups that HyperShift's CLI writes for snapshots have no StatefulSets.
func (f *Facts) ReadArchive(backup *archived.Inventory) (template *Template) {
	controlPlane := f.Cluster.ControlPlane()
	candidates := []ordering.ID{ordering.NewID(hypershift.StatefulSets, controlPlane, hypershift.EtcdName)}
	for i := range f.Cluster.EtcdMembers() {
		candidates = append(candidates, ordering.NewID(hypershift.Pods, controlPlane, MemberName(i)))
	}
	for _, id := range candidates {
		if obj := backup.Object(id); obj != nil && template == nil {
			template, _ = TemplateOf(f.Cluster, obj) // one that does not say how etcd runs is as good as none
		}
	}
	f.HasTemplate, f.Sharers = template != nil, nil
	if !f.Record.Upstream {
		return template
	}
	// Upstream's plugin notes its one snapshot on neighbours too, which have no control plane here.
	for _, id := range backup.Clusters() {
		other := hypershift.Cluster{Unstructured: backup.Object(id)}
		if other.Unstructured != nil && other.Key() != f.Cluster.Key() && other.GetAnnotations()[hypershift.UpstreamSnapshotAnnotation] == f.Record.SnapshotURL &&
			backup.Graph.Has(ordering.NewID(hypershift.HostedControlPlanes, other.ControlPlane(), id.Name)) {
			f.Sharers = append(f.Sharers, other.Key())
		}
	}
	return template
}
