package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/release"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// ReleaseOp lifts the holds of a control plane's cluster.
type ReleaseOp struct{ ControlPlane string }

// Poll implements Operation.
func (op ReleaseOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	// A fill can change the HostedCluster, so it goes before the reading.
	filling, err := r.fillEtcd(ctx, op.ControlPlane)
	if err != nil {
		return operation.Progress{}, err
	}
	cluster, err := r.polled.ReadPlane(ctx, op.ControlPlane)
	if err != nil {
		return operation.Progress{}, err
	}
	if other, err := cluster.Holds.Creating(ctx, r.client, r.owner()); err != nil {
		return operation.Progress{}, err
	} else if other != nil {
		return operation.Pending(fmt.Sprintf("Restore %s/%s is still restoring the same cluster", other.Namespace,
			other.Name)), nil
	}
	if backup := r.otherBackupHolding(cluster); backup != "" {
		return operation.Finished("Still held", fmt.Sprintf("the hosted cluster in %s stays held: "+
			"its HostedCluster came from backup %s, and this restore did not take it over. "+
			"Fix the error for that HostedCluster, if there is one, and restore again. "+
			"To start with the etcd data of %[2]s instead, run `%s verify %s --fix`",
			op.ControlPlane, backup, report.Program(), cluster.Cluster.Key())), nil
	}
	for i, o := range cluster.Holds {
		// A restore that brings only what has no hold takes none over.
		if start := r.restore.Status.StartTimestamp; start != nil && o.Hold.Version != 0 && o.Hold.Restore != r.owner() &&
			!hold.InEffect(o.Unstructured, start.Time) {
			cluster.Holds[i].Hold.Lapsed = true
		}
	}
	cluster.NewHosts, _ = config.ParseSwitch(r.restore.Annotations[hypershift.AllowNewHostsAnnotation])
	plan := release.Decide(cluster, time.Now(), r.allowsNewNodes())
	switch {
	case filling.Failure != "":
		return operation.Finished("Failed", append(lostHolds(cluster, plan), filling.Failure)...), nil
	case !filling.Done && len(plan.Lost) == 0:
		return operation.Progress{
			Note: filling.Note, Completed: int64(filling.Filled), Total: int64(filling.Members), Units: "etcd members",
		}, nil
	}
	for _, finding := range plan.Waived {
		r.Log.Warnf("Releasing the hosted cluster in %s because of %s, although %s.",
			op.ControlPlane, hypershift.AllowNewNodesAnnotation, finding)
	}
	if !plan.Blocked() && slices.ContainsFunc(plan.Release, func(o hold.Object) bool {
		return o.ID().Group == hypershift.Group
	}) {
		if err := r.holdAutoRepair(ctx, op.ControlPlane); err != nil {
			return operation.Progress{}, err
		}
	}
	failures, err := r.failuresOf(ctx, cluster, plan)
	if err != nil {
		return operation.Progress{}, err
	}
	progress := operation.Finished("Still held", failures...)
	if _, err = plan.Apply(ctx, r.client); err == nil && !plan.Blocked() {
		progress, err = r.awaitNodes(ctx, op.ControlPlane, failures)
	}
	// A lost hold must be told now: no later poll would know of it.
	switch fix := "`" + report.Program() + " verify --fix --wait`"; {
	case len(plan.Lost) == 0:
	case err != nil:
		return operation.Finished("Failed",
			append(failures, fmt.Sprintf("the release broke off (%v); run %s to finish it", err, fix))...), nil
	case !progress.Done:
		progress.Done, progress.Failures = true, append(failures, "auto-repair stays off until "+fix+" has seen the nodes")
	}
	return progress, err
}

// otherBackupHolding returns the backup from which another restore created a held
// HostedCluster, unless that is this restore's. To release such a cluster would
// start it on other data than was asked for.
func (r *Run) otherBackupHolding(cluster *live.Cluster) string {
	for _, o := range cluster.Holds {
		backup := o.GetLabels()[velerov1.BackupNameLabel]
		if o.ID() == cluster.ID && o.Hold.Restore != r.owner() && backup != label.GetValidName(r.restore.Spec.BackupName) {
			return backup
		}
	}
	return ""
}

// mostNamed keeps an operation's error within what Velero shows.
const mostNamed = 20

func (r *Run) failuresOf(ctx context.Context, cluster *live.Cluster, plan release.Plan) ([]string, error) {
	failures := lostHolds(cluster, plan)
	if plan.Refusal != "" && (len(plan.Missing) == 0 || cluster.Fenced) {
		failures = append(failures,
			fmt.Sprintf("the hosted cluster in %s stays held: %s", cluster.ControlPlane, plan.Refusal))
	}
	if len(plan.Missing) > 0 {
		var missing []string
		for _, finding := range plan.Missing[:min(len(plan.Missing), mostNamed)] {
			missing = append(missing, finding.String())
			if finding.Code == report.ContentDiffers || finding.Code == report.AgentMissing {
				missing[len(missing)-1] += " (" + finding.Remedy + ")"
			}
		}
		if more := len(plan.Missing) - len(missing); more > 0 {
			missing = append(missing,
				fmt.Sprintf("and %d more, which `%s verify --fix --dry-run` lists", more, report.Program()))
		}
		failures = append(failures, fmt.Sprintf("the hosted cluster in %s stays held, because it is not whole: %s. "+
			"Restore again with what is missing, or with the annotation %s=true on the Restore, "+
			"which releases it as it is and can replace its nodes",
			cluster.ControlPlane, strings.Join(missing, "; "), hypershift.AllowNewNodesAnnotation))
	}
	for _, orphan := range plan.Orphans {
		failures = append(failures, orphan+". Restore again with the missing object")
	}
	settings, err := r.settings(ctx)
	for _, wrong := range settings.Errors {
		if wrong.AtRestore {
			failures = append(failures, wrong.Message+". This restore went on without that setting")
		}
	}
	return failures, err
}

func lostHolds(cluster *live.Cluster, plan release.Plan) []string {
	if len(plan.Lost) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s, before the cluster was whole, so HyperShift may have made new keys or machines. "+
		"Keep GitOps from writing to the cluster during a restore, and check that holdDuration is long enough; "+
		"then `%s verify %s/%s` shows what differs from the backup", report.Some(plan.Lost), report.Program(),
		cluster.ID.Namespace, cluster.ID.Name)}
}
