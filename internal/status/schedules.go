package status

import (
	"cmp"
	"slices"
	"time"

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
	// Untried says that the Schedule has ended no backup since the cluster was created.
	Untried Result = "untried"
	// Fails says that it is not restorable, lacks the cluster, or could not be read.
	Fails Result = "fails"
)

// Schedule is an active one whose filters take a cluster.
type Schedule struct {
	schedule.Active
	Result Result
}

func (s *State) judgeSchedules(survey *check.Survey) {
	for i := range s.Schedules {
		one := &s.Schedules[i]
		switch last := survey.LastOf(one.Schedule); {
		case survey.Works(one.Schedule, client.ObjectKeyFromObject(s)):
			one.Result = Works
		case last == nil || catalog.Started(last).Before(s.GetCreationTimestamp().Time):
			one.Result = Untried
		default:
			one.Result = Fails
		}
	}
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
func (s *State) isOverdue(age time.Duration) bool {
	every := s.Interval()
	return every > 0 && age > every+min(max(every, time.Hour), 2*time.Hour)
}
