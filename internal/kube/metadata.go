package kube

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Annotate sets one annotation on an object in memory.
func Annotate(obj metav1.Object, key, value string) {
	obj.SetAnnotations(with(obj.GetAnnotations(), key, value))
}

// Unannotate removes annotations from an object in memory.
func Unannotate(obj metav1.Object, keys ...string) {
	if rest, changed := without(obj.GetAnnotations(), keys); changed {
		obj.SetAnnotations(rest)
	}
}

// Label sets one label on an object in memory.
func Label(obj metav1.Object, key, value string) { obj.SetLabels(with(obj.GetLabels(), key, value)) }

// Unlabel removes labels from an object in memory.
func Unlabel(obj metav1.Object, keys ...string) {
	if rest, changed := without(obj.GetLabels(), keys); changed {
		obj.SetLabels(rest)
	}
}

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}

// without returns nil for an emptied map, so that the field goes with it.
func without(m map[string]string, keys []string) (map[string]string, bool) {
	before := len(m)
	for _, key := range keys {
		delete(m, key)
	}
	if len(m) == 0 {
		return nil, before > 0
	}
	return m, len(m) < before
}
