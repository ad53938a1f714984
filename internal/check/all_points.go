package check

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// Reach says how far back a Survey reads.
type Reach int

// The reaches. With none, it reads only what could change a cluster's answer.
const (
	// EachSchedule also reads the last backup that each Schedule has ended.
	EachSchedule Reach = iota + 1
	// EveryBackup reads all that a cluster has.
	EveryBackup
)

// wantedAmong returns the backups that the Reach asks for, given all, newest first.
func (r Reach) wantedAmong(all []velerov1.Backup) map[*velerov1.Backup]bool {
	wanted, seen := map[*velerov1.Backup]bool{}, map[types.NamespacedName]bool{}
	for i := range all {
		b := &all[i]
		maker := types.NamespacedName{Namespace: b.Namespace, Name: b.Labels[velerov1.ScheduleNameLabel]}
		last := maker.Name != "" && !seen[maker] && phase.HasEnded(b.Status.Phase)
		seen[maker], wanted[b] = seen[maker] || last, r == EveryBackup || r == EachSchedule && last
	}
	return wanted
}

// Point is what one backup has of one cluster.
type Point struct {
	Taken
	Summary
	// Errors are none if a restore would take it. Foreign says that it is of another cluster, or another copy.
	Errors  report.Findings
	Foreign bool
	// Volumes are the copies of etcd's volumes.
	Volumes []catalog.Volume
}

// Summary describes a cluster in a backup.
type Summary struct {
	Method hypershift.Method
	// EtcdBytes is the size of a snapshot, or 0.
	EtcdBytes    int64
	Pools, Nodes int
}

// Points returns, newest first, a cluster's backups that the last Run read, and those that Velero would not restore.
func (s *Survey) Points(name types.NamespacedName) (points []Point) {
	r := s.rankings[name]
	if r == nil {
		return nil
	}
	for _, c := range r.seen {
		p := Point{Taken: c.Taken, Summary: c.summary, Errors: c.result.Findings.Errors(), Volumes: c.volumes}
		if p.Foreign = r.ofAnother(c) || r.ofAnotherCopy(c); p.Foreign {
			code, message, remedy := r.whyNot(c)
			p.Errors = report.Findings{{Code: code, Severity: report.Error, Message: message, Remedy: remedy}}
		}
		points = append(points, p)
	}
	if s.Reach != EveryBackup {
		return points
	}
	for _, b := range s.unusable {
		if scope.Covers(b.source.Backup.Spec, standIn(name, r.live), scope.Existing{}) {
			points = append(points, Point{Taken: Taken{Backup: b.source.Backup}, Errors: b.findings.Errors()})
		}
	}
	for _, u := range s.unread {
		if s.mayBeFor(u.reading, name) {
			failure := report.Finding{Code: report.BackupUnreadable, Severity: report.Error, Message: u.why.Error()}
			points = append(points, Point{Taken: Taken{Backup: u.backup.source.Backup}, Errors: report.Findings{failure}})
		}
	}
	slices.SortStableFunc(points, func(a, b Point) int { return catalog.Started(b.Backup).Compare(catalog.Started(a.Backup)) })
	return points
}

// standIn returns the cluster, or if that is nil, one that has only its name.
func standIn(name types.NamespacedName, cluster *unstructured.Unstructured) hypershift.Cluster {
	if cluster == nil {
		cluster = &unstructured.Unstructured{}
		cluster.SetNamespace(name.Namespace)
		cluster.SetName(name.Name)
	}
	return hypershift.Cluster{Unstructured: cluster}
}

// Works reports whether the last backup that a Schedule ended is a restorable one of a cluster.
// The last Run must have had the Reach EachSchedule, or more.
func (s *Survey) Works(of *velerov1.Schedule, name types.NamespacedName) bool {
	last := slices.IndexFunc(s.listed, func(b velerov1.Backup) bool { return schedule.Made(of, &b) && phase.HasEnded(b.Status.Phase) })
	return last >= 0 && slices.ContainsFunc(s.Points(name), func(p Point) bool { return p.Backup == &s.listed[last] && len(p.Errors) == 0 })
}

// Oldest returns when the oldest Completed backup of each cluster of the last Run was taken. It reads no
// tarball. Where a Backup's filters name no cluster, it goes by Velero's list of its objects.
func (s *Survey) Oldest(ctx context.Context) map[types.NamespacedName]time.Time {
	oldest := map[types.NamespacedName]time.Time{}
	var shared []*velerov1.Backup
	for i := range slices.Backward(s.listed) {
		b := &s.listed[i]
		if b.Status.Phase != velerov1.BackupPhaseCompleted {
			continue
		}
		named := scope.OfBackup(b).SpelledClusters()
		if len(named) == 0 {
			shared = append(shared, b)
		}
		for _, name := range named {
			oldest[name] = cmp.Or(oldest[name], catalog.Started(b))
		}
	}
	var lists kube.Memo[*velerov1.Backup, []catalog.ListedCluster]
	for name, r := range s.rankings {
		if r.best == nil {
			continue
		}
		until, cluster := cmp.Or(oldest[name], catalog.Started(r.best.Backup)), hypershift.Cluster{Unstructured: r.best.Cluster}
		earlier := slices.DeleteFunc(slices.Clone(shared), func(b *velerov1.Backup) bool {
			return !catalog.Started(b).Before(until) || !scope.Covers(b.Spec, cluster, scope.Existing{})
		})
		// A cluster is in such backups from some time on. One that cannot be read counts as lacking it.
		first := sort.Search(len(earlier), func(i int) bool {
			listed, _ := lists.Get(earlier[i], func() ([]catalog.ListedCluster, error) { return s.Velero.Source(earlier[i]).HostedClusters(ctx) })
			return slices.Contains(listed, catalog.ListedCluster{NamespacedName: name, Wanted: true})
		})
		if oldest[name] = until; first < len(earlier) {
			oldest[name] = catalog.Started(earlier[first])
		}
	}
	return oldest
}
