package recovery

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// checkPlugin asks each Velero once.
func (p *planner) checkPlugin(ctx context.Context, c *Cluster) {
	findings, _ := p.plugins.Get(c.restore.Namespace, func() (report.Findings, error) { // which returns no error
		return check.Plugins(ctx, p.Velero, c.restore.Namespace, ""), nil
	})
	c.Findings = append(c.Findings, findings...)
}
