package restore

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// mapEtcdClass applies Velero's storage-class mapping to a new HostedCluster.
// Velero maps only claims and StatefulSets, and HyperShift makes those from here.
func (r *Run) mapEtcdClass(ctx context.Context, it *Item) error {
	class := hypershift.String(it.Unstructured, hypershift.EtcdClassPath...)
	mapped, err := r.mapClass(ctx, class)
	if err != nil || mapped == class {
		return err
	}
	return unstructured.SetNestedField(it.Object, mapped, hypershift.EtcdClassPath...)
}

func (r *Run) mapClass(ctx context.Context, class string) (string, error) {
	if class == "" {
		return "", nil
	}
	mapping, err := r.classes.Get(func() (map[string]string, error) {
		return config.StorageClassMapping(ctx, r.client, r.restore.Namespace)
	})
	mapped, ok := mapping[class]
	if !ok {
		return class, err
	}
	found, err := r.client.Find(ctx, ordering.NewID(hypershift.StorageClasses, "", mapped))
	if err == nil && found == nil {
		err = fmt.Errorf("Velero's storage-class mapping gives etcd's volumes the StorageClass %q in place of %q, "+
			"and that does not exist; create it or correct the mapping, and restore again", mapped, class)
	}
	return mapped, err
}
