package recovery

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// readAtOnce is how many backups are downloaded side by side.
const readAtOnce = 8

// Restorer is the command restore.
type Restorer struct {
	Site
	job.Pace
	// Names are NAME or NAMESPACE/NAME. None means every cluster that has a backup.
	Names []string
	// Backup and Before narrow the choice of backups.
	Backup string
	Before time.Time
	// Pool names a deleted NodePool to bring back, in place of its cluster.
	Pool string
	// AllowNewNodes lets a pool return although that removes or replaces live nodes.
	AllowNewNodes bool
	// SourceIsDown vouches that no other copy of the clusters can run.
	SourceIsDown bool
	// NoWait ends Run once a cluster's objects are in and released.
	NoWait bool
}

// planner is what one Plan has read of the management cluster.
type planner struct {
	*Restorer
	here     string
	live     objects
	restores []velerov1.Restore
	// backups are newest first.
	backups []velerov1.Backup
	listed  kube.Memo[*velerov1.Backup, []catalog.ListedCluster]
	plugins kube.Memo[string, report.Findings]
}

func (r *Restorer) newPlanner(ctx context.Context) (p *planner, err error) {
	p = &planner{Restorer: r, live: objects{}}
	if p.backups, err = r.Velero.List(ctx); err != nil {
		return nil, err
	}
	if p.here, err = r.identity(ctx); err != nil {
		return nil, err
	}
	clusters, err := r.Client.All(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		p.live[ordering.IDOf(cluster)] = cluster
	}
	p.restores, err = r.listRestores(ctx)
	return p, err
}

func (s Site) listRestores(ctx context.Context) ([]velerov1.Restore, error) {
	var list velerov1.RestoreList
	if err := s.Client.List(ctx, &list, client.InNamespace(s.Velero.Namespace), client.HasLabels{restoreOfLabel}); err != nil {
		return nil, fmt.Errorf("listing Restores: %w", err)
	}
	return list.Items, nil
}

// Plan chooses each cluster's backup, checks it against this management cluster,
// and says what Run would do. It changes nothing.
func (r *Restorer) Plan(ctx context.Context) (*Result, error) {
	p, err := r.newPlanner(ctx)
	if err != nil {
		return nil, err
	}
	if r.Pool != "" {
		return p.planPool(ctx)
	}
	choices, general, err := p.choose(ctx, r.Names, r.Backup, r.Before)
	if err != nil {
		return nil, err
	}
	var clusters []*Cluster
	for _, choice := range choices {
		c := newCluster(choice.ID)
		if len(r.Names) == 0 && choice.Live && choice.Backup == nil && len(choice.PassedOver) == 0 && p.lastRestore(c, "") == nil {
			continue // no backup is of it
		}
		if err := p.planCluster(ctx, c, choice); err != nil {
			c.fail(ctx, "being planned", err)
		}
		if c.Verdict != Skipped {
			c.Conclude(Planned, Refused)
		}
		clusters = append(clusters, c)
	}
	if len(clusters) == 0 {
		general.Add(report.NoHostedCluster, "this management cluster", "knows no backup of a hosted cluster",
			"check --context and --velero-namespace; Velero needs up to a minute to find the backups of a new storage location")
	}
	return newResult(general, clusters...), nil
}

func (p *planner) choose(ctx context.Context, names []string, backup string, before time.Time) ([]check.Choice, report.Findings, error) {
	survey := check.Survey{
		Options: check.Options{Now: time.Now(), Target: p.Client}, Client: p.Client, Velero: p.Velero,
		Names: names, Backup: backup, Before: before, Parallel: readAtOnce,
	}
	return survey.Choose(ctx)
}

