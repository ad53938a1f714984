// Package protect is the work of the commands protect and backup. Velero's Schedules
// and Backups are their only state. They write nothing to a hosted cluster.
package protect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Request says which clusters to back up, where to, and for how long.
type Request struct {
	job.Pace
	Client *kube.Client
	Velero *catalog.Velero
	// Names are those of live HostedClusters. Without any, Selector picks among all.
	Names    []ordering.ID
	Selector *metav1.LabelSelector
	// Location is "" for Velero's default one.
	Location string
	Keep     time.Duration
}

// Plan is what protect or backup will do, and afterwards what it did. As JSON it
// has the names of a report.Report, and more.
type Plan struct {
	report.Report
	Steps []string `json:"plan"`
	// Schedules names those that protect writes, leaves as they are, or removes.
	Schedules []string `json:"schedules,omitempty"`

	wanted  []*velerov1.Schedule
	changes []change
	backups []pending
	outcome string
	terms   []string
}

// pending is a Backup to take, and the clusters that must be restorable from it.
type pending struct {
	*velerov1.Backup
	clusters []hypershift.Cluster
}

// Terms implements job.Plan. The plan stands or falls as a whole.
func (p *Plan) Terms() map[types.NamespacedName][]string {
	if !p.OK || len(p.changes)+len(p.backups) == 0 {
		return nil
	}
	return map[types.NamespacedName][]string{{}: slices.Concat(p.terms, job.TermsOf(p.Findings))}
}

// Refuse implements job.Plan.
func (p *Plan) Refuse(_ types.NamespacedName, code report.Code, message, remedy string) {
	p.Findings.Add(code, "the fleet", message, remedy)
	p.Conclude(time.Now())
}

// Subjects returns none, as no cluster is locked.
func (p *Plan) Subjects() []types.NamespacedName { return nil }

// Succeeded reports whether the plan, or its outcome, has no error.
func (p *Plan) Succeeded() bool { return p.OK }

// DrawPlan shows what Run would do, or why it would not.
func (p *Plan) DrawPlan(page *report.Page) {
	switch {
	case !p.OK:
		page.Title("Refused; nothing was changed")
	case len(p.Terms()) == 0:
		page.Title("Nothing to change")
	default:
		page.Title("The plan")
	}
	if p.OK && len(p.Steps) > 0 {
		page.Steps(p.Steps...)
	}
	page.Findings(p.Findings)
}

// DrawOutcome shows what Run did.
func (p *Plan) DrawOutcome(page *report.Page) {
	if p.outcome != "" {
		page.Text(p.outcome)
	}
	if len(p.Clusters) == 0 {
		page.Findings(p.Findings)
		return
	}
	page.Report(&p.Report)
}

// clusters returns every live HostedCluster, and those that were asked for. A
// selector passes over a fenced one, as our Schedules do.
func (r *Request) clusters(ctx context.Context) (live []*unstructured.Unstructured, chosen []hypershift.Cluster, err error) {
	if live, err = r.Client.All(ctx, hypershift.HostedClusters, ""); err != nil {
		return nil, nil, err
	}
	selection := scope.OfBackup(&velerov1.Backup{Spec: velerov1.BackupSpec{LabelSelector: r.selector()}})
	for _, cluster := range live {
		if slices.Contains(r.Names, ordering.IDOf(cluster)) ||
			len(r.Names) == 0 && cluster.GetDeletionTimestamp() == nil && selection.SelectsLabels(cluster.GetLabels()) {
			chosen = append(chosen, hypershift.Cluster{Unstructured: cluster})
		}
	}
	return live, chosen, nil
}

func (r *Request) selector() *metav1.LabelSelector {
	selector := cmp.Or(r.Selector, &metav1.LabelSelector{}).DeepCopy()
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: hypershift.FencedLabel, Operator: metav1.LabelSelectorOpDoesNotExist})
	return selector
}

// spec selects only HostedClusters, and the plugin adds the rest of each. So Velero takes
// no snapshot of etcd's volumes unless the plugin wants one.
func (r *Request) spec(location *velerov1.BackupStorageLocation, namespaces ...string) velerov1.BackupSpec {
	return velerov1.BackupSpec{
		IncludedNamespaces: namespaces, IncludedResources: []string{hypershift.HostedClusters.String()},
		StorageLocation: location.Name, SnapshotMoveData: new(true), TTL: metav1.Duration{Duration: r.Keep},
	}
}

// nameFor leaves room for the time that Velero adds, in the 63 characters of a label.
func nameFor(readable, distinct string) string {
	sum := sha256.Sum256([]byte(distinct))
	return fmt.Sprintf("%s-%x", strings.TrimRight(fmt.Sprintf("%.40s", strings.ReplaceAll(readable, ".", "-")), "-"), sum[:3])
}

func keys(clusters []hypershift.Cluster) (names []string) {
	for _, cluster := range clusters {
		names = append(names, cluster.Key())
	}
	return names
}
