package status

import (
	"slices"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Problem is a reason why a cluster does not count as protected. Scripts match on it.
type Problem string

// The problems.
const (
	NoBackup          Problem = "noBackup"
	BackupNotRead     Problem = "backupNotRead"
	AnotherCopyRuns   Problem = "anotherCopyRuns"
	FenceBroken       Problem = "fenceBroken"
	SignerChanged     Problem = "signerChanged"
	Overdue           Problem = "overdue"
	ScheduleFails     Problem = "scheduleFails"
	NoSchedule        Problem = "noSchedule"
	ExpiresBeforeNext Problem = "expiresBeforeNext"
	NoQuorum          Problem = "noQuorum"
	EtcdNotInBucket   Problem = "etcdNotInBucket"
	EtcdNotChecked    Problem = "etcdNotChecked"
	ScheduleUntried   Problem = "scheduleUntried"
	SchedulesNotRead  Problem = "schedulesNotRead"
	NotHere           Problem = "notHere"
)

type description struct {
	problem Problem
	words   string
	cell    func(string) report.Cell
}

// descriptions has every problem, the worst first.
var descriptions = []description{
	{NoBackup, "NO BACKUP", report.Bad},
	{BackupNotRead, "BACKUP NOT READ", report.Bad},
	{AnotherCopyRuns, "ANOTHER COPY RUNS", report.Bad},
	{FenceBroken, "FENCE BROKEN", report.Bad},
	{SignerChanged, "signer changed", report.Caution},
	{Overdue, "overdue", report.Caution},
	{ScheduleFails, "Schedule is failing", report.Caution},
	{NoSchedule, "no Schedule", report.Caution},
	{ExpiresBeforeNext, "expires before next backup", report.Caution},
	{NoQuorum, "taken without quorum", report.Caution},
	{EtcdNotInBucket, "etcd not in bucket", report.Caution},
	{EtcdNotChecked, "etcd not checked", report.Caution},
	{ScheduleUntried, "Schedule not yet run", report.Caution},
	{SchedulesNotRead, "Schedules not read", report.Caution},
	{NotHere, "not here", report.Caution},
}

func (p Problem) rank() int {
	return slices.IndexFunc(descriptions, func(d description) bool { return d.problem == p })
}

func (c *Cluster) has(p Problem) bool { return slices.Contains(c.Problems, p) }

func (c *Cluster) flagIf(condition bool, p Problem) {
	if condition {
		c.Problems = append(c.Problems, p)
		slices.SortFunc(c.Problems, func(a, b Problem) int { return a.rank() - b.rank() })
	}
}

// flagBackup notes what is wrong with the newest backup. unsure says that one could not be read this time.
func (c *Cluster) flagBackup(unsure bool) {
	c.flagIf(!*c.Live, NotHere)
	c.flagIf(c.Backup == nil && unsure, BackupNotRead)
	c.flagIf(c.Backup == nil && !unsure && *c.Live, NoBackup)
	c.flagIf(c.Findings.Has(report.AnotherCopyRuns), AnotherCopyRuns)
	c.flagIf(c.Findings.Has(report.SignerChanged), SignerChanged)
	if c.Backup != nil {
		// A fence stops etcd after its writers, so that nothing is lost.
		c.flagIf(c.Findings.Has(report.TakenWithoutQuorum) && c.Backup.DataTime.IsZero(), NoQuorum)
		c.flagIf(c.Findings.Has(report.EtcdDataNotInBucket), EtcdNotInBucket)
		c.flagIf(c.Findings.Has(report.EtcdNotChecked), EtcdNotChecked)
	}
}

// flagSchedules notes what keeps a running cluster's backups from staying fresh.
func (c *Cluster) flagSchedules(s *State, now time.Time) {
	fails := slices.ContainsFunc(s.reliedOn(), func(one Schedule) bool { return one.Result == Fails })
	c.flagIf(!s.SchedulesRead, SchedulesNotRead)
	c.flagIf(s.SchedulesRead && len(s.Schedules) == 0, NoSchedule)
	c.flagIf(fails, ScheduleFails)
	c.flagIf(len(s.Schedules) > 0 && !fails && !s.Covered(), ScheduleUntried)
	if c.Backup != nil {
		c.flagIf(isOverdue(now.Sub(c.Backup.AsOf()), s.Interval()), Overdue)
		c.flagIf(!c.Backup.Expires.IsZero() && c.Backup.Expires.Before(c.Next), ExpiresBeforeNext)
	}
}

// rank puts live clusters with a problem first, then those with something under way, then those that are not here.
func (c *Cluster) rank() int {
	switch {
	case *c.Live && len(c.Problems) > 0:
		return c.Problems[0].rank()
	case len(c.UnderWay) > 0:
		return len(descriptions)
	case !*c.Live:
		return len(descriptions) + 1
	}
	return len(descriptions) + 2
}
