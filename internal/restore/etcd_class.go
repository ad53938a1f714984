package restore

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	mapping, err := new(etcdState).classes.Get(func() (map[string]string, error) { return r.readClassMapping(ctx) })
	mapped, ok := mapping[class]
	if !ok {
		return class, err
	}
	found, err := r.client.Find(ctx, ordering.NewID(schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}, "", mapped))
	if err == nil && found == nil {
		err = fmt.Errorf("Velero's storage-class mapping gives etcd's volumes the StorageClass %q in place of %q, and that does not exist; create it or correct the mapping, and restore again", mapped, class)
	}
	return mapped, err
}

func (r *Run) readClassMapping(ctx context.Context) (map[string]string, error) {
	var found corev1.ConfigMapList
	err := r.client.List(ctx, &found, client.InNamespace(r.restore.Namespace),
		client.HasLabels{"velero.io/plugin-config"}, client.MatchingLabels{"velero.io/change-storage-class": "RestoreItemAction"})
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading Velero's storage-class mapping: %w", err)
	case len(found.Items) > 1:
		return nil, fmt.Errorf("ConfigMaps %s and %s both hold Velero's storage-class mapping; keep one", found.Items[0].Name, found.Items[1].Name)
	case len(found.Items) == 0:
		return nil, nil
	}
	return found.Items[0].Data, nil
}
