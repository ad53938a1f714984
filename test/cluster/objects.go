package cluster

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// KeyOf returns an object's Key.
func KeyOf(object *unstructured.Unstructured) string {
	id := ordering.IDOf(object)
	return Key(id.GroupResource.String(), id.Namespace, id.Name)
}

// Apply creates hosted clusters.
func (a *APIServer) Apply(t T, clusters ...*fixture.Cluster) {
	t.Helper()
	for _, c := range clusters {
		Must(t, c.Apply(t.Context(), a.Client))
	}
}

// Live returns the API server's copy of an object, or nil if it has none.
func (a *APIServer) Live(t T, object *unstructured.Unstructured) *unstructured.Unstructured {
	t.Helper()
	live, err := fixture.Live(t.Context(), a.Client, object)
	Must(t, err)
	return live
}

// Patch applies a JSON merge patch to the API server's copy of an object. One
// that starts with the key "status" goes to that subresource.
func (a *APIServer) Patch(t T, object *unstructured.Unstructured, mergePatch string) {
	t.Helper()
	patch := client.RawPatch(types.MergePatchType, []byte(mergePatch))
	if strings.HasPrefix(mergePatch, `{"status"`) {
		Must(t, a.Client.Status().Patch(t.Context(), object.DeepCopy(), patch))
		return
	}
	Must(t, a.Client.Patch(t.Context(), object.DeepCopy(), patch))
}

// Delete deletes objects, but for the kinds that other tests share or that
// would never finish going.
func (a *APIServer) Delete(t T, objects ...*unstructured.Unstructured) {
	t.Helper()
	for _, object := range objects {
		if !slices.Contains([]string{"Namespace", "StorageClass"}, object.GetKind()) {
			Must(t, client.IgnoreNotFound(a.Client.Delete(t.Context(), object.DeepCopy(), client.GracePeriodSeconds(0))))
		}
	}
}
