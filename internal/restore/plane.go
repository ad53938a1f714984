package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// plane is what a restore has decided about one control plane, at its first item.
type plane struct {
	// neighbour says that the restore is not for its cluster.
	neighbour bool
	// occupant is the cluster that had the namespace by then, or nil.
	occupant *live.Cluster
	// refusal is why nothing may be written, and told that an item has failed with it.
	refusal error
	told    bool
	// replacing lists the items that policy update would replace nodes with.
	replacing report.Findings
}

// hadCluster reports whether a HostedCluster was there at the first item.
func (p *plane) hadCluster() bool { return p.occupant != nil && p.occupant.Exists() }

// controlPlaneOf returns the control plane that an item is in or stands for, or "".
func (r *Run) controlPlaneOf(ctx context.Context, it *Item) (string, error) {
	namespace := it.ID.Namespace
	switch it.ID.GroupResource {
	case hypershift.HostedClusters:
		return hypershift.Cluster{Unstructured: it.Unstructured}.ControlPlane(), nil
	case hypershift.NodePools:
		return hypershift.Pool{Unstructured: it.Unstructured}.ControlPlane(), nil
	case hypershift.PersistentVolumes:
		namespace = it.claim().Namespace
	}
	if r.maps(namespace) {
		to := r.restore.Spec.NamespaceMapping[namespace]
		if taken, err := r.isOccupied(ctx, to); err == nil && taken {
			return "", fmt.Errorf("namespaceMapping would put it into %s, the control plane of a live hosted cluster; "+
				"map it elsewhere", to)
		}
		return "", nil
	}
	// Volumes come first, and a namespace that was made beforehand may have no label.
	if hypershift.IsEtcdClaim(it.claim().Name) && r.mayBeUnlabelledPlane(ctx, namespace) {
		if err := r.downloadIfHosted(ctx, it); err != nil {
			return "", err
		}
	}
	poolsSecret := it.ID.GroupResource == hypershift.Secrets && it.owner().Name != ""
	if it.ID.Group == hypershift.Group || poolsSecret || r.contents.clusters[namespace].Name != "" {
		return namespace, nil
	}
	if labelled, err := r.isControlPlane(ctx, namespace); !labelled {
		return "", err
	}
	return namespace, nil
}

// mayBeUnlabelledPlane reports whether a namespace has no control plane's label,
// but is named as one of a namespace that the backup selects or the target has.
// A backup of the control plane alone has that added, and Velero creates it first.
func (r *Run) mayBeUnlabelledPlane(ctx context.Context, namespace string) bool {
	if labelled, _ := r.isControlPlane(ctx, namespace); labelled || !r.servesHyperShift() {
		return false
	}
	s, err := r.scope(ctx)
	existing, unlisted := r.live.Objects(ctx, hypershift.Namespaces, "")
	return err == nil && slices.ContainsFunc(scope.Namespaces{}.SharedNamespacesOf(namespace), func(shared string) bool {
		return s.Backup.Selects(shared) || unlisted != nil || existing[hosted.NamespaceID(shared)] != nil
	})
}

// isOccupied goes by what was live when it was first asked.
func (r *Run) isOccupied(ctx context.Context, controlPlane string) (bool, error) {
	occupied, err := r.occupied.Get(func() (map[string]bool, error) {
		occupied := map[string]bool{}
		clusters, err := r.liveClusters(ctx)
		if err != nil {
			return nil, err
		}
		for controlPlane := range clusters {
			occupied[controlPlane] = true
		}
		planes, err := r.client.AllMetadata(ctx, hypershift.HostedControlPlanes, "")
		for _, plane := range planes {
			occupied[plane.GetNamespace()] = true
		}
		return occupied, err
	})
	return occupied[controlPlane], err
}

