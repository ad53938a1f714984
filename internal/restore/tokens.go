package restore

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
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
		it.Log.Warnf("Secret %s/%s: the annotation %s is %.100q, not <namespace>/<name>, so it is restored as it is and HyperShift may delete it.",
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
	if live != nil && reachedIgnition(live) && !reachedIgnition(it.Unstructured) {
		kube.Annotate(it, hypershift.IgnitionReachedAnnotation, live.GetAnnotations()[hypershift.IgnitionReachedAnnotation])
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

// reachedIgnition tests for presence alone, as HyperShift does.
func reachedIgnition(token *unstructured.Unstructured) bool {
	_, ok := token.GetAnnotations()[hypershift.IgnitionReachedAnnotation]
	return ok
}

// markIgnited sets what only the NodePool's status knew: after an in-place
// upgrade the current token has never served a node.
func (r *Run) markIgnited(ctx context.Context, op IgnitedOp) ([]string, error) {
	token, err := r.client.Find(ctx, ordering.NewID(hypershift.Secrets, op.ControlPlane, op.Token))
	if token == nil {
		return nil, err
	}
	return nil, r.client.Edit(ctx, token, func(token *unstructured.Unstructured) {
		if !reachedIgnition(token) {
			kube.Annotate(token, hypershift.IgnitionReachedAnnotation, "True")
		}
	})
}
