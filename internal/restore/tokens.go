package restore

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// secret puts a token or user-data Secret after its NodePool, and shields it
// from the janitor.
func (r *Run) secret(ctx context.Context, it *Item) error {
	claimed, token := hypershift.PoolOfSecret(it)
	if !token {
		return nil
	}
	hold.Undo(it.Unstructured)
	pool := it.owner()
	if pool.Name == "" && !hypershift.IsKarpenters(it) {
		it.Log.Warnf("Secret %s/%s: the annotation %s is %.100q, not <namespace>/<name>, "+
			"so it is restored as it is and HyperShift may delete it.",
			it.ID.Namespace, it.ID.Name, hypershift.NodePoolAnnotation, claimed)
	}
	if r.maps(it.ID.Namespace) || r.maps(pool.Namespace) {
		return nil
	}
	live, err := r.client.Find(ctx, it.ID)
	if err != nil {
		return err
	}
	// Policy update removes every annotation that the backup lacks.
	if live != nil && ignitionReached.Get(it.Unstructured) == nil {
		ignitionReached.Set(it.Unstructured, ignitionReached.Get(live))
	}
	if pool.Name == "" {
		return nil
	}
	r.archived[it.ID.Namespace] = true
	it.First = []ordering.ID{pool}
	return r.hold(ctx, it, live, hold.Options{ControlPlane: it.ID.Namespace})
}

// ReturnStatus gives a NodePool that was just created its status.
func (r *Run) ReturnStatus(ctx context.Context, id ordering.ID) error {
	_, err := r.pools.Get(id, func() (struct{}, error) {
		pool, err := r.client.Find(ctx, id)
		if pool != nil {
			err = hold.ReturnPoolStatus(ctx, r.client, pool)
		}
		return struct{}{}, err
	})
	return err
}

// ignitionReached counts by its presence alone, as it does for HyperShift.
var ignitionReached = pause.Annotation(hypershift.IgnitionReachedAnnotation)

// IgnitedOp marks a token Secret as having served a node. Only the NodePool's
// status knew that: after an in-place upgrade the current token has never served one.
type IgnitedOp struct{ ControlPlane, Token string }

// Poll implements Operation.
func (op IgnitedOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	id := ordering.NewID(hypershift.Secrets, op.ControlPlane, op.Token)
	return operation.Finished("Done"), r.client.FindAndEdit(ctx, id, func(token *unstructured.Unstructured) {
		ignitionReached.Set(token, cmp.Or(ignitionReached.Get(token), new("True")))
	})
}
