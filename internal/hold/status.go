package hold

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// PoolBefore returns a copy of a NodePool with the status that it had in the
// backup, if it is held, and else with its own.
func PoolBefore(obj *unstructured.Unstructured) hypershift.Pool {
	pool := obj.DeepCopy()
	var status map[string]any
	if h, _ := Of(obj); h != nil && utiljson.Unmarshal(h.Status, &status) == nil && len(status) > 0 {
		pool.Object["status"] = status
	}
	return hypershift.Pool{Unstructured: pool}
}

// ReturnStatus gives a cluster's held NodePools the status that Velero did not:
// before 1.16 it ignores the restore-status annotation, and any version can die
// between creating a pool and writing its status.
func ReturnStatus(ctx context.Context, c *kube.Client, namespace, controlPlane string) error {
	pools, err := c.All(ctx, hypershift.NodePools, namespace, client.MatchingLabels{hypershift.HeldLabel: controlPlane})
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if err := ReturnPoolStatus(ctx, c, pool); err != nil {
			return err
		}
	}
	return nil
}

// ReturnPoolStatus is ReturnStatus for one NodePool.
func ReturnPoolStatus(ctx context.Context, c *kube.Client, pool *unstructured.Unstructured) error {
	h, _ := Of(pool)
	if h == nil || len(h.Status) == 0 || (hypershift.Pool{Unstructured: pool}).Version() != "" {
		return nil
	}
	patch, err := json.Marshal(struct {
		Status json.RawMessage `json:"status"`
	}{h.Status})
	if err == nil {
		err = c.Status().Patch(ctx, pool, client.RawPatch(types.MergePatchType, patch))
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the status of NodePool %s/%s: %w", pool.GetNamespace(), pool.GetName(), err)
	}
	return nil
}