func (p *planner) planCluster(ctx context.Context, c *Cluster, choice check.Choice) error {
	begunFrom, settled, err := p.inspectExisting(ctx, c)
	if settled || err != nil {
		return err
	}
	if begunFrom != nil {
		choices, _, err := p.choose(ctx, []string{c.key().String()}, begunFrom.Name, time.Time{})
		if err != nil {
			return err
		}
		choice = choices[0]
	}
	if !c.adopt(choice) {
		return nil
	}
	last, err := p.lastBackupOf(ctx, c.id(), backupOfCluster{choice.Backup, choice.Archived})
	why := last.mayRun(p.here)
	if err != nil {
		why = "may have moved since this backup, and a newer one that would tell cannot be read (" + err.Error() + ")"
	}
	if why != "" && !p.SourceIsDown {
		c.add(report.SourceMayRun, why+"; if that copy runs, two control planes will fight over the nodes",
			"run `"+report.Program()+" fence` there, or make sure that it is off and stays off; then give --source-is-down")
	}

	cluster := hypershift.Cluster{Unstructured: choice.Archived}
	elsewhere := backupOfCluster{choice.Backup, choice.Archived}.source() != p.here
	c.restore = p.newRestore(c, choice.Backup, c.namespacesOf(choice.Objects))
	c.restore.Annotations[hypershift.WaitForNodesAnnotation] = "true"
	if elsewhere && usesPrivateLink(cluster) {
		// These name the old load balancer. HyperShift would adopt the old
		// management cluster's endpoint service, and lose it at that one's teardown.
		c.restore.Spec.ExcludedResources = []string{"awsendpointservices." + hypershift.Group}
	}
	p.checkPlugin(ctx, c)
	c.Restore, c.ManualSteps = c.restore.Name, manualSteps(cluster, elsewhere)
	c.Plan = []string{fmt.Sprintf("Create Restore %s/%s, of the namespaces %s.", c.restore.Namespace, c.restore.Name, strings.Join(c.restore.Spec.IncludedNamespaces, ", "))}
	if begunFrom != nil {
		c.Plan[0] += " It finishes an earlier one of the same backup."
		c.Findings = slices.DeleteFunc(c.Findings, func(f report.Finding) bool { return f.Code == report.ObjectExists })
	}
	c.Plan = append(c.Plan, p.planFollowing()...)
	return nil
}

func (r *Restorer) planFollowing() []string {
	if r.NoWait {
		return []string{"Wait until its objects are in and released."}
	}
	if r.Pool != "" {
		return []string{"Wait for the pool's nodes, and verify the cluster."}
	}
	return []string{"Keep auto-repair off until the nodes are back, and verify the cluster."}
}

// adopt takes over what the survey found, and reports whether there is a backup.
func (c *Cluster) adopt(choice check.Choice) bool {
	c.Backup, c.Checks = choice.Result.Backup, choice.Result.Checks
	c.Findings = slices.Concat(c.Findings, choice.Result.Findings, choice.PassedOver)
	// These tell how to write a Restore, and the command's own is written so.
	c.Findings = slices.DeleteFunc(c.Findings, func(f report.Finding) bool {
		return f.Code == report.AutoRepairRisk || f.Code == report.NeighbourLeftAlone && f.ID.GroupResource == hypershift.HostedClusters
	})
	if choice.Backup == nil || choice.Archived == nil {
		c.add(report.NoRestorableBackup, "has no restorable backup", "run `"+report.Program()+" check` on its backups to see why; Velero needs up to a minute to find those of a new storage location")
		return false
	}
	return true
}

// namespacesOf returns the cluster's two namespaces, and those of the objects.
// Naming the control plane's is what makes the others in the first neighbours.
func (c *Cluster) namespacesOf(members []ordering.ID) []string {
	namespaces := []string{c.Namespace, c.controlPlane()}
	for _, id := range members {
		if id.Namespace != "" && !slices.Contains(namespaces, id.Namespace) {
			namespaces = append(namespaces, id.Namespace)
		}
	}
	return namespaces
}

func isDeleting(obj *unstructured.Unstructured) bool { return obj.GetDeletionTimestamp() != nil }
