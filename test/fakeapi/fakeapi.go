// Package fakeapi gives unit tests a client of an API server that lives in
// memory. It validates nothing, and no controller runs.
package fakeapi

import (
	"context"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// API is the server. Its helpers fail the test on an error.
type API struct {
	*kube.Client
	// Fault, if set, is the answer to every read.
	Fault error
	// DryRun, if set, answers every creation of an unstructured object that is a dry run.
	DryRun func(*unstructured.Unstructured) error
	// Plugins are those that Velero says it has. They begin as ours.
	Plugins []velerov1.PluginInfo

	t         testing.TB
	resources []*metav1.APIResourceList
}

// New returns a server that has copies of the objects, with their status and
// creation time, and serves their kinds. A test that wants a kind with no object
// of it calls Drop.
func New(t testing.TB, objects ...*unstructured.Unstructured) *API {
	api := &API{t: t, Plugins: []velerov1.PluginInfo{{Name: hypershift.Prefix + "hypershift"}}}
	builder := fake.NewClientBuilder().WithScheme(kube.Scheme())
	mapper, served := meta.NewDefaultRESTMapper(nil), map[schema.GroupVersionKind]bool{}
	for _, obj := range objects {
		builder.WithObjects(obj.DeepCopy())
		kind := obj.GroupVersionKind()
		if served[kind] {
			continue
		}
		served[kind] = true
		plural, scope := kind.GroupVersion().WithResource(ordering.IDOf(obj).Resource), meta.RESTScopeRoot
		if obj.GetNamespace() != "" {
			scope = meta.RESTScopeNamespace
		}
		mapper.AddSpecific(kind, plural, plural, scope)
		api.resources = append(api.resources, &metav1.APIResourceList{GroupVersion: kind.GroupVersion().String(), APIResources: []metav1.APIResource{
			{Name: plural.Resource, Kind: kind.Kind, Namespaced: obj.GetNamespace() != "", Verbs: []string{"create", "delete", "get", "list"}},
		}})
	}
	builder.WithRESTMapper(mapper).WithInterceptorFuncs(interceptor.Funcs{Get: api.get, List: api.list, Create: api.create})
	api.Client = &kube.Client{Client: builder.Build(), Discovery: api}
	return api
}

// ServerPreferredResources implements kube.Discoverer.
func (api *API) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	return api.resources, api.Fault
}

func (api *API) get(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if api.Fault != nil {
		return api.Fault
	}
	return c.Get(ctx, key, obj, opts...)
}

func (api *API) list(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
	if api.Fault != nil {
		return api.Fault
	}
	return List(ctx, c, list, opts...)
}

func (api *API) create(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
	switch obj := obj.(type) {
	case *velerov1.ServerStatusRequest:
		obj.Status.Phase, obj.Status.Plugins = velerov1.ServerStatusRequestPhaseProcessed, api.Plugins
		return nil
	case *unstructured.Unstructured:
		if api.DryRun != nil && len(new(client.CreateOptions).ApplyOptions(opts).DryRun) > 0 {
			return api.DryRun(obj)
		}
	}
	return c.Create(ctx, obj, opts...)
}

// List lists from a fake client, which by itself cannot list the metadata of a
// kind that has no Go type.
func List(ctx context.Context, c client.Reader, list client.ObjectList, opts ...client.ListOption) error {
	partial, ok := list.(*metav1.PartialObjectMetadataList)
	if !ok {
		return c.List(ctx, list, opts...)
	}
	whole := &unstructured.UnstructuredList{}
	whole.SetGroupVersionKind(partial.GroupVersionKind())
	if err := c.List(ctx, whole, opts...); err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(whole.UnstructuredContent(), partial)
}

// Live returns the server's copy of an object, or nil.
func (api *API) Live(obj *unstructured.Unstructured) *unstructured.Unstructured {
	api.t.Helper()
	live, err := api.Find(api.t.Context(), ordering.IDOf(obj))
	api.must(err)
	return live
}

// Change edits the server's copy of an object, status included.
func (api *API) Change(obj *unstructured.Unstructured, change func(*unstructured.Unstructured)) {
	api.t.Helper()
	live := api.Live(obj)
	if live == nil {
		api.t.Fatalf("%s does not exist", ordering.IDOf(obj))
	}
	change(live)
	api.must(api.Update(api.t.Context(), live))
}

// Drop removes objects, whatever finalizers they have.
func (api *API) Drop(objects ...*unstructured.Unstructured) {
	api.t.Helper()
	for _, obj := range objects {
		api.Change(obj, func(live *unstructured.Unstructured) { live.SetFinalizers(nil) })
		api.must(api.Remove(api.t.Context(), ordering.IDOf(obj)))
	}
}

func (api *API) must(err error) {
	api.t.Helper()
	if err != nil {
		api.t.Fatal(err)
	}
}
