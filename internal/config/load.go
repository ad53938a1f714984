package config

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

const (
	// UpstreamName is the ConfigMap that upstream's plugin reads.
	UpstreamName = "hypershift-oadp-plugin-config"
	// PluginName is the name of our actions, and so, by Velero's convention, the
	// label that marks a ConfigMap as ours.
	PluginName  = hypershift.Prefix + "hypershift"
	veleroLabel = "velero.io/plugin-config"
)

// Load reads the settings in Velero's namespace: upstream's ConfigMap, and over
// it the labelled one. The error is only ever the API server's.
func Load(ctx context.Context, c client.Reader, namespace string) (Config, error) {
	config := Default()
	source := func(m *corev1.ConfigMap) string { return "ConfigMap " + m.Namespace + "/" + m.Name }

	var upstream corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: UpstreamName}, &upstream); client.IgnoreNotFound(err) != nil {
		return config, fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, UpstreamName, err)
	}
	config.Apply(source(&upstream), upstream.Data)

	var labelled corev1.ConfigMapList
	if err := c.List(ctx, &labelled, client.InNamespace(namespace), client.HasLabels{veleroLabel, PluginName}); err != nil {
		return config, fmt.Errorf("listing the plugin's ConfigMaps in %s: %w", namespace, err)
	}
	switch maps := labelled.Items; {
	case len(maps) > 1:
		config.Errors = append(config.Errors, Error{AtRestore: true, Message: fmt.Sprintf(
			"%s and %s both have the label %s, so neither is used; keep one", source(&maps[0]), source(&maps[1]), PluginName)})
	case len(maps) == 1 && maps[0].Name != UpstreamName:
		config.Apply(source(&maps[0]), maps[0].Data)
	}
	return config, nil
}
