// Package recovery is the work of the commands restore, repair, undelete, move,
// fence, unfence and retire. Velero does each backup and restore; this package chooses, checks,
// creates and follows them. Each command has a Plan, which only reads, and a
// Run. All state is on the objects, so a Plan finds what an interrupted Run left.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Site is a management cluster.
type Site struct {
	Client *kube.Client
	Velero *catalog.Velero
}

// The verdicts that these commands add to those of verify.
const (
	Planned   report.Verdict = "planned"
	Refused   report.Verdict = "refused"
	Skipped   report.Verdict = "skipped"
	Released  report.Verdict = "released"
	Failed    report.Verdict = "failed"
	Fenced    report.Verdict = "fenced"
	Unfenced  report.Verdict = "unfenced"
	Retired   report.Verdict = "retired"
	Listed    report.Verdict = "listed"
	Undeleted report.Verdict = "undeleted"
	// Unchanged is for a command that has nothing to put back. It does not say that the cluster is healthy.
	Unchanged report.Verdict = "unchanged"
)

// Result is a command's plan, and after its Run the outcome. As JSON it has
// the names of a report.Report, and more.
type Result struct {
	OK   bool      `json:"ok"`
	Time time.Time `json:"time"`
	// Findings are those that belong to no one cluster.
	Findings report.Findings `json:"findings"`
	Clusters []*Cluster      `json:"clusters"`
}

// Cluster is the plan or the outcome for one hosted cluster.
type Cluster struct {
	report.Cluster
	// Plan says what the command does, and ManualSteps what it leaves to a person.
	Plan        []string `json:"plan,omitempty"`
	ManualSteps []string `json:"manualSteps,omitempty"`
	// Restore names Velero's Restore.
	Restore string      `json:"restore,omitempty"`
	DNS     []DNSRecord `json:"dns,omitempty"`
	// Objects are those that the command changes, and Kept those that retire leaves.
	Objects []string `json:"objects,omitempty"`
	Kept    []string `json:"kept,omitempty"`
	Move    *Moved   `json:"move,omitempty"`
	// Repairs is how the cluster differs from its backups.
	Repairs []*repair.Item `json:"repairs,omitempty"`
	// GuestObjects are those that undelete lists or puts back, and manifests the latter in full.
	GuestObjects []*undelete.Item `json:"guestObjects,omitempty"`
	manifests    []*unstructured.Unstructured

	restore *velerov1.Restore
	// terms are as for job.Plan, besides the backup, the Restore and the warnings.
	terms []string
	// resumed says that restore exists already.
	resumed bool
}

func newCluster(id ordering.ID) *Cluster {
	return &Cluster{Cluster: report.Cluster{Namespace: id.Namespace, Name: id.Name}}
}

func (c *Cluster) id() ordering.ID {
	return ordering.NewID(hypershift.HostedClusters, c.Namespace, c.Name)
}

func (c *Cluster) key() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.Name}
}

func (c *Cluster) controlPlane() string { return hypershift.ControlPlaneNamespace(c.Namespace, c.Name) }

func (c *Cluster) add(code report.Code, message, remedy string) {
	c.Findings.On(code, c.id(), message, remedy)
}

func (c *Cluster) hasErrors() bool { return c.Findings.HasErrors() }

// command spells a command on this cluster, for a remedy.
func (c *Cluster) command(verb, flags string) string {
	if flags != "" {
		flags = " " + flags
	}
	return "`" + report.Program() + " " + verb + " " + c.key().String() + flags + "`"
}

// fail records why a stage did not end.
func (c *Cluster) fail(ctx context.Context, stage string, err error) {
	const again = "run the same command again: it goes on from here"
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, job.ErrLockLost):
		c.add(report.ClusterLocked, "was taken over while "+stage+": "+cause.Error(), "find out who else is working on it")
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		c.add(report.TimedOut, fmt.Sprintf("ran out of time while %s: %v", stage, err), again)
	case cause != nil:
		c.add(report.StageFailed, "was interrupted while "+stage, again)
	default:
		c.add(report.StageFailed, fmt.Sprintf("failed while %s: %v", stage, err), "fix that and "+again)
	}
}

// allFindings returns the result's own findings, and then those of each cluster.
func (r *Result) allFindings() report.Findings {
	all := slices.Clone(r.Findings)
	for _, c := range r.Clusters {
		all = append(all, c.Findings...)
	}
	return all
}

func newResult(general report.Findings, clusters ...*Cluster) *Result {
	r := &Result{Findings: general, Clusters: append([]*Cluster{}, clusters...)}
	r.conclude()
	return r
}

func (r *Result) conclude() {
	r.Time, r.Findings = time.Now().UTC().Truncate(time.Second), r.Findings.Sorted()
	slices.SortFunc(r.Clusters, func(a, b *Cluster) int { return a.id().Compare(b.id()) })
	r.OK = !r.allFindings().HasErrors()
}

// Pending returns the clusters for which Run has something to do.
func (r *Result) Pending() []*Cluster {
	return slices.DeleteFunc(slices.Clone(r.Clusters), func(c *Cluster) bool { return c.Verdict != Planned })
}

// Terms implements job.Plan.
func (r *Result) Terms() map[types.NamespacedName][]string {
	terms := map[types.NamespacedName][]string{}
	for _, c := range r.Pending() {
		terms[c.key()] = slices.Concat(c.terms, job.TermsOf(c.Findings))
		if c.restore != nil {
			terms[c.key()] = append(terms[c.key()], "Restore "+c.restore.Name+" of backup "+c.restore.Spec.BackupName)
		}
	}
	return terms
}

// Refuse implements job.Plan.
func (r *Result) Refuse(cluster types.NamespacedName, code report.Code, message, remedy string) {
	for _, c := range r.Clusters {
		if c.key() == cluster {
			c.add(code, message, remedy)
			c.Conclude(Refused, Refused)
		}
	}
	r.conclude()
}

// Subjects returns the clusters that the plan is about.
func (r *Result) Subjects() (clusters []types.NamespacedName) {
	for _, c := range r.Clusters {
		clusters = append(clusters, c.key())
	}
	return clusters
}

// Succeeded reports whether the plan, or its outcome, has no error.
func (r *Result) Succeeded() bool { return r.OK }
