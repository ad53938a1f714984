package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback"
)

// Status is the answer of the command status. As JSON it has the names of a report.Report, and more.
type Status struct {
	OK       bool            `json:"ok"`
	Time     time.Time       `json:"time"`
	Findings report.Findings `json:"findings"`
	// Clusters are in the order of how much they need attention.
	Clusters []*Cluster `json:"clusters"`

	// ofOne says that it is about one cluster, whose every backup was read.
	ofOne bool
}

// Cluster is how one hosted cluster stands.
type Cluster struct {
	report.Cluster
	// Problems are the worst first. A cluster with none is protected, or fenced.
	Problems []Problem `json:"problems"`
	// Oldest is how far back it can go, as check.Survey.Oldest says.
	Oldest time.Time `json:"oldest,omitzero"`
	// Next is when a Schedule that counts is due, and BackingUp says that a backup has not ended.
	Next      time.Time `json:"next,omitzero"`
	BackingUp bool      `json:"backingUp,omitempty"`
	// Covered is absent if it is not here, or if Schedules may not be listed.
	Covered         *bool             `json:"covered,omitempty"`
	IntervalSeconds int64             `json:"intervalSeconds,omitempty"`
	Schedules       map[string]Result `json:"schedules,omitempty"`
	// UnderWay has a few words for each hold, fence, lock or running Restore. Lock describes its holder.
	UnderWay []string `json:"underWay,omitempty"`
	Lock     string   `json:"lock,omitempty"`
	// Points are given for one cluster alone, newest first.
	Points []Point `json:"points,omitempty"`

	rollbackBar string
}

func (c *Cluster) key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

// Read surveys the fleet or, if the survey has Only, every backup of that cluster.
func Read(ctx context.Context, survey *check.Survey) (*Status, error) {
	if survey.Only != "" {
		survey.Reach = check.EveryBackup
		if err := spellOut(ctx, survey); err != nil {
			return nil, err
		}
	}
	var doing activity
	var reading errgroup.Group
	reading.Go(func() (err error) {
		doing, err = readActivity(ctx, survey.Client, survey.Velero.Namespace)
		return err
	})
	result, states, err := Look(ctx, survey)
	if err = cmp.Or(err, reading.Wait()); err != nil {
		return nil, err
	}
	status := &Status{
		OK: result.OK, Time: result.Time, Findings: append(result.Findings, doing.unchecked...).Sorted(),
		Clusters: []*Cluster{}, ofOne: survey.Only != "",
	}
	oldest := survey.Oldest(ctx)
	for _, judged := range result.Clusters {
		c := &Cluster{Cluster: judged, Problems: []Problem{}}
		state := states[c.key().String()]
		c.Lock, c.UnderWay = doing.locks[c.key()], doing.underWay(c.key(), state)
		if c.Backup != nil {
			c.Oldest = oldest[c.key()]
		}
		c.noteBackups(survey)
		c.noteSchedules(survey, state)
		status.Clusters = append(status.Clusters, c)
	}
	slices.SortStableFunc(status.Clusters, func(a, b *Cluster) int { return cmp.Compare(a.rank(), b.rank()) })
	return status, ctx.Err()
}

// spellOut gives a live cluster's bare NAME its namespace, by which other backups are ruled out unread.
func spellOut(ctx context.Context, survey *check.Survey) error {
	if _, full := hypershift.ParseName(survey.Only); full {
		return nil
	}
	live, err := survey.Client.AllMetadata(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return err
	}
	var names []types.NamespacedName
	for _, cluster := range live {
		names = append(names, client.ObjectKeyFromObject(cluster))
	}
	name, err := hypershift.Resolve(survey.Only, names)
	if errors.Is(err, hypershift.ErrUnknownCluster) {
		return nil // it may be in a backup
	}
	survey.Only = name.String()
	return err
}

func (c *Cluster) noteBackups(survey *check.Survey) {
	points, live := survey.Points(c.key()), survey.Live(c.key())
	c.BackingUp = live != nil && slices.ContainsFunc(points, isRunning)
	c.flagBackup(slices.ContainsFunc(points, func(p check.Point) bool { return p.Unsure }))
	if survey.Reach != check.EveryBackup {
		return
	}
	if live != nil {
		c.rollbackBar, _ = rollback.Bar(hypershift.Cluster{Unstructured: live})
	}
	for _, found := range points {
		c.Points = append(c.Points, newPoint(found, live))
	}
}

func (c *Cluster) noteSchedules(survey *check.Survey, s *State) {
	live := survey.Live(c.key())
	if live == nil {
		return
	}
	if s == nil { // it was created while the lists were read
		s = &State{}
	}
	if s.SchedulesRead {
		c.Covered, c.IntervalSeconds, c.Schedules = new(s.Covered()), int64(s.Interval().Seconds()), map[string]Result{}
	}
	for _, one := range s.Schedules {
		c.Schedules[one.Name] = one.Result
	}
	for _, one := range s.reliedOn() {
		if one.Result != Fails || one.Next.Before(survey.Now) { // one that has stopped shows as late
			c.Next = earlier(c.Next, one.Next)
		}
		if one.Useless != "" {
			c.Findings.Add(report.NotProtected, "Schedule "+one.Name, one.Useless,
				"mend that, or run `"+report.Program()+" protect "+c.key().String()+"`")
		}
	}
	// A stopped cluster has nothing new to back up.
	if !fence.IsFenced(fence.AsItStands(live)) {
		c.flagIf(fence.IsFenced(live), FenceBroken)
		c.flagSchedules(s, survey.Now)
	}
}
