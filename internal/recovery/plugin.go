package recovery

import (
	"context"
	"errors"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// checkPlugin sees that a Velero server has this plugin.
// On a management cluster that was set up in a hurry ours is easily forgotten,
// and Velero alone would complete a restore that costs the nodes. which names
// the side, for a move.
func (s Site) checkPlugin(ctx context.Context, namespace, which string) (findings report.Findings) {
	server := "Velero in " + namespace + which
	plugins, err := s.Velero.Plugins(ctx, namespace)
	ours := func(plugin velerov1.PluginInfo) bool { return strings.HasPrefix(plugin.Name, hypershift.Prefix) }
	switch {
	case errors.Is(err, catalog.ErrNoAnswer):
		findings.Add(report.PluginMissing, server, "did not answer within "+s.Velero.StallTimeout.String(), "see that it runs")
	case err != nil:
		findings.Add(report.TargetNotChecked, server, "may lack this plugin; it could not be asked: "+err.Error(), "look for "+hypershift.Prefix+" in `velero plugin get`")
	case !slices.ContainsFunc(plugins, ours):
		findings.Add(report.PluginMissing, server, "does not have this plugin, and without it a restore loses the nodes' tokens",
			"add its image with `velero plugin add`, or to customPlugins in OADP's DataProtectionApplication")
	}
	return findings
}

// checkPlugin asks each Velero once.
func (p *planner) checkPlugin(ctx context.Context, c *Cluster) {
	findings, _ := p.plugins.Get(c.restore.Namespace, func() (report.Findings, error) { // which returns no error
		return p.Site.checkPlugin(ctx, c.restore.Namespace, ""), nil
	})
	c.Findings = append(c.Findings, findings...)
}
