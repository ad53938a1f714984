package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// identity tells a cluster from an earlier one of the same name.
type identity struct{ clusterID, infraID string }

func identityOf(cluster *unstructured.Unstructured) identity {
	return identity{hypershift.String(cluster, "spec", "clusterID"), hypershift.String(cluster, "spec", "infraID")}
}

func (i identity) differs(other identity) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(i.clusterID, other.clusterID) || differ(i.infraID, other.infraID)
}

// Survey finds each hosted cluster's newest restorable backup.
type Survey struct {
	Options
	Client *kube.Client
	Velero *catalog.Velero
	// MaxAge, unless zero, is the age at which a live cluster's backup is an error.
	MaxAge time.Duration
	// Progress is told of each backup before it is looked at.
	Progress func(done, total int)

	rows    map[ordering.ID]*row
	settled map[string]bool // the control planes whose row has its backup
}

type row struct {
	result   report.Cluster
	live     bool
	identity identity
	// passedOver says why newer backups would not do.
	passedOver report.Findings
}

// Run goes through the backups from the newest, and downloads only those that
// could change the answer.
func (s *Survey) Run(ctx context.Context) (*report.Report, error) {
	s.rows, s.settled = map[ordering.ID]*row{}, map[string]bool{}
	live, err := s.Client.All(ctx, hypershift.HostedClusters, "")
	if err != nil {
		return nil, err
	}
	for _, cluster := range live {
		if id := ordering.IDOf(cluster); s.selects(id) && cluster.GetDeletionTimestamp() == nil {
			s.rows[id] = &row{live: true, identity: identityOf(cluster)}
		}
	}
	all, err := s.Velero.List(ctx)
	if err != nil {
		return nil, err
	}
	result := &report.Report{}
	silent := map[types.NamespacedName]bool{} // storage locations for which Velero does not answer
	var unanswered error
	read := 0
	for i := range all {
		object := &all[i]
		location := types.NamespacedName{Namespace: object.Namespace, Name: object.Spec.StorageLocation}
		b := &backup{Options: s.Options, source: s.Velero.Source(object)}
		if silent[location] || !b.checkStatus() || s.onlyForSettled(object) {
			continue
		}
		s.Progress(i, len(all))
		err := s.examine(ctx, b)
		if err == nil {
			read++
			continue
		}
		result.Findings.Add(report.BackupUnreadable, b.source.String(), "does not count, as it could not be read: "+err.Error(), "run `check "+object.Name+"` once that is mended")
		silent[location] = errors.Is(err, catalog.ErrNoAnswer)
		if errors.Is(err, catalog.ErrNoAccess) {
			unanswered = err
		}
	}
	if read == 0 && unanswered != nil {
		return nil, unanswered
	}
	if len(s.rows) == 0 {
		result.Findings.Add(report.NoHostedCluster, "this cluster", "has no hosted cluster, and no backup of one", "check --context and --velero-namespace")
	}
	for id, row := range s.rows {
		result.Clusters = append(result.Clusters, s.conclude(id, row))
	}
	result.Conclude(s.Now)
	return result, nil
}

// onlyForSettled judges by a Backup's filters, which costs no request.
func (s *Survey) onlyForSettled(backup *velerov1.Backup) bool {
	filter := scope.OfBackup(backup)
	return len(filter.Include) > 0 && !slices.ContainsFunc(filter.Include, func(entry string) bool {
		return !s.settled[entry] && (scope.IsGlob(entry) || len(filter.ControlPlanesOf(entry)) == 0)
	})
}

func (s *Survey) open(id ordering.ID) bool {
	return s.selects(id) && !s.settled[hypershift.ControlPlaneNamespace(id.Namespace, id.Name)]
}

func (s *Survey) examine(ctx context.Context, b *backup) error {
	listed, err := b.source.HostedClusters(ctx)
	if errors.Is(err, catalog.ErrNoAnswer) {
		return err
	}
	if err == nil && !slices.ContainsFunc(listed, func(name types.NamespacedName) bool {
		return s.open(ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name))
	}) {
		return nil
	}
	if err := b.load(ctx); err != nil {
		return err
	}
	for _, m := range b.members {
		if m.neighbour || !s.open(m.id) {
			continue
		}
		if s.rows[m.id] == nil {
			s.rows[m.id] = &row{}
		}
		r := s.rows[m.id]
		if r.identity.differs(m.identity) {
			r.passedOver.Add(report.BackupNotRestorable, b.source.String(), "is of an earlier cluster with this name", "take a backup of the present one")
			continue
		}
		result, err := b.judge(ctx, m, nil)
		if err != nil {
			return err
		}
		if result.Verdict != report.Restorable {
			worst := result.Findings[0]
			r.passedOver.Add(report.BackupNotRestorable, b.source.String(),
				fmt.Sprintf("has %s; the first is %s, on %s", report.Plural(result.Findings.Count(report.Error), "error"), worst.Code, worst.Object),
				"run `check NAME` on it for the findings and their remedies")
			continue
		}
		result.Backup, result.Findings = b.describe(), append(result.Findings, b.findings...)
		r.result, s.settled[m.controlPlane] = result, true
	}
	return nil
}

func (s *Survey) conclude(id ordering.ID, r *row) report.Cluster {
	result := r.result
	result.Namespace, result.Name, result.Live = id.Namespace, id.Name, &r.live
	result.Findings = append(result.Findings, r.passedOver...)
	verdict := report.Restorable
	// Backups of a cluster that was deleted on purpose must not alert for ever.
	switch {
	case result.Backup == nil && r.live:
		result.Findings.On(report.NoRestorableBackup, id, "has no restorable backup", "take one, and see that a Schedule covers this cluster")
		fallthrough
	case result.Backup == nil:
		verdict = report.NotRestorable
	case r.live && s.MaxAge > 0 && s.Now.Sub(result.Backup.Started) > s.MaxAge:
		result.Findings.On(report.BackupTooOld, id, fmt.Sprintf("its newest restorable backup, %s, is %s old, and the limit is %s",
			result.Backup.Name, duration.HumanDuration(s.Now.Sub(result.Backup.Started)), duration.HumanDuration(s.MaxAge)), "take a backup, and find out why its Schedule did not")
	}
	result.Conclude(verdict, verdict)
	return result
}
