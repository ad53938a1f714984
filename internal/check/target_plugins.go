package check

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

const (
	// upstreamPrefix begins the name of each action of openshift/hypershift-oadp-plugin.
	upstreamPrefix = "hypershift-oadp-plugin/"
	pluginsTimeout = time.Minute
)

// Plugins sees that a Velero server has this plugin, and not upstream's. On a management cluster that
// was set up in a hurry ours is easily forgotten, and Velero alone would complete a restore that costs
// the nodes. which names the side, for a move.
func Plugins(ctx context.Context, velero *catalog.Velero, namespace, which string) (findings report.Findings) {
	if namespace == "" {
		findings.Add(report.TargetNotChecked, "Velero", "was not asked for its plugins, as its namespace is not known",
			"give --velero-namespace")
		return findings
	}
	server := "Velero in " + namespace + which
	plugins, err := velero.Plugins(ctx, namespace)
	has := func(prefix string) bool {
		return slices.ContainsFunc(plugins, func(p velerov1.PluginInfo) bool { return strings.HasPrefix(p.Name, prefix) })
	}
	switch {
	case errors.Is(err, catalog.ErrNoAnswer):
		findings.Add(report.PluginMissing, server, "did not answer within "+velero.StallTimeout.String(),
			"see that it runs")
	case err != nil:
		findings.Add(report.TargetNotChecked, server, "could not be asked for its plugins: "+err.Error(),
			"see that `velero plugin get` lists "+hypershift.Prefix+", and not "+upstreamPrefix)
	case !has(hypershift.Prefix):
		findings.Add(report.PluginMissing, server,
			"does not have this plugin, and without it a restore loses the nodes' tokens",
			"add its image with `velero plugin add`, or to customPlugins in OADP's DataProtectionApplication")
	}
	if has(upstreamPrefix) {
		findings.Add(report.PluginConflict, server,
			"has hypershift-oadp-plugin, which edits the same objects as this plugin",
			"take it out of defaultPlugins (where it is `hypershift`) or customPlugins in OADP's DataProtectionApplication, "+
				"or use `velero plugin remove`")
	}
	return findings
}
