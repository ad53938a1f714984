package restore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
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
	options.Restore, options.Now, options.Length = r.owner(), time.Now(), settings.HoldDuration
	if live == nil {
		hold.Place(it.Unstructured, options)
	} else {
		if err := r.client.Edit(ctx, live, func(obj *unstructured.Unstructured) { hold.Place(obj, options) }); err != nil {
			return err
		}
		hold.CopyFromLive(it.Unstructured, live)
	}
	it.Operations = append(it.Operations, ReleaseOp{options.ControlPlane})
	return nil
}

// holdInPlace is hold for an item in its control-plane namespace.
func (r *Run) holdInPlace(ctx context.Context, it *Item) error {
	live, err := r.client.Find(ctx, it.ID)
	if err != nil {
		return err
	}
	return r.hold(ctx, it, live, hold.Options{ControlPlane: it.ID.Namespace})
}

// clusterAPICluster is created paused. Velero's default order brings it after
// its machines, but --restore-resource-priorities can change that, and a
// cluster that stays held must not have Cluster API make up for what it lacks.
func (r *Run) clusterAPICluster(ctx context.Context, it *Item) error {
	if hypershift.String(it.Unstructured, "spec", "controlPlaneRef", "kind") != "HostedControlPlane" || r.maps(it.ID.Namespace) {
		return nil
	}
	return r.holdInPlace(ctx, it)
}

func (r *Run) release(ctx context.Context, op ReleaseOp) ([]string, error) {
	held, err := hold.Find(ctx, r.client, op.ControlPlane)
	if err != nil {
		return nil, err
	}
	other, err := held.Creating(ctx, r.client, r.owner())
	if err != nil {
		return nil, err
	}
	if other != nil {
		return nil, fmt.Errorf("Restore %s/%s is still restoring the same cluster", other.Namespace, other.Name)
	}
	plan, err := held.Plan(ctx, r.client, r.allowsNewNodes())
	if err != nil {
		return nil, err
	}
	if err := plan.Apply(ctx, r.client); err != nil {
		return nil, err
	}

	var failures []string
	if len(plan.Blockers) > 0 {
		failures = append(failures, fmt.Sprintf("the hosted cluster in %s stays held until its spec.pausedUntil, because releasing it would cost nodes or their tokens: %s. "+
			"Restore again with what is missing, or with the annotation %s=true on the Restore if new nodes are wanted",
			op.ControlPlane, strings.Join(plan.Blockers, "; "), hypershift.AllowNewNodesAnnotation))
	}
	for _, orphan := range plan.Orphans {
		failures = append(failures, orphan+". Restore again with the missing object, or delete what it would own")
	}
	settings, err := r.settings(ctx)
	for _, wrong := range settings.Errors {
		if wrong.AtRestore {
			failures = append(failures, wrong.Message+". This restore went on without that setting")
		}
	}
	return failures, err
}
