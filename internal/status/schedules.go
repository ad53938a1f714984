package status

import (
	"cmp"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

// Result is what a Schedule's last backup shows of one cluster.
type Result string

// The results.
const (
	// Works says that it is restorable.
	Works Result = "works"
	// Untried says that the Schedule has ended no backup since the cluster was created, or came under it.
	Untried Result = "untried"
	// Fails says that it is not restorable, lacks the cluster, could not be read, or is overdue;
	// or that the next one is bound to fail.
	Fails Result = "fails"
)

// Schedule is an active one whose filters take a cluster.
type Schedule struct {
	schedule.Active
	Result Result
}

// Judge says whether a Schedule whose filters take a cluster yields restorable backups of it. The survey
// must have run with the Reach EachSchedule, or more.
func Judge(survey *check.Survey, s schedule.Active, cluster hypershift.Cluster) Result {
	last, name := survey.LastOf(s.Schedule), client.ObjectKeyFromObject(cluster)
	switch {
	case s.Useless != "":
		return Fails
	// After a restore, a backup may be by the old management cluster's Schedule of the same name.
	case last == nil || catalog.Started(last).Before(cluster.GetCreationTimestamp().Time):
		return Untried
	case isOverdue(survey.Now.Sub(catalog.Started(last)), s.Interval):
		return Fails
	case survey.Works(s.Schedule, name):
		return Works
	// It went well without the cluster, which had other labels then, or was fenced.
	case last.Status.Phase == velerov1.BackupPhaseCompleted && s.Spec.Template.LabelSelector != nil &&
		!slices.ContainsFunc(survey.Points(name), func(p check.Point) bool { return p.Backup == last }):
		return Untried
	}
	return Fails
}

// Covered reports whether a Schedule really yields restorable backups of the cluster.
func (s *State) Covered() bool {
	return slices.ContainsFunc(s.Schedules, func(one Schedule) bool { return one.Result == Works })
}

// reliedOn returns the Schedules that say how often the cluster should be backed up. Beside one
// that works, a failing one counts only if protect wrote it: another may not be meant for hosted clusters.
func (s *State) reliedOn() []Schedule {
	covered := s.Covered()
	return slices.DeleteFunc(slices.Clone(s.Schedules), func(one Schedule) bool {
		return covered && one.Result != Works && (one.Result == Untried || one.Labels[hypershift.ProtectLabel] == "")
	})
}

// Interval is the time that may pass between two backups, or 0 if no Schedule is for the cluster.
func (s *State) Interval() (shortest time.Duration) {
	for _, one := range s.reliedOn() {
		shortest = min(cmp.Or(shortest, one.Interval), one.Interval)
	}
	return shortest
}

// isOverdue allows what the alert HostedClusterBackupTooOld does: the interval, and one to two hours more.
func isOverdue(age, every time.Duration) bool {
	return every > 0 && age > every+min(max(every, time.Hour), 2*time.Hour)
}
