package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// Status is the answer of the command status. As JSON it has the names of a report.Report, and more.
type Status struct {
	OK       bool            `json:"ok"`
	Time     time.Time       `json:"time"`
	Findings report.Findings `json:"findings"`
	// Clusters are in the order of how much they need attention.
	Clusters []*Cluster `json:"clusters"`
}

// Cluster is how one hosted cluster stands.
type Cluster struct {
	report.Cluster
	// Oldest is when its oldest Completed backup was taken, and Next when a Schedule is due.
	Oldest    time.Time `json:"oldest,omitzero"`
	Next      time.Time `json:"next,omitzero"`
	Schedules []string  `json:"schedules,omitempty"`
	Covered   *bool     `json:"covered,omitempty"`
	// Overdue says that its newest restorable data is older than its Schedules explain.
	Overdue bool `json:"overdue,omitempty"`
	// UnderWay has a few words for each hold, fence, lock or running Restore.
	UnderWay []string `json:"underWay,omitempty"`
	Lock     string   `json:"lock,omitempty"`
	// Points are given for one cluster alone, newest first.
	Points []Point `json:"points,omitempty"`
}

// Point is one backup of a cluster.
type Point struct {
	Backup    string            `json:"backup"`
	Time      time.Time         `json:"time"`
	Release   string            `json:"release,omitempty"`
	Method    hypershift.Method `json:"etcdMethod,omitempty"`
	EtcdBytes int64             `json:"etcdBytes,omitempty"`
	Pools     int               `json:"pools"`
	Nodes     int               `json:"nodes"`
	Expires   time.Time         `json:"expires,omitzero"`
	Verdict   report.Verdict    `json:"verdict"`
	Errors    []report.Code     `json:"errors,omitempty"`
	// Rollback says that rollback would take it, if the cluster's keys still open it.
	Rollback bool `json:"rollback"`
}

// Read surveys the fleet or, if the survey has Only, every backup of that cluster.
func Read(ctx context.Context, survey *check.Survey) (*Status, error) {
	if survey.Only != "" {
		survey.Reach = check.EveryBackup
	}
	result, states, err := Look(ctx, survey)
	if err != nil {
		return nil, err
	}
	status := &Status{OK: result.OK, Time: result.Time, Findings: result.Findings, Clusters: []*Cluster{}}
	locks, lockErr := job.Holders(ctx, survey.Client)
	restoring, restoreErr := runningRestores(ctx, survey)
	for resource, err := range map[string]error{hypershift.Leases.String(): lockErr, "restores.velero.io": restoreErr} {
		if apierrors.IsForbidden(err) {
			status.Findings.Add(report.MetricNotChecked, resource, "may not be listed", "run this as someone who may list them")
		} else if err != nil {
			return nil, err
		}
	}
	oldest := survey.Oldest(ctx)
	for _, judged := range result.Clusters {
		name := types.NamespacedName{Namespace: judged.Namespace, Name: judged.Name}
		c := &Cluster{Cluster: judged, Lock: locks[name]}
		if judged.Backup != nil {
			c.Oldest = oldest[name]
		}
		if s := states[name.String()]; s != nil && *judged.Live {
			c.note(s, result.Time)
		}
		c.addIf(restoring[name], "being restored")
		c.addIf(c.Lock != "", "locked")
		if survey.Only != "" {
			if err := c.addPoints(ctx, survey, name); err != nil {
				return nil, err
			}
		}
		status.Clusters = append(status.Clusters, c)
	}
	slices.SortStableFunc(status.Clusters, func(a, b *Cluster) int { return cmp.Compare(a.rank(), b.rank()) })
	status.Findings = status.Findings.Sorted()
	return status, nil
}

// runningRestores returns the clusters that a Restore names, in its annotation or by both namespaces.
func runningRestores(ctx context.Context, survey *check.Survey) (map[types.NamespacedName]bool, error) {
	var list velerov1.RestoreList
	err := survey.Client.List(ctx, &list, client.InNamespace(survey.Velero.Namespace))
	running := map[types.NamespacedName]bool{}
	for _, restore := range list.Items {
		named, _ := scope.NamedClusters(&restore) // the restore reports a faulty annotation
		for _, name := range append(named, scope.OfRestore(&restore).SpelledClusters()...) {
			running[name] = running[name] || !phase.HasEnded(restore.Status.Phase)
		}
	}
	return running, err
}

func (c *Cluster) addIf(condition bool, what string) {
	if condition {
		c.UnderWay = append(c.UnderWay, what)
	}
}

func (c *Cluster) note(s *State, now time.Time) {
	c.Covered = s.Covered
	for _, one := range s.Schedules {
		c.Schedules, c.Next = append(c.Schedules, one.Name), earlier(c.Next, one.Next)
	}
	// The alert HostedClusterBackupTooOld allows the same.
	every := s.Interval()
	c.Overdue = c.Backup != nil && every > 0 && s.Fenced.IsZero() && now.Sub(c.Backup.AsOf()) > every+min(max(every, time.Hour), 2*time.Hour)
	c.addIf(!s.Held.IsZero(), "held")
	if mark, _ := fence.Of(s); mark != nil && mark.For != fence.Manual {
		c.addIf(true, "fenced by "+string(mark.For))
	} else {
		c.addIf(!s.Fenced.IsZero(), "fenced")
	}
	c.addIf(!s.AutoRepairHeld.IsZero(), "auto-repair held")
}

func (c *Cluster) addPoints(ctx context.Context, survey *check.Survey, name types.NamespacedName) error {
	live, err := survey.Client.Find(ctx, hosted.Key(name.Namespace, name.Name))
	for _, found := range survey.Points(name) {
		p := Point{
			Backup: found.Backup.Name, Time: found.DataTime(), Method: found.Method, EtcdBytes: found.EtcdBytes,
			Pools: found.Pools, Nodes: found.Nodes, Expires: survey.Velero.Source(found.Backup).Describe(0).Expires,
			Verdict: report.Restorable, Rollback: live != nil && rollback.Takes(hypershift.Cluster{Unstructured: live}, found),
		}
		if found.Cluster != nil {
			p.Release = hypershift.Cluster{Unstructured: found.Cluster}.Release()
		}
		for _, finding := range found.Errors {
			p.Verdict, p.Errors = report.NotRestorable, slices.Compact(append(p.Errors, finding.Code))
		}
		c.Points = append(c.Points, p)
	}
	return err
}

// rank puts the worst first.
func (c *Cluster) rank() int {
	live, fenced := *c.Live, slices.ContainsFunc(c.Findings, func(f report.Finding) bool { return f.Code == report.ClusterFenced })
	return slices.Index([]bool{
		live && c.Backup == nil, c.Findings.Count(report.Error) > 0, c.Overdue, c.Covered != nil && !*c.Covered && !fenced,
		len(c.UnderWay) > 0, !live, true,
	}, true)
}
