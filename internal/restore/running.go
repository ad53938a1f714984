package restore

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// runs reports whether Cluster API was at work in a control plane at the restore's first item.
func (p *plane) runs() bool {
	return p != nil && p.hadCluster() && !p.occupant.Held && len(p.occupant.List(hypershift.Clusters)) > 0
}

// skipFormerNode keeps out of a running cluster the nodes that it has replaced or removed since the
// backup. Their instances are gone, and Cluster API would count them, and delete live ones instead.
func (r *Run) skipFormerNode(ctx context.Context, it *Item, p *plane) error {
	if !p.runs() {
		return nil
	}
	is := p.occupant.View
	// A pool that runs has made its own sets. One that this restore brings back needs the backup's.
	pool, hasPool := is.Pool(hosted.PoolOf(it.Archived))
	formerSet := it.ID.GroupResource == hypershift.MachineSets && hasPool && !hold.IsHeld(pool) && is.Scaler(pool) != nil
	isNode := hypershift.IsMachine(it.ID.GroupResource) || it.ID.Resource == "openstackservers" ||
		hosted.RunsNodeVMs(is.Cluster) && hosted.IsNodePart(it.ID, it.Archived)
	if !formerSet && !isNode {
		return nil
	}
	live, err := r.client.Find(ctx, it.ID)
	if live == nil && err == nil {
		it.Skipped = true
		it.Log.Warnf("Not restoring %s: HostedCluster %s runs, and no longer has it.", it.ID, is.Cluster.Key())
	}
	return err
}
