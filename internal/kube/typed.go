package kube

import (
	"context"
	"fmt"
	"path"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// typed is a pointer to one of the Scheme's kinds.
type typed[T any] interface {
	*T
	client.Object
}

// Describe names an object in a message, as in "Secret clusters/pull-secret".
func Describe(obj client.Object) string {
	kind := obj.GetObjectKind().GroupVersionKind().Kind
	if kind == "" {
		kind = reflect.TypeOf(obj).Elem().Name()
	}
	return kind + " " + path.Join(obj.GetNamespace(), obj.GetName())
}

// Get returns an object that must exist.
func Get[T any, P typed[T]](ctx context.Context, c client.Reader, namespace, name string) (P, error) {
	obj := P(new(T))
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", reflect.TypeFor[T]().Name(), path.Join(namespace, name), err)
	}
	return obj, nil
}

// Find is Get, but returns nil for an object that has no name, or does not exist.
func Find[T any, P typed[T]](ctx context.Context, c client.Reader, namespace, name string) (P, error) {
	if name == "" {
		return nil, nil
	}
	obj, err := Get[T, P](ctx, c, namespace, name)
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil, nil
	}
	return obj, err
}

// Save creates an object, or updates one that was read. It fails if another has written since.
func (c *Client) Save(ctx context.Context, obj client.Object) (err error) {
	if obj.GetResourceVersion() == "" {
		err = c.Create(ctx, obj)
	} else {
		err = c.Update(ctx, obj)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", Describe(obj), err)
	}
	return nil
}

// RemoveUnchanged deletes an object, or returns a conflict if it has changed since it was read.
// One that is gone already is no error.
func (c *Client) RemoveUnchanged(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	options = append(options, client.Preconditions{ResourceVersion: new(obj.GetResourceVersion())})
	if err := c.Delete(ctx, obj, options...); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s: %w", Describe(obj), err)
	}
	return nil
}
