// Package pause has the fields that keep controllers away from an object. Holds,
// fences and the wait for nodes all set them, and put back what was there.
package pause

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Field is one field of an object. Values are text, and nil is an absent field.
type Field struct {
	// Name is stored in a fence's marks, so it may not change.
	Name string
	Get  func(*unstructured.Unstructured) *string
	Set  func(*unstructured.Unstructured, *string)
}

// The pauses.
var (
	// Until is HyperShift's: "true", or a time.
	Until = Spec("pausedUntil", func(s string) string { return s })
	// Cluster is that of Cluster API's Cluster, and ClusterAPI that of any of its objects.
	Cluster    = Spec("paused", IsTrue)
	ClusterAPI = Annotation(hypershift.ClusterAPIPausedAnnotation)
)

// Reads reports whether the field has this value.
func (f Field) Reads(obj *unstructured.Unstructured, value *string) bool {
	current := f.Get(obj)
	return current == value || current != nil && value != nil && *current == *value
}

// PutBack gives the field its earlier value if it still has the one that we wrote.
// Someone else's later edit stays.
func (f Field) PutBack(obj *unstructured.Unstructured, written, earlier *string) {
	if f.Reads(obj, written) {
		f.Set(obj, earlier)
	}
}

// IsTrue parses a Field that is a boolean.
func IsTrue(s string) bool { return s == "true" }

// Spec returns a field of spec.
func Spec[T string | bool | int64](name string, parse func(string) T) Field {
	return Field{
		Name: "spec." + name,
		Get: func(obj *unstructured.Unstructured) *string {
			switch value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", name); value := value.(type) {
			case nil:
				return nil
			case string:
				return &value
			case bool:
				return new(strconv.FormatBool(value))
			}
			return new(strconv.FormatInt(hypershift.Int(obj, "spec", name), 10))
		},
		Set: func(obj *unstructured.Unstructured, value *string) {
			if value == nil {
				unstructured.RemoveNestedField(obj.Object, "spec", name)
				return
			}
			_ = unstructured.SetNestedField(obj.Object, parse(*value), "spec", name) // fails only if spec is no object
		},
	}
}

// Annotation returns an annotation as a Field.
func Annotation(key string) Field {
	return Field{
		Name: key,
		Get: func(obj *unstructured.Unstructured) *string {
			if value, ok := obj.GetAnnotations()[key]; ok {
				return &value
			}
			return nil
		},
		Set: func(obj *unstructured.Unstructured, value *string) {
			if value == nil {
				kube.Unannotate(obj, key)
				return
			}
			kube.Annotate(obj, key, *value)
		},
	}
}

// Finalizer returns a finalizer as a Field. Its value is its place in the list.
func Finalizer(name string) Field {
	return Field{
		Name: name,
		Get: func(obj *unstructured.Unstructured) *string {
			if i := slices.Index(obj.GetFinalizers(), name); i >= 0 {
				return new(strconv.Itoa(i))
			}
			return nil
		},
		Set: func(obj *unstructured.Unstructured, place *string) {
			list := obj.GetFinalizers()
			switch i := slices.Index(list, name); {
			case place != nil && i < 0:
				at, _ := strconv.Atoi(*place)
				obj.SetFinalizers(slices.Insert(list, min(max(at, 0), len(list)), name))
			case place == nil && i >= 0 && len(list) == 1:
				obj.SetFinalizers(nil)
			case place == nil && i >= 0:
				obj.SetFinalizers(slices.Delete(list, i, i+1))
			}
		},
	}
}
