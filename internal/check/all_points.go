package check

import (
	"errors"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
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

// lastOfEachSchedule returns, by the Schedule's name, the last backup that each has ended. all are newest first.
func lastOfEachSchedule(all []velerov1.Backup) map[types.NamespacedName]*velerov1.Backup {
	last := map[types.NamespacedName]*velerov1.Backup{}
	for i := range slices.Backward(all) {
		b := &all[i]
		ended := phase.HasEnded(b.Status.Phase) && b.Status.Phase != velerov1.BackupPhaseDeleting
		if maker := makerOf(b); maker.Name != "" && ended {
			last[maker] = b
		}
	}
	return last
}

func makerOf(b *velerov1.Backup) types.NamespacedName {
	return types.NamespacedName{Namespace: b.Namespace, Name: b.Labels[velerov1.ScheduleNameLabel]}
}

// reaches reports whether a backup is to be read although it cannot change an answer.
func (s *Survey) reaches(b *velerov1.Backup) bool {
	return s.Reach == EveryBackup || s.Reach == EachSchedule && s.last[makerOf(b)] == b
}

// Point is what one backup has of one cluster.
type Point struct {
	Taken
	Summary
	// Errors are none if a restore would take it. Foreign says that it is of another cluster, or another copy.
	Errors  report.Findings
	Foreign bool
	// Unsure says that the errors are only about what could not be read this time.
	Unsure bool
	// Warnings are about the cluster as the backup has it.
	Warnings []report.Code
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

// Live returns a HostedCluster as the last Run saw it, or nil.
func (s *Survey) Live(name types.NamespacedName) *unstructured.Unstructured {
	if r := s.rankings[name]; r != nil {
		return r.live
	}
	return nil
}

// Points returns, newest first, a cluster's backups that the last Run read or failed to read,
// and those that Velero would not restore.
func (s *Survey) Points(name types.NamespacedName) (points []Point) {
	r := s.rankings[name]
	if r == nil {
		return nil
	}
	for _, c := range r.seen {
		points = append(points, r.point(c))
	}
	for _, b := range s.unusable {
		if scope.Covers(b.source.Backup.Spec, standIn(name, r.live), scope.Existing{}) {
			points = append(points, Point{Taken: Taken{Backup: b.source.Backup}, Errors: b.findings.Errors()})
		}
	}
	for _, u := range s.unread {
		if s.mayBeFor(u.reading, name) {
			points = append(points, Point{
				Taken: Taken{Backup: u.backup.source.Backup}, Unsure: errors.Is(u.why, catalog.ErrNoAccess),
				Errors: report.Findings{{Code: report.BackupUnreadable, Severity: report.Error, Message: u.why.Error()}},
			})
		}
	}
	slices.SortStableFunc(points, func(a, b Point) int {
		return catalog.Started(b.Backup).Compare(catalog.Started(a.Backup))
	})
	return points
}

func (r *ranking) point(c *candidate) Point {
	p := Point{Taken: c.Taken, Summary: c.summary, Errors: c.result.Findings.Errors(), Volumes: c.volumes}
	p.Unsure = len(c.errors) == 0 && len(p.Errors) > 0
	for _, f := range c.result.Findings.Sorted() {
		if f.Severity == report.Warning {
			p.Warnings = slices.Compact(append(p.Warnings, f.Code))
		}
	}
	if p.Foreign = r.ofAnother(c) || r.ofAnotherCopy(c); p.Foreign {
		code, message, remedy := r.whyNot(c)
		if r.ofAnother(c) {
			code = report.OtherCluster
		}
		p.Errors, p.Unsure = report.Findings{{Code: code, Severity: report.Error, Message: message, Remedy: remedy}}, false
	}
	return p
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

// LastOf returns the last backup that a Schedule has ended, as of the last Run, or nil.
func (s *Survey) LastOf(schedule *velerov1.Schedule) *velerov1.Backup {
	return s.last[types.NamespacedName{Namespace: schedule.Namespace, Name: schedule.Name}]
}

// Works reports whether the last backup that a Schedule ended is a restorable one of a cluster.
// The last Run must have had the Reach EachSchedule, or more.
func (s *Survey) Works(schedule *velerov1.Schedule, name types.NamespacedName) bool {
	last := s.LastOf(schedule)
	return slices.ContainsFunc(s.Points(name), func(p Point) bool { return p.Backup == last && len(p.Errors) == 0 })
}
