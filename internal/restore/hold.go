package restore

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (r *Run) owner() hold.Owner {
	return hold.Owner{Namespace: r.restore.Namespace, Name: r.restore.Name, UID: r.restore.UID}
}

// hold holds or shields an item that this restore creates. live is the object
// that is there already, if any. One that an earlier restore left held counts
// as created; Velero may not write it at all, so the hold is renewed here.
func (r *Run) hold(ctx context.Context, it *Item, live *unstructured.Unstructured, options hold.Options) error {
	hold.Undo(it.Unstructured)
	if live != nil && !hold.IsHeld(live) {
		return nil
	}
	settings, err := r.settings(ctx)
	if err != nil {
		return err
	}
	options.Restore, options.Now = r.owner(), time.Now()
	options.Length, options.Status = settings.HoldDuration, hold.StatusOf(it.Archived)
	if live == nil {
		hold.Place(it.Unstructured, options)
	} else {
		if err := r.client.Edit(ctx, live, func(obj *unstructured.Unstructured) { hold.Place(obj, options) }); err != nil {
			return err
		}
		hold.CopyFromLive(it.Unstructured, live)
	}
	r.held[it.ID] = true
	it.Operations = append(it.Operations, ReleaseOp{options.ControlPlane})
	return nil
}

// holdInPlace is hold for an item in its control-plane namespace. owner is its
// HostedCluster or NodePool, if that is known.
func (r *Run) holdInPlace(ctx context.Context, it *Item, owner ordering.ID) error {
	live, err := r.client.Find(ctx, it.ID)
	if err != nil {
		return err
	}
	return r.hold(ctx, it, live, hold.Options{ControlPlane: it.ID.Namespace, OwnerHeld: r.held[owner]})
}

// ownerNamedBy returns the object of a resource that an item's annotation names.
func ownerNamedBy(it *Item, resource schema.GroupResource, annotation string) ordering.ID {
	name, _ := hypershift.ParseName(it.GetAnnotations()[annotation])
	return ordering.NewID(resource, name.Namespace, name.Name)
}

// clusterAPICluster is created paused. Velero's default order brings it after
// its machines, but --restore-resource-priorities can change that, and a
// cluster that stays held must not have Cluster API make up for what it lacks.
func (r *Run) clusterAPICluster(ctx context.Context, it *Item) error {
	if hypershift.String(it.Unstructured, "spec", "controlPlaneRef", "kind") != "HostedControlPlane" ||
		r.maps(it.ID.Namespace) {
		return nil
	}
	return r.holdInPlace(ctx, it, ownerNamedBy(it, hypershift.HostedClusters, hypershift.ClusterAnnotation))
}

// scaler holds a MachineDeployment or MachineSet. Its hold says how many Machines
// it had, and keeps it from making up for them if the Cluster's pause is lifted.
func (r *Run) scaler(ctx context.Context, it *Item) error {
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	return r.holdInPlace(ctx, it, ownerNamedBy(it, hypershift.NodePools, hypershift.NodePoolAnnotation))
}
