package recovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// protection is what a fleet's followers read once, to tell which clusters are not backed up here.
type protection struct {
	schedules *schedule.All
	// earlier are the backups, newest first, of the Schedules that protect wrote and that are not here.
	earlier []velerov1.Backup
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
	p.earlier = slices.DeleteFunc(all, func(b velerov1.Backup) bool {
		return b.Annotations[hypershift.EveryAnnotation] == "" ||
			slices.ContainsFunc(p.schedules.Listed, func(s velerov1.Schedule) bool { return schedule.Made(&s, &b) })
	})
	return p, cmp.Or(err, p.schedules.LocationsErr)
}

// before returns how often protect backed up a cluster where it ran before, and how long it kept that,
// or zeros. Several management clusters may share the bucket, so the backup that was restored tells best.
func (p protection) before(cluster hypershift.Cluster, restored string) (every, keep time.Duration) {
	i := slices.IndexFunc(p.earlier, func(b velerov1.Backup) bool { return b.Name == restored })
	if i < 0 {
		i = slices.IndexFunc(p.earlier, func(b velerov1.Backup) bool {
			return scope.Covers(b.Spec, cluster, scope.Existing{})
		})
	}
	if i < 0 {
		return 0, 0
	}
	every, _ = config.ParseDuration(p.earlier[i].Annotations[hypershift.EveryAnnotation]) // a wrong one says nothing
	return every, p.earlier[i].Spec.TTL.Duration
}

// veleroKeeps is how long Velero keeps a backup that has no ttl, unless its server is told otherwise.
const veleroKeeps = 30 * 24 * time.Hour

// gap says how a cluster is less protected here than by backups that are so frequent and kept so long, or returns "".
func (p protection) gap(cluster hypershift.Cluster, every, keep time.Duration) string {
	gap := "is not protected here: no Schedule backs it up"
	for _, s := range p.schedules.For(cluster) {
		switch kept := cmp.Or(s.Spec.Template.TTL.Duration, veleroKeeps); {
		case s.Useless != "":
			gap = "is not protected here: Schedule " + s.Name + " " + s.Useless
		case every > 0 && s.Interval > every:
			gap = fmt.Sprintf("was backed up every %s, and here Schedule %s backs it up only every %s",
				report.Length(every), s.Name, report.Length(s.Interval))
		case kept < keep:
			gap = fmt.Sprintf("had its backups kept for %s, and here Schedule %s keeps them only for %s",
				report.Length(keep), s.Name, report.Length(kept))
		default:
			return ""
		}
	}
	return gap
}

// checkProtection warns if a cluster that has come back is not backed up here as it was before.
func (f *follower) checkProtection(ctx context.Context) {
	ctx, cancel := reportingContext(ctx)
	defer cancel()
	p, err := f.protection.Get(func() (protection, error) { return f.readProtection(ctx) })
	if err != nil {
		f.add(report.NotProtected, "may not be protected here: "+err.Error(), "run "+f.command("protect", ""))
		return
	}
	flags := ""
	every, keep := p.before(f.live, f.restore.Spec.BackupName)
	if every > 0 && keep > every {
		flags = "--every " + report.Length(every) + " --keep " + report.Length(keep)
	}
	if gap := p.gap(f.live, every, keep); gap != "" {
		f.add(report.NotProtected, gap, "run "+f.command("protect", flags))
	}
}
