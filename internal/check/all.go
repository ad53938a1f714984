package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Survey finds each hosted cluster's newest restorable backup. It goes through
// the backups from the newest, and downloads only those that could change the answer.
type Survey struct {
	Options
	// Client is nil if there is only a bucket. Every cluster in that counts as live.
	Client *kube.Client
	Velero *catalog.Velero
	// Names, unless empty, limits it to these clusters: NAME or NAMESPACE/NAME.
	Names []string
	// Backup, unless empty, names the only backup to consider. If it is not
	// restorable, a Choice's Result has its errors.
	Backup string
	// After and Before, unless zero, leave out the backups that did not start between them.
	After, Before time.Time
	// Need is what a backup must hold of a cluster. Nil asks for all that a restore needs.
	Need Need
	// Reach says which backups to read besides those that could be the newest restorable one.
	Reach Reach
	// MaxAge, unless zero, is the age at which a live cluster's backup is an error.
	MaxAge time.Duration
	// Cache, unless nil, spares the downloads that an earlier survey made.
	Cache *Cache
	// Parallel is how many backups may be read at once, each with its own memory.
	Parallel int
	// Progress, unless nil, is told of each backup before it is looked at.
	Progress func(done, total int)

	rankings map[types.NamespacedName]*ranking
	// known has every cluster that was seen, live or in a backup, wanted or not.
	known map[types.NamespacedName]bool
	// unusable has the backups that Velero would not restore, newest first.
	unusable []*backup
	// listed has all that were considered, and last the one that each Schedule ended last.
	listed []velerov1.Backup
	last   map[types.NamespacedName]*velerov1.Backup
	// unread has those that could not be read.
	unread []unread
	// choosing keeps each cluster's view, for which a report has no use.
	choosing bool
}

// Need returns what a backup lacks for some purpose. A backup that is not relevant
// to that purpose is passed over in silence.
type Need func(archived *hosted.View) (lacks report.Findings, relevant bool)

// AnyBackup is the Need that every backup of a cluster meets.
func AnyBackup(*hosted.View) (report.Findings, bool) { return nil, true }

// Choice is the answer for one hosted cluster.
type Choice struct {
	ID   ordering.ID
	Live bool
	// Backup is nil if none will do. View is the cluster in it, and Result what check says of that.
	// What Options.Target finds is in Result too, and never leads to an older backup.
	Backup *velerov1.Backup
	View   *hosted.View
	Result report.Cluster
	// PassedOver says why newer backups would not do. An error among them forbids the use of Backup.
	PassedOver report.Findings
	// Newest has the cluster's newest data, whether or not it will do, and so tells where
	// the cluster last ran. Unsure is the error of a backup that may be newer still.
	Newest Taken
	Unsure error
}

// Choose returns a sorted Choice for each of Names or, without any, for each
// cluster that is live or that a backup is for. The findings are about backups
// that could not be read, any of which may be newer than a chosen one.
func (s *Survey) Choose(ctx context.Context) ([]Choice, report.Findings, error) {
	s.choosing = true
	unreadable, err := s.rank(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, typed := range s.Names {
		name, err := hypershift.Resolve(typed, slices.Collect(maps.Keys(s.known)))
		if err != nil && len(unreadable) > 0 {
			err = fmt.Errorf("%w (%s)", err, unreadable[0])
		}
		if err != nil {
			return nil, unreadable, err
		}
		s.rankingOf(name)
	}
	var choices []Choice
	for name, r := range s.rankings {
		choice := r.choice(name)
		if s.Backup != "" && choice.Backup == nil && len(r.seen) > 0 {
			choice.Result.Findings = r.seen[0].errors
		}
		choice.PassedOver = append(choice.PassedOver, s.unusableFor(choice, r.live)...)
		s.noteUnread(&choice, name, r)
		choices = append(choices, choice)
	}
	slices.SortFunc(choices, func(a, b Choice) int { return a.ID.Compare(b.ID) })
	return choices, unreadable, nil
}

// Run returns the report of check --all.
func (s *Survey) Run(ctx context.Context) (*report.Report, error) {
	unreadable, err := s.rank(ctx)
	if err != nil {
		return nil, err
	}
	result := &report.Report{Findings: unreadable, Overview: true}
	for name, r := range s.rankings {
		choice := r.choice(name)
		choice.PassedOver = append(choice.PassedOver, s.changedSigners(ctx, r)...)
		result.Clusters = append(result.Clusters, s.conclude(choice, r.live))
	}
	if len(result.Clusters) == 0 {
		message, remedy := "has no hosted cluster, and no backup of one", "check --context and --velero-namespace"
		if _, err := hypershift.Resolve(s.Only, slices.Collect(maps.Keys(s.known))); s.Only != "" && len(s.known) > 0 {
			message = "has no hosted cluster " + s.Only + ", and no backup of one"
			if errors.Is(err, hypershift.ErrUnknownCluster) {
				remedy = "correct the name: " + err.Error()
			}
		}
		where := "this cluster"
		if s.Client == nil {
			where = s.Velero.Bucket.String()
		}
		result.Findings.Add(report.NoHostedCluster, where, message, remedy)
	}
	result.Conclude(s.Now)
	return result, nil
}

func (s *Survey) conclude(choice Choice, live *unstructured.Unstructured) report.Cluster {
	result := choice.Result
	if result.Findings = slices.Concat(result.Findings, choice.PassedOver); s.Client != nil {
		result.Live = &choice.Live
	}
	if slices.ContainsFunc(result.Findings, IsDoubt) {
		result.Backup = nil
	}
	wanted := choice.Live || s.Client == nil
	if live != nil {
		if fenced, ok := fence.Finding(live); ok {
			result.Findings = append(result.Findings, fenced)
		}
	}
	// A stopped cluster has nothing new to back up.
	newestData := s.Now
	if live != nil {
		newestData = fence.DataTime(fence.AsItStands(live), s.Now)
	}
	verdict := report.Restorable
	// Backups of a cluster that was deleted on purpose must not alert for ever.
	switch {
	case result.Backup == nil && wanted && choice.Backup == nil:
		result.Findings.On(report.NoRestorableBackup, choice.ID, "has no restorable backup",
			"take one, and see that a Schedule covers this cluster")
		fallthrough
	case result.Backup == nil:
		verdict = report.NotRestorable
	case wanted && s.MaxAge > 0 && newestData.Sub(result.Backup.AsOf()) > s.MaxAge:
		result.Findings.On(report.BackupTooOld, choice.ID,
			fmt.Sprintf("its newest restorable backup, %s, is %s old, and the limit is %s",
				result.Backup.Name, duration.HumanDuration(s.Now.Sub(result.Backup.AsOf())),
				duration.HumanDuration(s.MaxAge)), "take a backup, and find out why its Schedule did not")
	}
	if !wanted {
		result.Findings = slices.DeleteFunc(result.Findings, IsDoubt)
	}
	result.Conclude(verdict, verdict)
	return result
}
