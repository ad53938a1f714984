package recovery

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Repairer is the command repair.
type Repairer struct {
	Site
	job.Pace
	Cluster ordering.ID
	// Named, unless empty, are the only objects to put back.
	Named []repair.Name
	// Backup and Before narrow the choice of backups.
	Backup string
	Before time.Time
	// Undo takes back the last repair.
	Undo          bool
	AllowNewNodes bool

	work *repair.Work
	// compared is the newest backup that the flags allow. It is nil for an undo.
	compared *catalog.Source
	// pools are the plans of restore --pool.
	pools []*Result
}

// Plan compares the cluster with its backups, and says what Run would put back. It changes nothing.
func (r *Repairer) Plan(ctx context.Context) (*Result, error) {
	c := newCluster(r.Cluster)
	is, err := live.Read(ctx, r.Client, r.Cluster)
	switch {
	case err != nil:
		return nil, err
	case !is.Exists():
		return nil, fmt.Errorf("HostedCluster %s does not exist; bring it back with %s", c.key(), c.command("restore", ""))
	case whyNotRunning(is.Cluster.Unstructured) != "":
		c.add(report.RepairRefused, whyNotRunning(is.Cluster.Unstructured)+", and repair is for a cluster that runs",
			"see "+c.command("verify", ""))
	default:
		r.work, r.pools = &repair.Work{Pace: r.Pace, Client: r.Client, Cluster: is.Cluster}, nil
		if err := r.planItems(ctx, c, is.View); err != nil {
			return nil, err
		}
		r.planSteps(c, is.View)
	}
	if c.Conclude(Planned, Refused); c.Verdict == Planned && len(c.Objects) == 0 {
		if err := r.verifyRest(ctx, c); err != nil {
			return nil, err
		}
		c.Conclude(Unchanged, report.Unhealthy)
	}
	return newResult(nil, c), nil
}

// verifyRest compares with the backup what repair does not put back, such as Services, hosts and Machines.
// It looks once, since no wait would mend those.
func (r *Repairer) verifyRest(ctx context.Context, c *Cluster) error {
	v := verify.Verifier{Client: r.Client, Velero: r.Velero, Cluster: r.Cluster, Backup: r.compared, HasLivedOn: true}
	if len(r.Named) == 0 && r.compared != nil {
		v.IfMissing = "repair does not put this back unasked; if HyperShift does not make it again, " +
			"name a Secret or ConfigMap, or restore another object with Velero from backup " + r.compared.Name()
	}
	health, err := v.Judge(ctx, false)
	if err == nil {
		c.Findings = append(c.Findings, health.AllFindings().Errors()...)
	}
	return err
}

