package recovery

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
)

// checkPlugin is for a pool's Restore. A cluster's has this from its preview of the target.
func (p *planner) checkPlugin(ctx context.Context, c *Cluster) {
	c.Findings = append(c.Findings, check.Plugins(ctx, p.Velero, c.restore.Namespace, "")...)
}
