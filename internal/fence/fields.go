package fence

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// field is one thing that a fence changes on an object. Values are text, and
// nil is an absent field. The name is stored in marks.
type field struct {
	name   string
	fenced *string
	get    func(*unstructured.Unstructured) *string
	set    func(*unstructured.Unstructured, *string)
}

var (
	// A time would end by itself, and let two control planes run.
	pausedUntil = specField("pausedUntil", "true", func(s string) string { return s })
	paused      = specField("paused", "true", isTrue)
	suspend     = specField("suspend", "true", isTrue)
	replicas    = specField("replicas", "0", func(s string) int64 {
		n, _ := strconv.ParseInt(s, 10, 32)
		return n
	})

	// HyperShift lifts the Cluster's pause when it deletes a cluster, but not
	// this one, so the deletion hangs before it reaches an instance.
	pausedAnnotation = annotationField(hypershift.ClusterAPIPausedAnnotation, text("true"))
	// With this a deletion takes the guest's volumes and load balancers along.
	cloudCleanup = annotationField(hypershift.Group+"/cleanup-cloud-resources", nil)
	// With these it takes the OIDC documents, which the other copy needs.
	awsDocuments = finalizerField("hypershift.io/aws-oidc-discovery")
	gcpDocuments = finalizerField("hypershift.io/gcp-oidc-discovery")

	// Hive and the Assisted Installer run outside the control plane's namespace.
	preserveOnDelete = specField("preserveOnDelete", "true", isTrue)
	skipSpokeCleanup = annotationField("agent.agent-install.openshift.io/skip-spoke-cleanup", text("true"))

	// The finalizers go back in the reverse order of their removal.
	fields = []field{pausedUntil, paused, suspend, replicas, pausedAnnotation, cloudCleanup, gcpDocuments, awsDocuments, preserveOnDelete, skipSpokeCleanup}
)

func text(s string) *string { return &s }

func isTrue(s string) bool { return s == "true" }

func specField[T string | bool | int64](name, fenced string, parse func(string) T) field {
	return field{
		name: "spec." + name, fenced: &fenced,
		get: func(obj *unstructured.Unstructured) *string {
			switch value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, "spec", name); value := value.(type) {
			case nil:
				return nil
			case string:
				return &value
			case bool:
				return text(strconv.FormatBool(value))
			}
			return text(strconv.FormatInt(hypershift.Int(obj, "spec", name), 10))
		},
		set: func(obj *unstructured.Unstructured, value *string) {
			if value == nil {
				unstructured.RemoveNestedField(obj.Object, "spec", name)
				return
			}
			_ = unstructured.SetNestedField(obj.Object, parse(*value), "spec", name) // fails only if spec is no object
		},
	}
}

func annotationField(key string, fenced *string) field {
	return field{
		name: key, fenced: fenced,
		get: func(obj *unstructured.Unstructured) *string {
			if value, ok := obj.GetAnnotations()[key]; ok {
				return &value
			}
			return nil
		},
		set: func(obj *unstructured.Unstructured, value *string) {
			if value == nil {
				kube.Unannotate(obj, key)
				return
			}
			kube.Annotate(obj, key, *value)
		},
	}
}

// finalizerField removes a finalizer. Its value is its place in the list.
func finalizerField(name string) field {
	return field{
		name: name,
		get: func(obj *unstructured.Unstructured) *string {
			if i := slices.Index(obj.GetFinalizers(), name); i >= 0 {
				return text(strconv.Itoa(i))
			}
			return nil
		},
		set: func(obj *unstructured.Unstructured, place *string) {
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
