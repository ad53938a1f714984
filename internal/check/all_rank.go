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
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// Taken is a HostedCluster as one backup has it. Cluster is nil if its file cannot be read.
type Taken struct {
	Backup  *velerov1.Backup
	Cluster *unstructured.Unstructured
}

// DataTime is the moment whose data the backup has.
func (t Taken) DataTime() time.Time {
	if t.Cluster == nil {
		return catalog.Started(t.Backup)
	}
	return fence.DataTime(t.Cluster, catalog.Started(t.Backup))
}

// candidate is one backup of one hosted cluster.
type candidate struct {
	Taken
	verdict
}

// stopped reports whether it was taken of a copy that a fence had stopped.
func (c *candidate) stopped() bool { return c.DataTime().Before(catalog.Started(c.Backup)) }

// sound reports whether etcd had a quorum. One that a fence stopped lost nothing.
func (c *candidate) sound() bool {
	return c.stopped() || !slices.ContainsFunc(c.result.Findings, func(f report.Finding) bool {
		return f.Code == report.TakenWithoutQuorum
	})
}

// beats reports whether c is a better choice than a backup that started later.
func (c *candidate) beats(later *candidate) bool {
	if c.sound() != later.sound() {
		return c.sound()
	}
	return c.DataTime().After(later.DataTime()) || c.DataTime().Equal(later.DataTime()) && later.stopped()
}

// ranking finds the best of one cluster's backups, given them newest first.
type ranking struct {
	live *unstructured.Unstructured // nil if the cluster is not
	seen []*candidate
	best *candidate
}

func (r *ranking) ofAnother(c *candidate) bool {
	return r.live != nil && c.Cluster != nil && hosted.IdentityOf(r.live).Differs(hosted.IdentityOf(c.Cluster))
}

// OfAnotherCopy returns an error if the backup has data that another copy of a running
// cluster wrote after this copy was created, as when an old management cluster returns.
func (t Taken) OfAnotherCopy(live *unstructured.Unstructured) (f report.Findings) {
	if live != nil && t.Cluster != nil && !fence.IsFenced(fence.AsItStands(live)) && t.Cluster.GetUID() != live.GetUID() &&
		t.Cluster.GetUID() != "" && t.DataTime().After(live.GetCreationTimestamp().Time) {
		f.Add(report.AnotherCopyRuns, "backup "+t.Backup.Name,
			"is of another copy of this cluster, which ran after the one here was made. "+
				"Two control planes fight over the same nodes",
			"fence the copy that must not run, and take it out of its Schedules; then take a new backup of the one that stays")
	}
	return f
}

func (r *ranking) ofAnotherCopy(c *candidate) bool { return c.OfAnotherCopy(r.live) != nil }

func (r *ranking) add(c *candidate) {
	r.seen = append(r.seen, c)
	if len(c.errors) == 0 && !r.ofAnother(c) && !r.ofAnotherCopy(c) && (r.best == nil || c.beats(r.best)) {
		r.best = c
	}
}

// settled reports whether no backup that started at this time could be better.
func (r *ranking) settled(started time.Time) bool {
	return r != nil && r.best != nil && r.best.sound() && !started.After(r.best.DataTime())
}

func (r *ranking) choice(name types.NamespacedName) Choice {
	choice := Choice{
		ID: hosted.Key(name.Namespace, name.Name), Live: r.live != nil,
		Result: report.Cluster{Namespace: name.Namespace, Name: name.Name, Verdict: report.NotRestorable},
	}
	for _, c := range r.seen {
		if c.Cluster != nil && (choice.Newest.Backup == nil || c.DataTime().After(choice.Newest.DataTime())) {
			choice.Newest = c.Taken
		}
	}
	if r.best != nil {
		choice.Backup, choice.View, choice.Result = r.best.Backup, r.best.view, r.best.result
		if r.best.stopped() {
			choice.Result.Backup.DataTime = r.best.DataTime()
		}
	}
	for _, c := range r.seen {
		if c == r.best {
			break
		}
		code, message, remedy := r.whyNot(c)
		choice.PassedOver.Add(code, "backup "+c.Backup.Name, message, remedy)
	}
	return choice
}

func (r *ranking) whyNot(c *candidate) (code report.Code, message, remedy string) {
	switch errs := c.errors; {
	case r.ofAnother(c):
		return report.BackupNotRestorable, "is of an earlier cluster with this name", "take a backup of the present one"
	case r.ofAnotherCopy(c) && r.seen[slices.IndexFunc(r.seen, r.ofAnotherCopy)].stopped():
		return report.BackupPassedOver, "is of another copy of this cluster, which is fenced by now",
			"pause the Schedule that still backs up the fenced copy"
	case r.ofAnotherCopy(c):
		found := c.OfAnotherCopy(r.live)[0]
		return found.Code, found.Message, found.Remedy
	case len(errs) > 0:
		return report.BackupNotRestorable, fmt.Sprintf("has %s; the first is %s, on %s",
				report.Plural(len(errs), "error"), errs[0].Code, errs[0].Object),
			"run `" + report.Program() + " check " + c.Backup.Name + "` for the findings and their remedies"
	case !c.sound():
		return report.BackupPassedOver, "was taken while etcd had no quorum, so its data may be behind or damaged",
			"take a backup now that etcd is well, or name this one to use it all the same"
	}
	return report.BackupPassedOver,
		"is of a fenced copy, and has nothing newer than " + c.DataTime().UTC().Format(time.RFC3339),
		"pause the Schedule that still backs up the fenced copy"
}
