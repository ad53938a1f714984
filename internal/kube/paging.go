package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// List reads a list in pages, so that no request outgrows its deadline. A
// caller that sets a limit gets that one page.
func (c *Client) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	options := (&client.ListOptions{}).ApplyOptions(opts)
	if options.Limit > 0 {
		return c.Client.List(ctx, list, options)
	}
	if err := meta.SetList(list, nil); err != nil {
		return err
	}
	all, _, err := pager.New(func(ctx context.Context, page metav1.ListOptions) (runtime.Object, error) {
		into := list.DeepCopyObject().(client.ObjectList)
		return into, c.Client.List(ctx, into, options, client.Limit(page.Limit), client.Continue(page.Continue))
	}).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	items, err := meta.ExtractList(all)
	if err != nil {
		return err
	}
	return meta.SetList(list, items)
}
