package restore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// NodesOp finishes the wait for nodes of an earlier Restore, which released the
// cluster and ended with auto-repair still held.
type NodesOp struct{ ControlPlane string }

// Poll implements Operation.
func (op NodesOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	return r.awaitNodes(ctx, op.ControlPlane, nil)
}

func (r *Run) autoRepairOwner() autorepair.Owner {
	return autorepair.Owner{Kind: autorepair.ByRestore, Namespace: r.restore.Namespace, Name: r.restore.Name,
		UID: r.restore.UID}
}

func (r *Run) waitsForNodes(ctx context.Context) (bool, error) {
	return autorepair.Wanted(r.restore, func() (config.Config, error) { return r.settings(ctx) })
}

// healthCheck restores a MachineHealthCheck without any hold that the backup
// caught, and keeps Velero from patching away the hold on a live one.
func (r *Run) healthCheck(ctx context.Context, it *Item) error {
	if autorepair.IsPlaceholder(it.Unstructured) {
		it.skip("it was a restore's placeholder; HyperShift makes the real one")
		return nil
	}
	if state := autorepair.Of(it.Unstructured); state != nil && state.Damaged != nil {
		it.Log.Warnf("In the backup, %v. Its pause is not restored; if that was your own, set it again.", state.Damaged)
	}
	autorepair.Undo(it.Unstructured)
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	live, err := r.client.Find(ctx, it.ID)
	if live == nil || autorepair.Of(live) == nil {
		return err
	}
	if err := r.takeOverAutoRepair(ctx, it, live); err != nil {
		return err
	}
	autorepair.CopyFromLive(it.Unstructured, live)
	return nil
}

// takeOverAutoRepair makes this restore answer for a hold that an earlier one
// left, so that it cannot be Completed with auto-repair off.
func (r *Run) takeOverAutoRepair(ctx context.Context, it *Item, live *unstructured.Unstructured) error {
	state := autorepair.Of(live)
	if state.Damaged != nil {
		return fmt.Errorf("%w; remove it and restore again", state.Damaged)
	}
	if waiting, err := state.Owner.Waiting(ctx, r.client); err != nil || waiting ||
		state.Owner.Kind == autorepair.ByRollback {
		return err
	}
	err := r.client.Edit(ctx, live, func(obj *unstructured.Unstructured) {
		if autorepair.Paused(obj) {
			autorepair.Place(obj, r.autoRepairOwner(), time.Now())
		} else {
			autorepair.Undo(obj)
		}
	})
	if err != nil {
		return err
	}
	// The release of a held cluster waits for nodes by itself, if it succeeds.
	cluster, err := r.restoredCluster(ctx, it.ID.Namespace)
	if cluster.Unstructured != nil && !hold.IsHeld(cluster) {
		it.Operations = append(it.Operations, NodesOp{it.ID.Namespace})
	}
	return err
}

// restoredCluster is for items that Velero restores after HostedClusters. The
// result wraps nil if the control plane has none.
func (r *Run) restoredCluster(ctx context.Context, controlPlane string) (hypershift.Cluster, error) {
	clusters, err := r.restored.Clusters(ctx)
	return clusters[controlPlane], err
}

// warnOfNodes logs what the restore of a HostedCluster may cost its nodes.
func (r *Run) warnOfNodes(ctx context.Context, it *Item, pools []hypershift.Pool, record *hypershift.Record) {
	cluster, kept := hypershift.Cluster{Unstructured: it.Unstructured}, record != nil && record.KeptKubeVirtNodes
	if hosted.ReplacesNodes(cluster, kept) {
		it.Log.Warnf("HostedCluster %s %s.", cluster.Key(), hosted.ReplacedNodesNote)
	}
	waits, err := r.waitsForNodes(ctx)
	if err != nil {
		it.Log.Infof("Cannot tell whether auto-repair puts the nodes of HostedCluster %s at risk: %v", cluster.Key(), err)
		return
	}
	for _, risk := range hosted.AutoRepairRisk(cluster, pools, kept, waits) {
		it.Log.Warnf("HostedCluster %s %s. To prevent that, %s.", cluster.Key(), risk.Message, risk.Remedy)
	}
}

// holdAutoRepair must precede the release. Until then Cluster API is paused, and
// a cluster that stays held is left with nothing more to undo.
func (r *Run) holdAutoRepair(ctx context.Context, controlPlane string) error {
	if waits, err := r.waitsForNodes(ctx); err != nil || !waits {
		return err
	}
	return autorepair.Hold(ctx, r.client, controlPlane, r.autoRepairOwner(), time.Now())
}

// awaitNodes ends the operation of a released cluster, with the failures so far,
// once no hold of this restore is left on its auto-repair.
func (r *Run) awaitNodes(ctx context.Context, controlPlane string, failures []string) (operation.Progress, error) {
	value := r.restore.Annotations[hypershift.WaitForNodesAnnotation]
	if _, err := config.ParseSwitch(value); err != nil {
		failures = append(failures, fmt.Sprintf("the Restore's annotation %s is %.64q; %v. This restore treated it as true",
			hypershift.WaitForNodesAnnotation, value, err))
	}
	held, err := autorepair.Find(ctx, r.client, controlPlane)
	if !slices.ContainsFunc(held, func(h autorepair.Held) bool { return h.Owner == r.autoRepairOwner() }) {
		return operation.Finished("Done", failures...), err
	}
	waits, err := r.waitsForNodes(ctx)
	if err != nil {
		return operation.Progress{}, err
	}
	now := time.Now()
	nodes, err := autorepair.LiftReady(ctx, r.client, controlPlane, r.autoRepairOwner(), time.Time{}, now)
	progress := operation.Progress{
		Done: true, Note: "Done: " + nodes.String(), Failures: failures,
		Completed: int64(nodes.Ready), Total: int64(nodes.Total), Units: "nodes",
	}
	switch {
	case nodes.Done():
	case waits && !r.timedOut(now):
		progress.Done, progress.Note = false, "Released, and waiting for nodes: "+nodes.String()
	default:
		name := "NAME"
		if cluster, _ := r.restoredCluster(ctx, controlPlane); cluster.Unstructured != nil { // the failure matters more than the name
			name = cluster.Key()
		}
		progress.Note = "Gave up waiting for nodes: " + nodes.String()
		progress.Failures = append(failures,
			fmt.Sprintf("auto-repair stays off in %s, because it would terminate nodes that have not come back (%s). "+
				"Let the nodes reach the control plane, then run `%s verify %s --fix --wait`; "+
				"add --allow-new-nodes to let auto-repair terminate them instead",
				controlPlane, nodes, report.Program(), name))
	}
	return progress, err
}

// timedOut is true no later than Velero cancels the operation, which it would do
// with an error that says nothing of auto-repair.
func (r *Run) timedOut(now time.Time) bool {
	start, timeout := r.restore.Status.StartTimestamp, r.restore.Spec.ItemOperationTimeout.Duration
	return start != nil && timeout > 0 && now.Sub(start.Time) >= timeout
}
