package restore

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// shareable lists the resources of which a cluster has objects outside its
// control plane, where its neighbours have theirs.
var shareable = []schema.GroupResource{
	hypershift.Secrets, hypershift.ConfigMaps, hypershift.Roles, hypershift.NetworkAttachments,
	hypershift.InfraEnvs, hypershift.NMStateConfigs, hypershift.Agents, hypershift.BareMetalHosts,
}

// guardOutside keeps policy update off what a live neighbour uses, and leaves
// out what only neighbours had.
func (r *Run) guardOutside(ctx context.Context, it *Item) error {
	if !slices.Contains(shareable, it.ID.GroupResource) || !r.servesHyperShift() {
		return nil
	}
	if r.updates() {
		if err := r.skipIfNeighbourUsesIt(ctx, it); err != nil || it.Skipped {
			return err
		}
	}
	s, err := r.scope(ctx)
	if err != nil || r.maps(it.ID.Namespace) {
		return nil // an application's Secret must not depend on this; a cluster's HostedCluster fails on it
	}
	if s.MayHaveNeighbours() || r.comesWithControlPlane(ctx, it) {
		if err := r.downloadIfHosted(ctx, it); err != nil {
			return err
		}
	}
	written, err := r.clustersBeingRestored(ctx, r.contents.owners[it.ID])
	if err != nil {
		return err
	}
	isWritten := func(cluster ordering.ID) bool { return written[cluster] }
	if neighbour, only := r.contents.owners.OwnedOnlyByOthers(it.ID, isWritten); only {
		it.skip("only HostedCluster " + neighbour.Namespace + "/" + neighbour.Name + " has it, which this restore leaves alone")
	}
	return nil
}

// clustersBeingRestored returns those of some clusters that the restore is for, and has not refused.
func (r *Run) clustersBeingRestored(ctx context.Context, clusters []ordering.ID) (map[ordering.ID]bool, error) {
	s, err := r.scope(ctx)
	if err != nil {
		return nil, err
	}
	written := map[ordering.ID]bool{}
	for _, cluster := range clusters {
		controlPlane := hypershift.ControlPlaneNamespace(cluster.Namespace, cluster.Name)
		p, err := r.planeOf(ctx, controlPlane)
		switch {
		case err != nil:
			return nil, err
		case p.neighbour || p.refusal != nil:
		case len(r.contents.clusters) > 0:
			written[cluster] = r.contents.chosen[cluster]
		default: // as a backup of Secrets alone
			written[cluster] = p.hadCluster() && s.BackupIsFor(p.occupant.Cluster) &&
				!s.IsNeighbour(cluster.Namespace, controlPlane, false)
		}
	}
	return written, nil
}

// servesHyperShift asks once. Velero restores CRDs before any object that matters here.
func (r *Run) servesHyperShift() bool {
	served, _ := r.served.Get(func() (bool, error) {
		_, served, err := r.client.Kind(hypershift.HostedClusters)
		return served || err != nil, nil
	})
	return served
}

// liveClusters returns none to a Velero that may not read HostedClusters, as it restores none.
func (r *Run) liveClusters(ctx context.Context) (map[string]hypershift.Cluster, error) {
	clusters, err := r.live.Clusters(ctx)
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	return clusters, err
}

func (r *Run) skipIfNeighbourUsesIt(ctx context.Context, it *Item) error {
	users, err := r.users.Get(func() (hosted.Owners, error) {
		if clusters, err := r.liveClusters(ctx); len(clusters) == 0 {
			return nil, err
		}
		return r.live.Owners(ctx)
	})
	if err != nil {
		// Only what a hosted cluster had in the backup is worth failing for.
		if r.downloadIfHosted(ctx, it) != nil || len(r.contents.owners[it.ID]) > 0 {
			return fmt.Errorf("cannot tell whether a live hosted cluster uses it: %w; restore again", err)
		}
		return nil
	}
	id := r.target(it.ID)
	if len(users[id]) == 0 {
		return nil
	}
	written, err := r.clustersBeingRestored(ctx, users[id])
	if err != nil {
		return err
	}
	if neighbour, used := users.AnyBut(id, func(cluster ordering.ID) bool {
		return written[cluster] && id == it.ID
	}); used {
		it.Skipped = true
		it.Log.Warnf("Not restoring %s: the live HostedCluster %s/%s uses it, and this restore is not for that cluster.",
			id, neighbour.Namespace, neighbour.Name)
	}
	return nil
}
