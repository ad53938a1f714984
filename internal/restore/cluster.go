package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

func (r *Run) hostedCluster(ctx context.Context, it *Item) error {
	cluster := hypershift.Cluster{Unstructured: hold.Before(it.Archived)}
	controlPlane := cluster.ControlPlane()
	record, damaged := hypershift.RecordOf(cluster, r.restore.Spec.BackupName)
	if record != nil && !record.Upstream {
		r.archived[controlPlane] = true
	}
	live, err := r.checkRestorable(ctx, it, controlPlane, cluster.Started())
	if err := cmp.Or(err, damaged); err != nil {
		return err
	}
	if live != nil && !hold.IsHeld(live) && !r.planes[controlPlane].hadCluster() {
		return fmt.Errorf("something else, such as GitOps, created it while this restore ran, so it has no hold, "+
			"and HyperShift may have made new keys, machines or an empty etcd; "+
			"`%s verify %s` shows what differs from the backup", report.Program(), cluster.Key())
	}
	if err := r.refuseVolumesInTheWay(ctx, it, live); err != nil {
		return err
	}
	hold.Tag(it.Unstructured)
	// The documents may be gone, or the bucket another. Without its finalizer HyperShift uploads them again.
	for _, name := range hypershift.OIDCFinalizers {
		if live == nil || !slices.Contains(live.GetFinalizers(), name) {
			pause.Finalizer(name).Set(it.Unstructured, nil)
		}
	}
	hypershift.KeepOldKey(it.Unstructured, cluster.Unstructured)
	// Its NodePools are in by now, since their Secrets pulled them forward.
	pools, err := r.restored.Pools(ctx, it.ID)
	if err != nil {
		return err
	}
	if live == nil || hold.IsHeld(live) {
		r.warnOfNodes(ctx, it, pools, record)
	}
	if err := r.seedCluster(ctx, it, live, record); err != nil {
		return err
	}
	// HyperShift reads a pool's status as soon as the pool has a HostedCluster.
	for _, pool := range pools {
		if err := hold.ReturnPoolStatus(ctx, r.client, pool.DeepCopy()); err != nil {
			return err
		}
	}
	digests := hold.Digests{}
	for id, digest := range r.archivedView(it.ID).Expectations() {
		digests.Add(id, digest)
	}
	return r.hold(ctx, it, live, hold.Options{ControlPlane: controlPlane, Record: record, Digests: digests})
}

func (r *Run) nodePool(ctx context.Context, it *Item) error {
	pool := hypershift.Pool{Unstructured: hold.Before(it.Archived)}
	live, err := r.checkRestorable(ctx, it, pool.ControlPlane(), pool.Version() != "")
	if err != nil {
		return err
	}
	if live == nil {
		kube.Unannotate(it, hypershift.LostAnnotation) // which was about an earlier restore
	}
	if pool.Ignited() && len(validation.IsDNS1123Subdomain(pool.TokenName())) == 0 {
		it.Operations = append(it.Operations, IgnitedOp{pool.ControlPlane(), pool.TokenName()})
	}
	return r.hold(ctx, it, live, hold.Options{ControlPlane: pool.ControlPlane()})
}

// checkRestorable decides whether a HostedCluster or NodePool may be restored: it
// refuses one that could not work. It returns the live object.
// started says that the cluster had a control plane when it was backed up.
func (r *Run) checkRestorable(
	ctx context.Context, it *Item, controlPlane string, started bool,
) (*unstructured.Unstructured, error) {
	if err := r.refuseMapping(it.ID.Namespace, controlPlane); err != nil {
		return nil, err
	}
	live, err := r.client.Find(ctx, it.ID)
	switch {
	case err != nil:
		return nil, err
	case live != nil && live.GetDeletionTimestamp() != nil:
		return nil, errors.New("an object of that name is still being deleted; wait until it is gone, and restore again")
	case live != nil || !started || r.allowsNewNodes():
		return live, nil
	}
	// Secrets come first, so a control plane that is coming has its namespace by now.
	if namespace, err := r.client.Find(ctx, hosted.NamespaceID(controlPlane)); err != nil || namespace != nil {
		return nil, err
	}
	why := "the backup lacks it, or the restore's filters leave out all that is in it"
	if !scope.OfRestore(r.restore).Selects(controlPlane) {
		why = "the restore does not include it"
	}
	return nil, fmt.Errorf("its control-plane namespace %s is missing: %s. "+
		"Without it HyperShift would start an empty cluster with new keys; "+
		"restore both namespaces from a backup that has them, or annotate the Restore %s=true if that is what you want",
		controlPlane, why, hypershift.AllowNewNodesAnnotation)
}

func (r *Run) refuseMapping(namespaces ...string) error {
	for _, namespace := range namespaces {
		if r.maps(namespace) {
			return fmt.Errorf("namespaceMapping moves %s, and a hosted cluster cannot move: "+
				"its namespaces are written into its certificates, its etcd members' names and its nodes' ignition. "+
				"Restore it under its own names, on another management cluster if they are taken", namespace)
		}
	}
	return nil
}
