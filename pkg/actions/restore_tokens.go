package actions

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
func (r *restoreRun) secret(ctx context.Context, it *restoreItem) error {
	claimed, token := hypershift.PoolOfSecret(it)
	if !token {
		return r.shared(ctx, it)
	}
	hold.Undo(it.Unstructured)
	var pool ordering.ID
	for _, edge := range ordering.Edges(it.id, it.Unstructured) {
		pool = edge.To
	}
	if pool.Name == "" && !hypershift.IsKarpenters(it) {
		it.log.Warnf("Secret %s/%s: the annotation %s is %.100q, not <namespace>/<name>, so it is restored as it is and HyperShift may delete it.",
			it.id.Namespace, it.id.Name, hypershift.NodePoolAnnotation, claimed)
	}
	if r.maps(it.id.Namespace) || r.maps(pool.Namespace) {
		return nil
	}
	live, err := r.client.Find(ctx, it.id)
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
	r.archived[it.id.Namespace] = true
	it.first = []ordering.ID{pool}
	return r.hold(ctx, it, live, hold.Terms{ControlPlane: it.id.Namespace})
}

func (r *restoreRun) returnStatus(ctx context.Context, id ordering.ID) error {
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
func (r *restoreRun) markIgnited(ctx context.Context, s step) ([]string, error) {
	token, err := r.client.Find(ctx, ordering.NewID(hypershift.Secrets, s.a, s.b))
	if token == nil {
		return nil, err
	}
	return nil, r.client.Edit(ctx, token, func(token *unstructured.Unstructured) {
		if !reachedIgnition(token) {
			kube.Annotate(token, hypershift.IgnitionReachedAnnotation, "True")
		}
	})
}
