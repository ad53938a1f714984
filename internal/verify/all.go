package verify

import (
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Fleet judges every hosted cluster of a management cluster.
type Fleet struct {
	// Each is copied for each cluster, and given its Cluster.
	Each Verifier

	verifiers map[ordering.ID]*Verifier
}

// Once judges the clusters as they are now. One that cannot be read is
// unhealthy, and hides no other.
func (f *Fleet) Once(ctx context.Context) (*report.Report, error) { return f.Judge(ctx, true) }

// Judge implements Judge.
func (f *Fleet) Judge(ctx context.Context, thorough bool) (*report.Report, error) {
	ids, err := f.list(ctx)
	if err != nil {
		return nil, err
	}
	result := &report.Report{}
	if len(ids) == 0 {
		result.Findings.Add(report.ClusterMissing, hypershift.HostedClusters.String(),
			"has no object in this management cluster", "check --context, or wait for the restore")
	}
	for _, id := range ids {
		one, err := f.verifier(id).Judge(ctx, thorough)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			unread := report.Cluster{Namespace: id.Namespace, Name: id.Name}
			unread.Looked(report.AreaControlPlane, "not read")
			unread.Findings.On(report.ClusterUnreadable, id, "could not be judged: "+err.Error(),
				"run this again, with the right to read its namespaces")
			unread.Conclude(report.Healthy, report.Unhealthy)
			one = &report.Report{Clusters: []report.Cluster{unread}}
		}
		one.Clusters[0].Backup = one.Backup
		result.Clusters, result.Fixes = append(result.Clusters, one.Clusters...), append(result.Fixes, one.Fixes...)
	}
	result.Conclude(time.Now())
	return result, nil
}

// list includes a cluster of which a restore has brought only the NodePools.
func (f *Fleet) list(ctx context.Context) ([]ordering.ID, error) {
	clusters, err := f.Each.Client.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	pools, err := f.Each.Client.All(ctx, hypershift.NodePools, "")
	var ids []ordering.ID
	for _, cluster := range clusters {
		ids = append(ids, ordering.IDOf(cluster))
	}
	for _, pool := range pools {
		ids = append(ids, ordering.NewID(hypershift.HostedClusters, pool.GetNamespace(),
			hypershift.Pool{Unstructured: pool}.ClusterName()))
	}
	slices.SortFunc(ids, ordering.ID.Compare)
	return slices.Compact(ids), err
}

func (f *Fleet) verifier(id ordering.ID) *Verifier {
	if f.verifiers == nil {
		f.verifiers, f.Each.backups = map[ordering.ID]*Verifier{}, &kube.Once[[]velerov1.Backup]{}
	}
	if f.verifiers[id] == nil {
		v := f.Each
		v.Cluster, f.verifiers[id] = id, &v
	}
	return f.verifiers[id]
}
