// Package kube talks to the API server: uncached, by resource name, with a
// deadline on every request, and taking an absent CRD for an empty list.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// UserAgent is how the API server's audit log names us.
const UserAgent = "velero-plugin-for-hypershift"

// Client is a controller-runtime client, which knows the core and Velero
// types, with methods for everything else. It cannot watch.
type Client struct {
	client.Client
	Discovery Discoverer
	// Config is for streams, such as a port-forward. It has no deadline or retry.
	Config *rest.Config

	raw rest.Interface
}

// Scheme returns the typed kinds that a Client knows.
func Scheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, authenticationv1.AddToScheme, coordinationv1.AddToScheme,
		velerov1.AddToScheme, velerov2alpha1.AddToScheme)
	utilruntime.Must(kinds.AddToScheme(scheme))
	return scheme
}

// New returns a Client. It makes no request yet. The config's Timeout, if set,
// replaces the default deadline.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = UserAgent
	config.QPS = -1 // our requests are few and serial; the server's fairness rules pace them
	config.WarningHandler = rest.NoWarnings{}
	streams := rest.CopyConfig(config)
	streams.Timeout = 0
	deadline := cmp.Or(config.Timeout, defaultDeadline)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return guardedTransport{withRetries(next, deadline, firstPause)}
	})
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	c, err := client.New(config, client.Options{Scheme: Scheme(), HTTPClient: httpClient})
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	d, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	return &Client{Client: c, Discovery: d, Config: streams, raw: d.RESTClient()}, nil
}

// Kind returns the preferred version of a resource, and false if the server
// does not have it.
func (c *Client) Kind(resource schema.GroupResource) (schema.GroupVersionKind, bool, error) {
	kinds, err := c.RESTMapper().KindsFor(resource.WithVersion(""))
	if meta.IsNoMatchError(err) {
		return schema.GroupVersionKind{}, false, nil
	}
	if err != nil {
		return schema.GroupVersionKind{}, false, fmt.Errorf("looking up %s: %w", resource, err)
	}
	// The mapper takes the core group's empty name for "any group".
	for _, kind := range kinds {
		if kind.Group == resource.Group {
			return kind, true, nil
		}
	}
	return schema.GroupVersionKind{}, false, nil
}

// Find returns an object, or nil if it or its CRD does not exist.
func (c *Client) Find(ctx context.Context, id ordering.ID) (*unstructured.Unstructured, error) {
	kind, ok, err := c.Kind(id.GroupResource)
	if !ok {
		return nil, err
	}
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	err = c.Get(ctx, client.ObjectKey{Namespace: id.Namespace, Name: id.Name}, obj)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", id, err)
	}
	return obj, nil
}

// All lists a resource in a namespace, or in all of them if that is "".
func (c *Client) All(
	ctx context.Context, resource schema.GroupResource, namespace string, opts ...client.ListOption,
) ([]*unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	if _, err := c.list(ctx, list, resource, namespace, opts); err != nil {
		return nil, err
	}
	out := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		out[i] = &list.Items[i]
	}
	return out, nil
}

// AllMetadata is All for objects cut down to their kind and metadata, which
// spares the memory and keeps Secrets' data on the server.
func (c *Client) AllMetadata(
	ctx context.Context, resource schema.GroupResource, namespace string, opts ...client.ListOption,
) ([]*unstructured.Unstructured, error) {
	list := &metav1.PartialObjectMetadataList{}
	kind, err := c.list(ctx, list, resource, namespace, opts)
	if err != nil {
		return nil, err
	}
	out := make([]*unstructured.Unstructured, len(list.Items))
	for i := range list.Items {
		list.Items[i].ManagedFields = nil
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&list.Items[i])
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", resource, err)
		}
		out[i] = &unstructured.Unstructured{Object: fields}
		out[i].SetGroupVersionKind(kind)
	}
	return out, nil
}

func (c *Client) list(
	ctx context.Context, into client.ObjectList, resource schema.GroupResource, namespace string, opts []client.ListOption,
) (schema.GroupVersionKind, error) {
	kind, ok, err := c.Kind(resource)
	if !ok {
		return kind, err
	}
	into.GetObjectKind().SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	err = c.List(ctx, into, append([]client.ListOption{client.InNamespace(namespace)}, opts...)...)
	if client.IgnoreNotFound(err) != nil {
		return kind, fmt.Errorf("listing %s: %w", resource, err)
	}
	return kind, nil
}

// Edit patches a live object with what change does to it, and loses no
// concurrent write: on a conflict, change runs again on the newer object. obj
// is the copy to start from. An object that is gone is no error.
func (c *Client) Edit(ctx context.Context, obj *unstructured.Unstructured, change func(*unstructured.Unstructured)) error {
	return c.TryEdit(ctx, obj, func(obj *unstructured.Unstructured) error {
		change(obj)
		return nil
	})
}

// FindAndEdit is Edit for an object that is yet to be read.
func (c *Client) FindAndEdit(ctx context.Context, id ordering.ID, change func(*unstructured.Unstructured)) error {
	obj, err := c.Find(ctx, id)
	if obj == nil {
		return err
	}
	return c.Edit(ctx, obj, change)
}

// TryEdit is Edit for a change that can fail. Nothing is written then.
func (c *Client) TryEdit(
	ctx context.Context, obj *unstructured.Unstructured, change func(*unstructured.Unstructured) error,
) error {
	id, stale := ordering.IDOf(obj), false
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if stale {
			if err := c.Get(ctx, client.ObjectKeyFromObject(obj), obj); err != nil {
				return err
			}
		}
		stale = true
		before := obj.DeepCopy()
		if err := change(obj); err != nil || equality.Semantic.DeepEqual(before.Object, obj.Object) {
			return err
		}
		return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("updating %s: %w", id, err)
	}
	return nil
}

// Remove deletes an object. One that is gone already is no error.
func (c *Client) Remove(ctx context.Context, id ordering.ID) error {
	kind, ok, err := c.Kind(id.GroupResource)
	if !ok {
		return err
	}
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(id.Namespace)
	obj.SetName(id.Name)
	if err := c.Delete(ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", id, err)
	}
	return nil
}

// Discard deletes an object with no finalizer but these, so that no other controller acts on its end.
// If one puts its finalizer back meanwhile, it starts over.
func (c *Client) Discard(ctx context.Context, obj *unstructured.Unstructured, keep ...string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := c.Get(ctx, client.ObjectKeyFromObject(obj), obj); apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading %s: %w", Describe(obj), err)
		}
		err := c.Edit(ctx, obj, func(obj *unstructured.Unstructured) {
			if all := obj.GetFinalizers(); len(all) > 0 {
				obj.SetFinalizers(slices.DeleteFunc(all, func(name string) bool { return !slices.Contains(keep, name) }))
			}
		})
		if err != nil || obj.GetDeletionTimestamp() != nil {
			return err
		}
		return c.RemoveUnchanged(ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground))
	})
}
