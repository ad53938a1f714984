package config

import (
	"context"
	"fmt"
	"maps"
	"slices"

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
	var upstream corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: UpstreamName}, &upstream); client.IgnoreNotFound(err) != nil {
		return config, fmt.Errorf("reading ConfigMap %s/%s: %w", namespace, UpstreamName, err)
	}
	config.read(&upstream)

	var list corev1.ConfigMapList
	if err := c.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{veleroLabel, PluginName}); err != nil {
		return config, fmt.Errorf("listing the plugin's ConfigMaps in %s: %w", namespace, err)
	}
	switch labelled := slices.DeleteFunc(list.Items, func(m corev1.ConfigMap) bool { return m.Name == UpstreamName }); {
	case len(labelled) > 1:
		config.Errors = append(config.Errors, Error{AtRestore: true, Message: fmt.Sprintf(
			"%s and %s both have the label %s, so neither is used; keep one", nameOf(&labelled[0]),
			nameOf(&labelled[1]), PluginName)})
	case len(labelled) == 1:
		config.read(&labelled[0])
	}
	return config, nil
}

func (c *Config) read(m *corev1.ConfigMap) {
	c.Apply(nameOf(m), m.Data)
	// kubectl puts a file there that is not UTF-8, as PowerShell's ">" writes them.
	for _, key := range slices.Sorted(maps.Keys(m.BinaryData)) {
		c.Warnings = append(c.Warnings,
			fmt.Sprintf("%s: key %q is ignored, as it is under binaryData; write it as UTF-8 under data",
				nameOf(m), key))
	}
	for _, write := range m.ManagedFields {
		if write.Time != nil && write.Time.After(c.Changed) {
			c.Changed = write.Time.Time
		}
	}
}

func nameOf(m *corev1.ConfigMap) string { return "ConfigMap " + m.Namespace + "/" + m.Name }
