package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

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
	c := r.contents
	if c == nil && s.MayHaveNeighbours() {
		c, _ = r.readContents(ctx, false)
	}
	if c == nil {
		return nil
	}
	ours, failure := r.isFor(ctx)
	if neighbour, only := c.owners.OnlyBut(it.ID, ours); only && *failure == nil {
		it.skip("only HostedCluster " + neighbour.Namespace + "/" + neighbour.Name + " has it, which this restore leaves alone")
	}
	return *failure
}

// isFor returns a test of whether the restore writes a cluster, and the first
// error that the test has met.
func (r *Run) isFor(ctx context.Context) (func(ordering.ID) bool, *error) {
	var failure error
	return func(cluster ordering.ID) bool {
		p, err := r.planeOf(ctx, hypershift.ControlPlaneNamespace(cluster.Namespace, cluster.Name))
		failure = cmp.Or(failure, err)
		return err == nil && !p.neighbour && p.refusal == nil && (r.contents == nil || r.contents.chosen[cluster])
	}, &failure
}

// servesHyperShift asks once. Velero restores CRDs before any object that matters here.
func (r *Run) servesHyperShift() bool {
	served, _ := r.served.Get(func() (bool, error) {
		_, served, err := r.client.Kind(hypershift.HostedClusters)
		return served || err != nil, nil
	})
	return served
}

// liveClusters remembers a failure too: every item would wait for the same one.
// A Velero that may not read HostedClusters restores none.
func (r *Run) liveClusters(ctx context.Context) (map[string]hypershift.Cluster, error) {
	if time.Since(r.listFailed) < listPause {
		return nil, r.listError
	}
	clusters, err := r.live.Clusters(ctx)
	if apierrors.IsForbidden(err) {
		err = nil
	}
	if err != nil || len(clusters) == 0 {
		r.listFailed, r.listError = time.Now(), err
	}
	return clusters, err
}

const listPause = 30 * time.Second

func (r *Run) skipIfNeighbourUsesIt(ctx context.Context, it *Item) error {
	clusters, err := r.liveClusters(ctx)
	var users hosted.Owners
	if err == nil && len(clusters) > 0 {
		users, err = r.users.Get(func() (hosted.Owners, error) { return r.live.Owners(ctx) })
	}
	if err != nil {
		r.listFailed, r.listError = cmp.Or(r.listFailed, time.Now()), err
		// Only what a hosted cluster had in the backup is worth failing for.
		if c, _ := r.readContents(ctx, false); c != nil && len(c.owners[it.ID]) > 0 {
			return fmt.Errorf("cannot tell whether a live hosted cluster uses it: %w; restore again", err)
		}
		return nil
	}
	id := r.target(it.ID)
	if len(users[id]) == 0 {
		return nil
	}
	ours, failure := r.isFor(ctx)
	if neighbour, used := users.AnyBut(id, func(cluster ordering.ID) bool { return ours(cluster) && id == it.ID }); used && *failure == nil {
		it.Skipped = true
		it.Log.Warnf("Not overwriting %s: the live HostedCluster %s/%s uses it, and this restore is not for that cluster.", id, neighbour.Namespace, neighbour.Name)
	}
	return *failure
}
