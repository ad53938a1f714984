package model

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// paused reads spec.pausedUntil, and arranges a round for when it ends.
func (o *Operator) paused(object *unstructured.Unstructured) bool {
	value := text(object, "spec", "pausedUntil")
	end, err := time.Parse(time.RFC3339, value)
	if err != nil || time.Now().After(end) {
		return value == "true"
	}
	if o.due.IsZero() || end.Before(o.due) {
		o.due = end
	}
	return true
}

func (o *Operator) create(ctx context.Context, object *unstructured.Unstructured) error {
	object.SetUID("")
	return o.record("controller created", object, o.client.Create(ctx, object))
}

// annotate sets annotations, and removes those whose value is empty. It writes
// only if that is a change.
func (o *Operator) annotate(ctx context.Context, object *unstructured.Unstructured, changes map[string]string) error {
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	for key, value := range changes {
		if annotations[key] = value; value == "" {
			delete(annotations, key)
		}
	}
	if maps.Equal(annotations, object.GetAnnotations()) {
		return nil
	}
	object.SetAnnotations(annotations)
	return o.client.Update(ctx, object)
}

// setStatus sets fields and conditions. It writes only if that is a change.
func (o *Operator) setStatus(ctx context.Context, object *unstructured.Unstructured, fields map[string]any, conditions ...map[string]any) error {
	all, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, condition := range conditions {
		i := slices.IndexFunc(all, func(c any) bool { return c.(map[string]any)["type"] == condition["type"] })
		if i < 0 {
			all = append(all, condition)
		} else if all[i].(map[string]any)["status"] != condition["status"] {
			all[i] = condition
		}
	}
	old, _ := object.Object["status"].(map[string]any)
	status := map[string]any{}
	maps.Copy(status, old)
	maps.Copy(status, fields)
	status["conditions"] = all
	if reflect.DeepEqual(status, old) {
		return nil
	}
	object.Object["status"] = status
	return o.client.Status().Update(ctx, object)
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

func number(object *unstructured.Unstructured, path ...string) int64 {
	value, _, _ := unstructured.NestedInt64(object.Object, path...)
	return value
}
