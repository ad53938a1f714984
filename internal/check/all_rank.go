package check

import (
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func clusterID(name types.NamespacedName) ordering.ID {
	return ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name)
}

// candidate is one backup of one hosted cluster.
type candidate struct {
	backup *velerov1.Backup
	verdict
}

func (c *candidate) dataTime() time.Time {
	if c.archived == nil {
		return catalog.Started(c.backup)
	}
	return fence.DataTime(c.archived, catalog.Started(c.backup))
}

// stopped reports whether it was taken of a copy that a fence had stopped.
func (c *candidate) stopped() bool { return c.dataTime().Before(catalog.Started(c.backup)) }

// sound reports whether etcd had a quorum. One that a fence stopped lost nothing.
func (c *candidate) sound() bool {
	return c.stopped() || !slices.ContainsFunc(c.result.Findings, func(f report.Finding) bool { return f.Code == report.TakenWithoutQuorum })
}

// beats reports whether c is a better choice than a backup that started later.
func (c *candidate) beats(later *candidate) bool {
	if c.sound() != later.sound() {
		return c.sound()
	}
	return c.dataTime().After(later.dataTime()) || c.dataTime().Equal(later.dataTime()) && later.stopped()
}

// ranking finds the best of one cluster's backups, given them newest first.
type ranking struct {
	live *unstructured.Unstructured // nil if the cluster is not
	seen []*candidate
	best *candidate
}

func (r *ranking) ofAnother(c *candidate) bool {
	return r.live != nil && c.archived != nil && hosted.IdentityOf(r.live).Differs(hosted.IdentityOf(c.archived))
}

// What to say of a backup for which OfAnotherCopy holds.
const (
	AnotherCopyMessage = "is of another copy of this cluster, which ran after the one here was made. Two control planes fight over the same nodes"
	AnotherCopyRemedy  = "fence the copy that must not run, and take it out of its Schedules; then take a new backup of the one that stays"
)

// OfAnotherCopy reports whether a backup has data that another copy of a running
// cluster wrote after this copy was created, as when an old management cluster returns.
func OfAnotherCopy(live, archived *unstructured.Unstructured, taken time.Time) bool {
	return live != nil && archived != nil && !fence.IsFenced(fence.AsItStands(live)) && archived.GetUID() != live.GetUID() &&
		archived.GetUID() != "" && fence.DataTime(archived, taken).After(live.GetCreationTimestamp().Time)
}

func (r *ranking) ofAnotherCopy(c *candidate) bool {
	return OfAnotherCopy(r.live, c.archived, catalog.Started(c.backup))
}

func (r *ranking) add(c *candidate) {
	r.seen = append(r.seen, c)
	if len(c.errors) == 0 && !r.ofAnother(c) && !r.ofAnotherCopy(c) && (r.best == nil || c.beats(r.best)) {
		r.best = c
	}
}

// settled reports whether no backup that started at this time could be better.
func (r *ranking) settled(started time.Time) bool {
	return r != nil && r.best != nil && r.best.sound() && !started.After(r.best.dataTime())
}

func (r *ranking) choice(name types.NamespacedName) Choice {
	choice := Choice{ID: clusterID(name), Live: r.live != nil, Result: report.Cluster{Namespace: name.Namespace, Name: name.Name, Verdict: report.NotRestorable}}
	if r.best != nil {
		choice.Backup, choice.Archived, choice.Result = r.best.backup, r.best.archived, r.best.result
		choice.Objects = r.best.members
		if r.best.stopped() {
			choice.Result.Backup.DataTime = r.best.dataTime()
		}
	}
	for _, c := range r.seen {
		if c == r.best {
			break
		}
		code, message, remedy := r.whyNot(c)
		choice.PassedOver.Add(code, "backup "+c.backup.Name, message, remedy)
	}
	return choice
}

func (r *ranking) whyNot(c *candidate) (code report.Code, message, remedy string) {
	switch errs := c.errors; {
	case r.ofAnother(c):
		return report.BackupNotRestorable, "is of an earlier cluster with this name", "take a backup of the present one"
	case r.ofAnotherCopy(c) && r.seen[slices.IndexFunc(r.seen, r.ofAnotherCopy)].stopped():
		return report.BackupPassedOver, "is of another copy of this cluster, which is fenced by now", "pause the Schedule that still backs up the fenced copy"
	case r.ofAnotherCopy(c):
		return report.AnotherCopyRuns, AnotherCopyMessage, AnotherCopyRemedy
	case len(errs) > 0:
		return report.BackupNotRestorable, fmt.Sprintf("has %s; the first is %s, on %s", report.Plural(len(errs), "error"), errs[0].Code, errs[0].Object),
			"run `check NAME` on it for the findings and their remedies"
	case !c.sound():
		return report.BackupPassedOver, "was taken while etcd had no quorum, so its data may be behind or damaged", "take a backup now that etcd is well, or name this one to use it all the same"
	}
	return report.BackupPassedOver, "is of a fenced copy, and has nothing newer than " + c.dataTime().UTC().Format(time.RFC3339),
		"pause the Schedule that still backs up the fenced copy"
}
