package restore

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// skipIfNeighbourUsesIt keeps policy update off an object that a live neighbour refers to.
// Under any other policy Velero overwrites nothing.
func (r *Run) skipIfNeighbourUsesIt(ctx context.Context, it *Item) error {
	if !r.updates() {
		return nil
	}
	users, err := r.neighbours.Get(func() (map[ordering.ID]string, error) { return r.usedByNeighbours(ctx) })
	if err != nil {
		return fmt.Errorf("cannot tell whether a live hosted cluster uses it: %w; restore again", err)
	}
	if user, ok := users[r.target(it.ID)]; ok {
		it.skip("the live HostedCluster " + user + " uses it, and this restore is not for that cluster")
	}
	return nil
}

// usedByNeighbours maps the objects that live neighbours refer to, outside their
// control planes, to one such neighbour.
func (r *Run) usedByNeighbours(ctx context.Context) (map[ordering.ID]string, error) {
	clusters, err := r.live.Clusters(ctx)
	// A Velero that may not read HostedClusters restores none.
	if apierrors.IsForbidden(err) || err == nil && len(clusters) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	s, err := r.scope(ctx)
	if err != nil {
		return nil, err
	}
	users := map[ordering.ID]string{}
	for _, cluster := range clusters {
		if !s.IsLiveNeighbour(cluster) && !r.maps(cluster.GetNamespace()) {
			continue
		}
		members, err := r.live.Outside(ctx, cluster)
		if err != nil {
			return nil, err
		}
		for id := range members.Objects {
			users[id] = cluster.Key()
		}
	}
	return users, nil
}

// checkNamed fails a restore that names a control plane which its backup lacks.
// Velero would restore nothing of it, and say Completed.
func (r *Run) checkNamed(ctx context.Context, op NamedOp) ([]string, error) {
	sc, err := r.scope(ctx)
	if err != nil {
		return nil, err
	}
	clusters, err := r.restored.Clusters(ctx)
	if err != nil {
		return nil, err
	}
	namespaces, err := r.restored.Objects(ctx, hypershift.Namespaces, "")
	if err != nil {
		return nil, err
	}
	var failures, ordinary []string
	entries := sc.Own.ControlPlanesOf(op.Namespace)
	for _, entry := range entries {
		var exists, controlPlane, restored bool
		for id, namespace := range namespaces {
			if !scope.Matches(entry, id.Name) {
				continue
			}
			cluster, hosted := clusters[id.Name]
			exists, controlPlane = true, controlPlane || hosted || hasControlPlaneLabel(namespace) || r.archived[id.Name]
			restored = restored || !hosted || r.archived[id.Name] || sc.BackupIsFor(cluster)
		}
		switch {
		case !exists || !restored:
			failures = append(failures, fmt.Sprintf("the restore names the control-plane namespace %s, which backup %s lacks; "+
				"run `check` on the backup to see which hosted clusters it holds", entry, r.restore.Spec.BackupName))
		case !controlPlane:
			ordinary = append(ordinary, entry)
		}
	}
	if len(ordinary) == len(entries) {
		failures = append(failures, fmt.Sprintf("no hosted cluster in %s was restored: the restore names %v, which reads as a control-plane namespace but is none; "+
			"name the clusters' control-plane namespaces too", op.Namespace, ordinary))
	}
	return failures, nil
}