func (r *Repairer) planItems(ctx context.Context, c *Cluster, is *hosted.View) (err error) {
	if r.Undo {
		if c.Repairs, c.Findings, err = r.work.PlanUndo(ctx, is); err == nil && len(c.Repairs) == 0 {
			c.add(report.RepairRefused, "has nothing that an undo could take back",
				"run it without --undo to see what differs")
		}
		return err
	}
	newest, err := r.chooseOwnBackup(ctx, c, is, r.Backup, r.Before, func(was *hosted.View) (report.Findings, bool) {
		return nil, was.HasControlPlane()
	})
	if newest.Backup == nil && err == nil {
		c.add(report.RepairRefused, "has no backup to compare with",
			"check --backup and --before; "+c.command("status", "")+" lists its backups")
	}
	if err != nil || c.hasErrors() {
		return err
	}
	backups, err := r.Velero.List(ctx)
	if err != nil {
		return err
	}
	comparison := repair.Comparison{
		Client: r.Client, Newest: newest, Only: r.Backup != "" || !r.Before.IsZero(), Named: r.Named,
		History: check.History{Velero: r.Velero, Backups: backups, Of: is},
	}
	items, findings, err := comparison.Items(ctx)
	if err != nil {
		return err
	}
	c.Backup, c.Findings = newest.Result.Backup, append(c.Findings, findings...)
	r.compared = r.Velero.Source(newest.Backup)
	if c.Repairs, err = r.work.PlanRepair(ctx, items); err != nil {
		return err
	}
	for _, item := range c.Repairs {
		if item.PutBack && item.IsPool() {
			if err := r.planPool(ctx, c, item); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Repairer) poolRestorer(pool string) *Restorer {
	return &Restorer{
		Site: r.Site, Pace: r.Pace, Names: []string{r.Cluster.Namespace + "/" + r.Cluster.Name}, Pool: pool,
		Backup: r.Backup, Before: r.Before, AllowNewNodes: r.AllowNewNodes, NoWait: true,
	}
}

func (r *Repairer) planPool(ctx context.Context, c *Cluster, item *repair.Item) error {
	plan, err := r.poolRestorer(item.ID.Name).Plan(ctx)
	if err != nil {
		return err
	}
	pool := plan.Clusters[0]
	if c.Findings = append(c.Findings, pool.Findings...); pool.Verdict == Planned {
		item.Backup, r.pools = pool.Backup.Name, append(r.pools, plan)
		c.Plan, c.terms = append(c.Plan, pool.Plan[0]), append(c.terms, plan.Terms()[c.key()]...)
	}
	return nil
}

func (r *Repairer) planSteps(c *Cluster, is *hosted.View) {
	var written []string
	for _, item := range c.Repairs {
		if !item.PutBack {
			continue
		}
		c.Objects, c.terms = append(c.Objects, item.Object), append(c.terms, item.Object+" from backup "+item.Backup)
		if !item.IsPool() {
			written = append(written, item.Argument())
		}
		switch {
		case item.Harm == "":
		case r.AllowNewNodes:
			c.Findings.On(report.RepairHasSideEffect, item.ID, "goes back, which "+item.Harm,
				"if that is not wanted, name only the other objects")
		default:
			c.Findings.On(report.RepairReplacesNodes, item.ID, "would go back, which "+item.Harm,
				"accept that with --allow-new-nodes, or name only the other objects")
		}
	}
	var steps []string
	if r.Undo {
		steps = []string{"Take back the last repair of " + strings.Join(written, ", ") + "."}
	} else if len(written) > 0 {
		steps = []string{"Put back " + strings.Join(written, ", ") + ". Keep what that replaces, for " +
			c.command("repair", "--undo") + "."}
	}
	if r.work.ChangesSigner() {
		c.ManualSteps = []string{"Afterwards run " + c.command("backup", "") + ": backups since the change have the other signer.",
			"Fetch the admin kubeconfig again, if yours is newer than the change."}
		if r.work.Reissues() {
			steps = append(steps,
				"Delete each certificate that a replaced signer has issued, so that HyperShift issues it again.")
		} else {
			c.ManualSteps = append(c.ManualSteps,
				"HyperShift does not issue this cluster's certificates. Replace those of the other signer.")
		}
		steps = append(steps, "Restart the control plane, one Pod after the other.")
		c.terms = append(c.terms, "a restart of the control plane")
		if is.Paused {
			c.add(report.RepairRefused, "is paused, so HyperShift would not issue its certificates again",
				"remove its spec.pausedUntil")
		}
	}
	if c.Plan = append(steps, c.Plan...); len(c.Objects) > 0 {
		c.Plan = append(c.Plan, "Verify the cluster.")
	}
}

// Run writes the objects, and creates each pool's Restore.
func (r *Repairer) Run(ctx context.Context, plan *Result) error {
	for _, c := range plan.Pending() {
		// The plan's findings have been shown.
		c.Findings = nil
		if failed, err := r.Steps(ctx, r.work.Steps()...); err != nil {
			c.fail(ctx, failed, err)
			c.Conclude(Failed, Failed)
			continue
		}
		for _, pool := range r.pools {
			if err := r.poolRestorer("").Run(ctx, pool); err != nil {
				return err
			}
		}
	}
	plan.conclude()
	return nil
}

// Follow waits for the pools, and verifies the cluster.
func (r *Repairer) Follow(ctx context.Context, plan *Result) {
	for _, c := range plan.Pending() {
		for _, pool := range r.pools {
			r.poolRestorer(pool.Clusters[0].restore.Annotations[poolAnnotation]).Follow(ctx, pool)
			c.Findings = append(c.Findings, pool.Clusters[0].Findings...)
		}
		// What an undo brings back may well be broken, so that is judged only once.
		(&follower{Restorer: r.poolRestorer(""), Cluster: c, pace: r.About(c.key().String()), livedOn: true,
			once: r.Undo}).verify(ctx)
		if !r.Undo && !c.hasErrors() {
			if err := r.Do(ctx, func(ctx context.Context) error { return r.verifyRest(ctx, c) }); err != nil {
				c.fail(ctx, "being verified", err)
			}
			c.Conclude(report.Healthy, report.Unhealthy)
		}
	}
	plan.conclude()
}
