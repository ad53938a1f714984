package protect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Unknown is the verdict on a cluster whose backup could not be taken, awaited or read.
const Unknown report.Verdict = "unknown"

// Take creates a Backup, unless it exists, waits until it has ended, and judges the copy in the bucket.
func Take(
	ctx context.Context, pace job.Pace, c client.Client, velero *catalog.Velero, backup *velerov1.Backup,
	options check.Options,
) (*report.Report, error) {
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
func (r *Request) takeAll(ctx context.Context, p *Plan, options check.Options) {
	// Once they all exist, Velero goes on even if this command does not.
	for _, b := range p.backups {
		_ = r.Await(ctx, r.Client, b.Backup, job.Exists) // Take tries again, and has the error
	}
	results := make([][]report.Cluster, len(p.backups))
	var taking errgroup.Group
	taking.SetLimit(checkedAtOnce)
	for i, b := range p.backups {
		taking.Go(func() error {
			subject := report.Plural(len(b.clusters), "cluster")
			if len(b.clusters) == 1 {
				subject = b.clusters[0].Key()
			}
			result, err := Take(ctx, r.About(subject), r.Client, r.Velero, b.Backup, options)
			for _, cluster := range b.clusters {
				results[i] = append(results[i], verdictOn(cluster, b.Backup, result, err))
			}
			return nil
		})
	}
	_ = taking.Wait()
	p.Clusters = append(p.Clusters, slices.Concat(results...)...)
	p.Conclude(time.Now())
}

// verdictOn picks one cluster out of what Take returned.
func verdictOn(cluster hypershift.Cluster, backup *velerov1.Backup, result *report.Report, err error) report.Cluster {
	id := ordering.IDOf(cluster.Unstructured)
	verdict := report.Cluster{Namespace: id.Namespace, Name: id.Name}
	read := "read `velero backup describe " + backup.Name + " -n " + backup.Namespace + " --details`"
	if err != nil {
		verdict.Backup = &report.Backup{Namespace: backup.Namespace, Name: backup.Name}
		verdict.Findings.On(report.StageFailed, id, "has no verdict on backup "+backup.Name+": "+err.Error(),
			"if that Backup exists, "+read+", and once it has ended run `"+report.Program()+" check "+backup.Name+"`")
		verdict.Conclude(Unknown, Unknown)
		return verdict
	}
	i := slices.IndexFunc(result.Clusters, func(c report.Cluster) bool {
		return isOf(c, cluster) && c.Verdict != report.OnlyNeighbour
	})
	if i >= 0 {
		verdict = result.Clusters[i]
	} else {
		verdict.Findings.On(report.NoRestorableBackup, id,
			"cannot be restored from backup "+backup.Name+", which lacks it", read)
	}
	verdict.Backup, verdict.Findings = result.Backup, slices.Concat(verdict.Findings, result.Findings)
	bad := Unknown
	if len(check.Faults(verdict.Findings)) > 0 {
		bad = report.NotRestorable
	}
	verdict.Conclude(report.Restorable, bad)
	return verdict
}
