package protect

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Take creates a Backup, unless it exists, waits until it has ended, and judges the copy in the bucket.
func Take(ctx context.Context, pace job.Pace, c client.Client, velero *catalog.Velero, backup *velerov1.Backup, options check.Options) (*report.Report, error) {
	err := pace.Await(ctx, c, backup, func(context.Context) (string, error) {
		if phase.HasEnded(backup.Status.Phase) {
			return "", nil
		}
		return fmt.Sprintf("Backup %s, which is %s", backup.Name, cmp.Or(backup.Status.Phase, velerov1.BackupPhaseNew)), nil
	})
	if err != nil {
		return nil, err
	}
	pace.Say("checking Backup " + backup.Name)
	options.Now = time.Now()
	return check.Backup(ctx, velero.Source(backup), options)
}

// checkedAtOnce bounds the memory of the checks. Velero takes the backups in turn, so few wait.
const checkedAtOnce = 4

// takeAll puts a verdict for each cluster in the plan. One's failure stops no other.
func (r *Request) takeAll(ctx context.Context, p *Plan, deep bool) {
	// The plan's findings have been shown.
	p.Findings, p.Overview = nil, true
	// Once they all exist, Velero goes on even if this command does not.
	for _, b := range p.backups {
		_ = r.Await(ctx, r.Client, b.Backup, job.Exists) // Take tries again, and has the error
	}
	results := make([][]report.Cluster, len(p.backups))
	var taking errgroup.Group
	taking.SetLimit(checkedAtOnce)
	for i, b := range p.backups {
		taking.Go(func() error {
			result, err := Take(ctx, r.About(report.Some(keys(b.clusters))), r.Client, r.Velero, b.Backup, check.Options{Deep: deep})
			for _, cluster := range b.clusters {
				results[i] = append(results[i], verdictOn(cluster, b.Backup, result, err))
			}
			return nil
		})
	}
	_ = taking.Wait()
	p.Clusters = slices.Concat(results...)
	p.Conclude(time.Now())
}

func verdictOn(cluster hypershift.Cluster, backup *velerov1.Backup, result *report.Report, err error) report.Cluster {
	id, verdict := ordering.IDOf(cluster.Unstructured), report.Cluster{Namespace: cluster.GetNamespace(), Name: cluster.GetName()}
	describe := "`velero backup describe " + backup.Name + " -n " + backup.Namespace + " --details`"
	if err != nil {
		verdict.Findings.On(report.StageFailed, id, "has no verdict on backup "+backup.Name+": "+err.Error(),
			"read "+describe+"; once that has ended, run `"+report.Program()+" check "+backup.Name+"`")
	} else if i := slices.IndexFunc(result.Clusters, func(c report.Cluster) bool {
		return c.Namespace == id.Namespace && c.Name == id.Name && c.Verdict != report.OnlyNeighbour
	}); i >= 0 {
		verdict = result.Clusters[i]
	} else {
		verdict.Findings.On(report.NoRestorableBackup, id, "is not in backup "+backup.Name, "read "+describe)
	}
	if err == nil {
		verdict.Findings = slices.Concat(verdict.Findings, result.Findings)
	}
	if verdict.Conclude(report.Restorable, report.NotRestorable); verdict.Verdict == report.Restorable {
		verdict.Backup = result.Backup
	}
	verdict.Live = new(true)
	return verdict
}

// Backer is the command backup. Each cluster gets a Backup of its own.
type Backer struct {
	Request
	// Method is "" for Velero's setting.
	Method hypershift.Method
	Deep   bool
}

// Plan only reads.
func (b *Backer) Plan(ctx context.Context) (*Plan, error) {
	location, err := b.location(ctx)
	if err != nil {
		return nil, err
	}
	_, clusters, err := b.clusters(ctx)
	if err != nil {
		return nil, err
	}
	p := &Plan{terms: keys(clusters)}
	if p.Findings, err = b.preflight(ctx, location, clusters, b.Method); err != nil {
		return nil, err
	}
	if len(clusters) == 0 {
		p.Findings.Add(report.NoHostedCluster, "this management cluster", "has no running hosted cluster that was asked for", "check --context and the selector")
	}
	for _, cluster := range clusters {
		backup := &velerov1.Backup{Spec: b.spec(location, cluster.GetNamespace(), cluster.ControlPlane())}
		backup.Namespace, backup.Name = location.Namespace, nameFor(cluster.GetName(), cluster.Key()+rand.Text())+time.Now().UTC().Format("-20060102150405")
		if b.Method != "" {
			kube.Annotate(backup, hypershift.MethodAnnotation, string(b.Method))
		}
		p.backups = append(p.backups, pending{backup, []hypershift.Cluster{cluster}})
	}
	p.Steps = []string{
		fmt.Sprintf("Back up %s to storage location %s/%s, and keep that for %s.", report.Some(keys(clusters)), location.Namespace, location.Name, report.Length(b.Keep)),
		"Check the copy in the bucket.",
	}
	p.Conclude(time.Now())
	return p, nil
}

// Run carries out the plan, and puts the outcome in it.
func (b *Backer) Run(ctx context.Context, p *Plan) error {
	b.takeAll(ctx, p, b.Deep)
	return nil
}
