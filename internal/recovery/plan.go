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
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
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
	// For a cluster, it vouches that the nodes which stay silent are gone.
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
	live     map[ordering.ID]*unstructured.Unstructured
	restores []velerov1.Restore
	// backups are newest first.
	backups []velerov1.Backup
	veleros kube.Memo[string, report.Findings]
}

func (r *Restorer) newPlanner(ctx context.Context) (p *planner, err error) {
	p = &planner{Restorer: r, live: map[ordering.ID]*unstructured.Unstructured{}}
	if p.backups, err = r.Velero.List(ctx); err != nil {
		return nil, err
	}
	if p.here, err = job.SiteID(ctx, r.Client); err != nil {
		return nil, err
	}
	clusters, err := r.Client.All(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	for _, cluster := range clusters {
		p.live[ordering.IDOf(cluster)] = cluster
	}
	var list velerov1.RestoreList
	if err := r.Client.List(ctx, &list, client.InNamespace(r.Velero.Namespace), client.HasLabels{restoreOfLabel}); err != nil {
		return nil, fmt.Errorf("listing Restores: %w", err)
	}
	p.restores = list.Items
	return p, nil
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
	survey := p.survey()
	survey.Names, survey.Backup, survey.Before = r.Names, r.Backup, r.Before
	choices, general, err := survey.Choose(ctx)
	if err != nil {
		return nil, err
	}
	if r.Backup != "" || !r.Before.IsZero() {
		p.findNewest(ctx, choices)
	}
	var clusters []*Cluster
	for _, choice := range choices {
		c := newCluster(choice.ID)
		if len(r.Names) == 0 && choice.Live && choice.Backup == nil && len(choice.PassedOver) == 0 &&
			p.lastRestore(c, "") == nil {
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

// survey returns one of every backup, which previews this restore.
func (r *Restorer) survey() *check.Survey {
	survey := r.Site.survey()
	survey.NewHosts = r.AllowNewNodes
	return survey
}

// survey returns one of every backup, which previews a restore onto this management cluster.
func (s Site) survey() *check.Survey {
	return &check.Survey{
		Options: check.Options{Now: time.Now(), Target: s.Client, VeleroLooksToo: true, OnlyHere: true},
		Client:  s.Client, Velero: s.Velero, Parallel: readAtOnce,
	}
}

// backupsOf returns a survey of one cluster's backups, which previews no restore.
func (s Site) backupsOf(c *Cluster, need check.Need) *check.Survey {
	survey := s.survey()
	survey.Names, survey.Need, survey.Target = []string{c.key().String()}, need, nil
	return survey
}

func (p *planner) planCluster(ctx context.Context, c *Cluster, choice check.Choice) error {
	begunFrom, settled, err := p.inspectExisting(ctx, c)
	if settled || err != nil {
		return err
	}
	if begunFrom != nil {
		survey := p.survey()
		survey.Names, survey.Backup = []string{c.key().String()}, begunFrom.Name
		choices, _, err := survey.Choose(ctx)
		if err != nil {
			return err
		}
		p.findNewest(ctx, choices)
		choice = choices[0]
	}
	if !c.adopt(choice) {
		return nil
	}
	why := mayRun(choice.Newest, p.here)
	if choice.Unsure != nil {
		why = "may have moved since this backup, and a newer one that would tell cannot be read (" +
			choice.Unsure.Error() + ")"
	}
	if why != "" && !p.SourceIsDown {
		c.add(report.SourceMayRun, why+"; if that copy runs, two control planes will fight over the nodes",
			"run `"+report.Program()+" fence` there, or make sure that it is off and stays off; then give --source-is-down")
	}

	p.checkVelero(ctx, c, choice.Backup)

	cluster := choice.View.Cluster
	elsewhere := sourceOf(check.Taken{Backup: choice.Backup, Cluster: cluster.Unstructured}) != p.here
	c.restore = p.newRestore(c, choice.Backup, choice.View.Namespaces())
	c.restore.Annotations[hypershift.WaitForNodesAnnotation] = "true"
	if c.Findings.Has(report.HostReplaced) {
		c.restore.Annotations[hypershift.AllowNewHostsAnnotation] = "true"
	}
	if elsewhere && cluster.UsesPrivateLink() {
		// These name the old load balancer. HyperShift would adopt the old
		// management cluster's endpoint service, and lose it at that one's teardown.
		c.restore.Spec.ExcludedResources = []string{"awsendpointservices." + hypershift.Group}
	}
	c.Restore, c.ManualSteps = c.restore.Name, manualSteps(cluster, elsewhere)
	c.Plan = []string{fmt.Sprintf("Create Restore %s/%s, of the namespaces %s.", c.restore.Namespace, c.restore.Name,
		strings.Join(c.restore.Spec.IncludedNamespaces, ", "))}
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
	return []string{"Keep auto-repair off until the nodes are back, and verify the cluster.", r.planReplacing()}
}

// adopt takes over what the survey found, and reports whether there is a backup.
func (c *Cluster) adopt(choice check.Choice) bool {
	c.Backup, c.Checks = choice.Result.Backup, choice.Result.Checks
	c.Findings = slices.Concat(c.Findings, choice.Result.Findings, choice.PassedOver)
	// These tell how to write a Restore, and the command's own is written so.
	c.Findings = slices.DeleteFunc(c.Findings, func(f report.Finding) bool {
		return f.Code == report.AutoRepairRisk ||
			f.Code == report.NeighbourLeftAlone && f.ID.GroupResource == hypershift.HostedClusters
	})
	if choice.Backup == nil {
		c.add(report.NoRestorableBackup, "has no restorable backup",
			"run `"+report.Program()+" check` on its backups to see why; "+
				"Velero needs up to a minute to find those of a new storage location")
		return false
	}
	return true
}

func isDeleting(obj *unstructured.Unstructured) bool { return obj.GetDeletionTimestamp() != nil }

// whyNotRunning says what keeps HyperShift from running a cluster as usual, or is "".
func whyNotRunning(cluster *unstructured.Unstructured) string {
	switch {
	case isDeleting(cluster):
		return "is being deleted"
	case fence.IsFenced(cluster):
		return "is fenced"
	case hold.IsHeld(cluster):
		return "is held by a restore"
	}
	return ""
}
