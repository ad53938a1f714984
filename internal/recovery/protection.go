package recovery

import (
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// protection is what a fleet's followers read once, to tell which clusters no Schedule backs up.
type protection struct {
	schedules *schedule.All
	// ours are the backups that protect's Schedules took, newest first.
	ours []velerov1.Backup
}

func (s Site) readProtection(ctx context.Context) (p protection, err error) {
	live, err := s.Client.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return p, err
	}
	if p.schedules, err = schedule.Read(ctx, s.Client, s.Velero.Namespace, live, time.Now()); err != nil {
		return p, err
	}
	all, err := s.Velero.List(ctx)
	p.ours = slices.DeleteFunc(all, func(b velerov1.Backup) bool { return b.Labels[hypershift.ProtectLabel] == "" })
	return p, err
}

// checkProtection says so if nothing here backs up a cluster that has come back.
func (f *follower) checkProtection(ctx context.Context) {
	ctx, cancel := reportingContext(ctx)
	defer cancel()
	p, err := f.protection.Get(func() (protection, error) { return f.readProtection(ctx) })
	message, was := "is not protected here: no Schedule backs it up", &velerov1.Backup{}
	if err != nil {
		message = "may not be protected here: " + err.Error()
	} else if len(p.schedules.For(f.live)) > 0 {
		return
	}
	if i := slices.IndexFunc(p.ours, func(b velerov1.Backup) bool { return scope.Covers(b.Spec, f.live, scope.Existing{}) }); i >= 0 {
		was = &p.ours[i]
	}
	f.add(report.NotProtected, message, "run "+protect.Command(f.key().String(), was))
}
