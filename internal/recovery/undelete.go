package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Undeleter is the command undelete. Close it when it is done.
type Undeleter struct {
	Site
	job.Pace
	Cluster ordering.ID
	undelete.Request
	// Guest is nil for the client that verify has.
	Guest *kube.Client
	// Backup and Before narrow the choice of backups. FromLive takes etcd's own history in place of one.
	Backup   string
	Before   time.Time
	FromLive bool
	// List only shows what differs. Manifests has the plan carry the objects, and ShowSecrets those too.
	List, Manifests, ShowSecrets bool

	// The data is read once, for both plans. from is nil with FromLive,
	// and skipped says why newer backups would not do.
	data    undelete.Data
	from    *report.Backup
	skipped report.Findings
	work    *undelete.Work
}

// Close frees the etcd data, and with it the only copy of the guest's Secrets.
func (u *Undeleter) Close() {
	if u.data.Database != nil {
		u.data.Close()
	}
	u.data = undelete.Data{}
}

// Plan compares etcd's data with the guest, and says what Run would put back. It changes nothing.
func (u *Undeleter) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(u.Cluster)
	is, err := live.Read(ctx, u.Client, u.Cluster)
	if err != nil {
		return nil, err
	}
	if !is.Exists() {
		return nil, fmt.Errorf("HostedCluster %s does not exist; bring it back with %s", c.key(), c.command("restore", ""))
	}
	if why := whyNotRunning(is.Cluster.Unstructured); why != "" {
		c.add(report.UndeleteRefused, why+", and undelete is for a cluster that runs", "see "+c.command("verify", ""))
	} else if err := u.findData(ctx, c, is.View); err != nil {
		return nil, err
	}
	if c.hasErrors() {
		c.Conclude(Refused, Refused)
		return newResult(nil, c), nil
	}
	if u.Manifests {
		if c.manifests, err = u.work.Manifests(ctx, u.ShowSecrets); err != nil {
			return nil, err
		}
	}
	c.Backup, c.GuestObjects, c.Findings = u.from, u.work.Items, slices.Concat(u.skipped, u.work.Findings)
	// An error here costs only its own object.
	if u.List {
		c.Conclude(Listed, Listed)
	} else if u.planSteps(c); len(c.Plan) > 0 {
		c.Conclude(Planned, Planned)
	} else {
		c.Conclude(Unchanged, Refused)
	}
	return newResult(nil, c), nil
}

func (u *Undeleter) planSteps(c *Cluster) {
	count := map[undelete.Action]int{}
	for _, item := range c.GuestObjects {
		if count[item.Action]++; item.Writes() || item.Action == undelete.Adopt {
			c.terms = append(c.terms, string(item.Action)+" "+item.String())
		}
	}
	if len(c.terms) == 0 {
		return
	}
	if u.work.AwaitsNamespace {
		c.Plan = append(c.Plan, "Wait until namespace "+u.Namespace+" has finished terminating.")
	}
	if n := count[undelete.Create]; n > 0 {
		c.Plan = append(c.Plan, "Create "+report.Plural(n, "object")+" in the guest.")
	}
	if slices.ContainsFunc(c.GuestObjects, func(item *undelete.Item) bool {
		return item.Writes() && item.VolumeName() != ""
	}) {
		c.Plan = append(c.Plan, "Bind each claim to its retained volume.")
	}
	if n := count[undelete.Overwrite]; n > 0 {
		c.Plan = append(c.Plan, "Overwrite "+report.Plural(n, "object")+" in the guest. What they are now is lost.")
	}
	if n := count[undelete.Adopt]; n > 0 {
		c.Plan = append(c.Plan, "Give their owners to "+report.Plural(n, "object")+" that an earlier run has put back.")
	}
	c.Plan = append(c.Plan, "Read them back. Nothing is stopped.")
	c.ManualSteps = []string{"Turn off GitOps first, if that is what deleted them."}
}

// Run puts the objects back.
func (u *Undeleter) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		failed, err := u.Steps(ctx, u.work.Steps()...)
		if c.Findings = slices.Concat(u.skipped, u.work.Findings); err != nil {
			c.fail(ctx, failed, err)
		}
		if c.hasErrors() && u.from != nil {
			c.add(report.UndeleteUnfinished, "still lacks some of what was asked for",
				"run this again with --backup "+u.from.Name+", as a newer backup may have only the part that is back")
		} else if c.hasErrors() {
			c.add(report.UndeleteUnfinished, "still lacks some of what was asked for",
				"run this again at once, before etcd compacts its history")
		}
		c.Conclude(Undeleted, Failed)
	}
	plan.conclude()
	return nil
}
