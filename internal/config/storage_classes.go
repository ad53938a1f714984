package config

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// StorageClassMapping reads the ConfigMap by which Velero gives restored volumes
// another StorageClass.
func StorageClassMapping(ctx context.Context, c client.Reader, namespace string) (map[string]string, error) {
	var found corev1.ConfigMapList
	err := c.List(ctx, &found, client.InNamespace(namespace), client.HasLabels{veleroLabel},
		client.MatchingLabels{"velero.io/change-storage-class": "RestoreItemAction"})
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading Velero's storage-class mapping: %w", err)
	case len(found.Items) > 1:
		return nil, fmt.Errorf("ConfigMaps %s and %s both hold Velero's storage-class mapping; keep one",
			found.Items[0].Name, found.Items[1].Name)
	case len(found.Items) == 0:
		return nil, nil
	}
	return found.Items[0].Data, nil
}
