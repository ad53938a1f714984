package recovery

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// checkWritable refuses a Restore that Velero could not keep track of. It tries each location once.
func (p *planner) checkWritable(ctx context.Context, c *Cluster, backup *velerov1.Backup) {
	location := "storage location " + backup.Namespace + "/" + backup.Spec.StorageLocation
	findings, _ := p.writable.Get(location, func() (report.Findings, error) { return p.Site.checkWritable(ctx, backup), nil })
	c.Findings = append(c.Findings, findings...)
}

func (s Site) checkWritable(ctx context.Context, backup *velerov1.Backup) (findings report.Findings) {
	if err := s.Velero.Source(backup).WhyReadOnly(ctx); err != nil {
		findings.Add(report.BucketReadOnly, "storage location "+backup.Namespace+"/"+backup.Spec.StorageLocation, "may only be read. "+err.Error(), catalog.ReadOnlyRemedy)
	}
	return findings
}