// guardPlane skips a neighbour's item, and refuses one that would be written
// into another cluster.
func (r *Run) guardPlane(ctx context.Context, it *Item, controlPlane string) error {
	p, err := r.planeOf(ctx, controlPlane)
	if err != nil {
		return err
	}
	switch {
	case p.neighbour:
		it.skip("it is a neighbour's; the backup and the restore are not both for " + controlPlane)
	case p.refusal == nil:
		// Whatever a restore adds to a held cluster may be what it lacked.
		if p.occupant != nil && len(p.occupant.Holds) > 0 {
			it.Operations = append(it.Operations, ReleaseOp{controlPlane})
		}
	case p.hadCluster() && isVolumeForRollback(it, p.occupant):
	case it.ID.GroupResource == hypershift.HostedClusters || !p.told:
		p.told = true
		return p.refusal
	default:
		it.skip("its cluster is refused")
	}
	return nil
}

// isVolumeForRollback reports whether an item is a volume for a cluster that rollback has
// fenced. That command has judged the backup itself, and has taken the old claims away.
func isVolumeForRollback(it *Item, occupant *live.Cluster) bool {
	mark, _ := fence.Of(occupant.Cluster)
	return it.claim().Resource != "" && mark != nil && mark.For == fence.Rollback
}

func (r *Run) planeOf(ctx context.Context, controlPlane string) (*plane, error) {
	if p := r.planes[controlPlane]; p != nil {
		return p, nil
	}
	named, err := scope.NamedClusters(r.restore)
	if err != nil {
		return nil, err
	}
	backup, err := r.backup(ctx)
	if err != nil {
		return nil, err
	}
	occupied, err := r.isOccupied(ctx, controlPlane)
	if err != nil {
		return nil, err
	}
	p := &plane{refusal: r.download(ctx, backup)}
	if p.refusal == nil {
		p.refusal = r.contents.lacks(named)
		p.neighbour = p.refusal == nil && r.contents.isNeighbour(controlPlane, scope.NewRestore(r.restore, backup))
	}
	if occupied && !p.neighbour {
		if p.occupant, err = r.live.ReadPlane(ctx, controlPlane); err != nil {
			return nil, err
		}
	}
	if p.occupant != nil && p.refusal == nil {
		was := r.archivedView(cmp.Or(r.contents.clusters[controlPlane], p.occupant.ID))
		if refusals := hosted.Refusals(was, p.occupant.View); len(refusals) > 0 {
			p.refusal = fmt.Errorf("nothing is written to %s: %s; %s", was.ControlPlane, refusals[0], refusals[0].Remedy)
		}
		if r.updates() {
			p.replacing = hosted.UpdateReplacesNodes(was, p.occupant.View)
		}
	}
	r.planes[controlPlane] = p
	return p, nil
}

// lacks refuses a Restore whose annotation names a cluster that it cannot bring
// back. With a mistyped name it would skip everything, and be Completed.
func (c *contents) lacks(named []types.NamespacedName) error {
	for _, name := range named {
		if len(c.clusters) > 0 && !c.chosen[hosted.Key(name.Namespace, name.Name)] {
			return fmt.Errorf("the Restore's annotation %s names %s, which the backup is not for, "+
				"or the Restore's filters leave out; "+
				"run `check` on the backup to see which hosted clusters it holds", hypershift.ClustersAnnotation, name)
		}
	}
	return nil
}

// isNeighbour takes a control plane whose HostedCluster the backup lacks for a
// neighbour's, unless someone asked for it by name or for no other.
func (c *contents) isNeighbour(controlPlane string, s scope.Restore) bool {
	if id, archived := c.clusters[controlPlane]; archived {
		return !c.chosen[id]
	}
	return len(c.chosen) > 0 &&
		(s.Backup.ByLabel() || !s.Backup.Names(controlPlane) || s.IsNeighbourPlane(controlPlane, true))
}

// warnOfReplacedNodes speaks as the item that would do it comes by.
func (r *Run) warnOfReplacedNodes(it *Item) {
	for _, p := range r.planes {
		for _, finding := range p.replacing {
			if finding.ID == it.ID {
				it.Log.Warnf("%s.", finding)
			}
		}
	}
}
