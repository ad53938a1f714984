package hypershift

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// String returns the string at path, or "" if there is none.
func String(obj *unstructured.Unstructured, path ...string) string {
	s, _, _ := unstructured.NestedString(obj.Object, path...)
	return s
}

// Int returns the integer at path, or 0 if there is none.
func Int(obj *unstructured.Unstructured, path ...string) int64 {
	n, _, _ := unstructured.NestedNumberAsFloat64(obj.Object, path...)
	return int64(n)
}

// Objects returns the objects in the list at path, without copying them.
func Objects(obj *unstructured.Unstructured, path ...string) []*unstructured.Unstructured {
	field, _, _ := unstructured.NestedFieldNoCopy(obj.Object, path...)
	list, _ := field.([]any)
	var out []*unstructured.Unstructured
	for _, element := range list {
		if m, ok := element.(map[string]any); ok {
			out = append(out, &unstructured.Unstructured{Object: m})
		}
	}
	return out
}

// Condition is one entry of status.conditions.
type Condition struct {
	Status, Reason, Message, LastTransitionTime string
}

// True reports whether the condition holds.
func (c Condition) True() bool { return c.Status == "True" }

// ConditionOf returns the condition of the given type, or the zero Condition.
func ConditionOf(obj *unstructured.Unstructured, conditionType string) Condition {
	for _, c := range Objects(obj, "status", "conditions") {
		if String(c, "type") == conditionType {
			return Condition{String(c, "status"), String(c, "reason"), String(c, "message"),
				String(c, "lastTransitionTime")}
		}
	}
	return Condition{}
}

// ParseName reads "<namespace>/<name>". It refuses what could not name an
// object, because Velero joins such names into a file path.
func ParseName(s string) (types.NamespacedName, bool) {
	namespace, name, _ := strings.Cut(s, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return types.NamespacedName{}, false
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, true
}

// PausedUntil returns spec.pausedUntil of a HostedCluster, HostedControlPlane or NodePool.
func PausedUntil(obj *unstructured.Unstructured) string { return String(obj, "spec", "pausedUntil") }
