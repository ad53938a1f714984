package recovery

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// checkVelero refuses a Restore that Velero could not carry out. It asks once for each storage location.
func (p *planner) checkVelero(ctx context.Context, c *Cluster, backup *velerov1.Backup) {
	findings, _ := p.veleros.Get(backup.Namespace+"/"+backup.Spec.StorageLocation, func() (report.Findings, error) {
		return p.Site.checkVelero(ctx, backup, ""), nil
	})
	c.Findings = append(c.Findings, findings...)
}

// checkVelero asks for its plugins, and whether it can keep track of a Restore. where ends a message.
func (s Site) checkVelero(ctx context.Context, backup *velerov1.Backup, where string) report.Findings {
	findings := check.Plugins(ctx, s.Velero, backup.Namespace, where)
	if err := s.Velero.Source(backup).WhyReadOnly(ctx); err != nil {
		findings.Add(report.BucketReadOnly, "storage location "+backup.Namespace+"/"+backup.Spec.StorageLocation,
			"may only be read. "+err.Error(), catalog.ReadOnlyRemedy)
	}
	return findings
}
