package hold

import (
	"context"
	"encoding/json"
	"fmt"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Before returns an object as the backup had it: with the status that its hold
// keeps, and without the hold. One that is not held is returned itself.
func Before(obj *unstructured.Unstructured) *unstructured.Unstructured {
	if !IsHeld(obj) {
		return obj
	}
	before := obj.DeepCopy()
	var status map[string]any
	if h, _ := Of(obj); h != nil && utiljson.Unmarshal(h.Status, &status) == nil && len(status) > 0 {
		before.Object["status"] = status
	}
	Undo(before)
	return before
}

// StatusOf returns what a hold keeps of an archived object's status, which
// Velero drops: as much of a NodePool's as fits, and of any other's what tells
// whether the cluster is whole.
func StatusOf(archived *unstructured.Unstructured) json.RawMessage {
	archived = Before(archived)
	status, _, _ := unstructured.NestedMap(archived.Object, "status")
	switch ordering.IDOf(archived).GroupResource {
	case hypershift.NodePools:
		return fitPoolStatus(status, roomForStatus(archived))
	case hypershift.MachineSets, hypershift.MachineDeployments:
		return fmt.Appendf(nil, `{"replicas":%d}`, hypershift.MachinesHad(archived))
	case hypershift.AgentMachines:
		return encode(only(status, "agentRef"))
	case hypershift.HostedClusters:
		status = only(status, "kubeconfig", "customKubeconfig", "kubeadminPassword", "secretEncryption")
		unstructured.RemoveNestedField(status, "secretEncryption", "history")
		// Without this, the live status would stand in for one that had nothing to keep.
		history := `[]`
		if (hypershift.Cluster{Unstructured: archived}).Started() {
			history = `[{"state":"Completed"}]`
		}
		status["version"] = json.RawMessage(`{"history":` + history + `}`)
		return encode(status)
	}
	return nil
}

func only(fields map[string]any, keys ...string) map[string]any {
	kept := map[string]any{}
	for _, key := range keys {
		if value, ok := fields[key]; ok {
			kept[key] = value
		}
	}
	return kept
}

func encode(status map[string]any) json.RawMessage {
	if len(status) == 0 {
		return nil
	}
	text, _ := json.Marshal(status) // it came from JSON
	return text
}

// roomForStatus returns how large a status may be. It leaves space for the rest of
// the hold, and for the annotations that Velero and HyperShift add.
func roomForStatus(obj *unstructured.Unstructured) int {
	room := apivalidation.TotalAnnotationSizeLimitB - 8<<10
	for key, value := range obj.GetAnnotations() {
		room -= len(key) + len(value)
	}
	return room
}

// fitPoolStatus drops what controllers write again, until the rest fits. The
// last fields left are those that a pool's config hash and boot image depend on.
func fitPoolStatus(status map[string]any, room int) json.RawMessage {
	conditions := hypershift.Objects(&unstructured.Unstructured{Object: status}, "conditions")
	for _, longest := range []int{1024, 0} {
		for _, condition := range conditions {
			if message := hypershift.String(condition, "message"); len(message) > longest {
				condition.Object["message"] = fmt.Sprintf("%.*s", longest, message)
			}
		}
		if text := encode(status); len(text) <= room {
			return text
		}
	}
	status = only(status, "version", "replicas", "osImageStream", "platform")
	for _, condition := range conditions {
		if kind := hypershift.String(condition, "type"); kind == "ReachedIgnitionEndpoint" {
			status["conditions"] = []map[string]any{condition.Object}
		}
	}
	return encode(status)
}

// ReturnPoolStatus gives a held NodePool the status that Velero did not: before
// 1.16 it ignores the restore-status annotation, and any version can die between
// creating a pool and writing its status.
func ReturnPoolStatus(ctx context.Context, c *kube.Client, pool *unstructured.Unstructured) error {
	stale := false
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if stale {
			if err := c.Get(ctx, client.ObjectKeyFromObject(pool), pool); err != nil {
				return err
			}
		}
		stale = true
		h, _ := Of(pool)
		if h == nil || len(h.Status) == 0 || (hypershift.Pool{Unstructured: pool}).Version() != "" {
			return nil
		}
		// The version keeps this off a status that HyperShift has written since the pool was read.
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":%s}`, pool.GetResourceVersion(), h.Status)
		return c.Status().Patch(ctx, pool, client.RawPatch(types.MergePatchType, patch))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the status of NodePool %s/%s: %w", pool.GetNamespace(), pool.GetName(), err)
	}
	return nil
}
