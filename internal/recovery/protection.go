package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// protection is what a fleet's followers read once, to tell which clusters are not backed up here.
type protection struct {
	schedules *schedule.All
	locations []velerov1.BackupStorageLocation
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
	var locations velerov1.BackupStorageLocationList
	if err := s.Client.List(ctx, &locations, client.InNamespace(s.Velero.Namespace)); err != nil {
		return p, fmt.Errorf("listing Velero's storage locations: %w", err)
	}
	all, err := s.Velero.List(ctx)
	p.locations, p.earlier = locations.Items, slices.DeleteFunc(all, func(b velerov1.Backup) bool {
		return b.Annotations[hypershift.EveryAnnotation] == "" ||
			slices.ContainsFunc(p.schedules.Listed, func(s velerov1.Schedule) bool { return schedule.Made(&s, &b) })
	})
	return p, err
}

// before returns how often protect backed up a cluster where it ran before, and how long it kept that,
// or zeros. Several management clusters may share the bucket, so the backup that was restored tells best.
func (p protection) before(cluster hypershift.Cluster, restored string) (every, keep time.Duration) {
	i := slices.IndexFunc(p.earlier, func(b velerov1.Backup) bool { return b.Name == restored })
	if i < 0 {
		i = slices.IndexFunc(p.earlier, func(b velerov1.Backup) bool { return scope.Covers(b.Spec, cluster, scope.Existing{}) })
	}
	if i < 0 {
		return 0, 0
	}
	every, _ = config.ParseDuration(p.earlier[i].Annotations[hypershift.EveryAnnotation]) // a wrong one says nothing
	return every, p.earlier[i].Spec.TTL.Duration
}

// gap says how a cluster is less protected here than by a backup at this interval, or returns "".
func (p protection) gap(cluster hypershift.Cluster, every time.Duration) string {
	gap := "is not protected here: no Schedule backs it up"
	for _, s := range p.schedules.For(cluster) {
		switch useless := p.whyUseless(s.Schedule); {
		case useless != "":
			gap = "is not protected here: Schedule " + s.Name + " " + useless
		case every > 0 && s.Interval > every:
			gap = fmt.Sprintf("was backed up every %s, and here Schedule %s backs it up only every %s",
				report.Length(every), s.Name, report.Length(s.Interval))
		default:
			return ""
		}
	}
	return gap
}

// whyUseless says why no backup of a Schedule can be restorable, or returns "". After a
// disaster, the location that was restored from is often read-only.
func (p protection) whyUseless(s *velerov1.Schedule) string {
	if config.Tidy(s.Annotations[hypershift.MethodAnnotation]) == string(hypershift.NoEtcd) {
		return "takes no etcd data"
	}
	name := s.Spec.Template.StorageLocation
	i := slices.IndexFunc(p.locations, func(l velerov1.BackupStorageLocation) bool {
		return l.Namespace == s.Namespace && (l.Name == name || name == "" && (l.Spec.Default || l.Name == "default"))
	})
	if i < 0 {
		return "has no storage location"
	}
	if findings := protect.CheckLocation(&p.locations[i]); len(findings) > 0 {
		return "stores nothing, as " + findings[0].String()
	}
	return ""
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
	if gap := p.gap(f.live, every); gap != "" {
		f.add(report.NotProtected, gap, "run "+f.command("protect", flags))
	}
}
