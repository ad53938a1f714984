// Package verify judges a live hosted cluster after a restore, and mends what
// a dead restore left.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Verifier judges one hosted cluster.
type Verifier struct {
	Client  *kube.Client
	Cluster ordering.ID
	// Backup is what to compare with. If it is nil, Velero is asked for the
	// backup that the HostedCluster's label names.
	Backup *catalog.Source
	Velero *catalog.Velero

	Fix, DryRun bool
	// AllowNewNodes lets Fix release a cluster although that replaces nodes.
	AllowNewNodes bool

	before  *hosted.View
	objects int // in the backup
	// noBackup says why there is no before, once a backup was looked for.
	noBackup error
	fixes    []report.Fix
}

// Once judges the cluster as it is now.
func (v *Verifier) Once(ctx context.Context) (*report.Report, error) {
	if err := v.loadGiven(ctx); err != nil {
		return nil, err
	}
	s, err := read(ctx, v.Client, v.Cluster, time.Now())
	if err != nil {
		return nil, err
	}
	if s.absent() {
		return nil, v.notFound(ctx)
	}
	return v.judge(ctx, s)
}

// Wait judges the cluster at each interval until it is healthy or the time is
// up, and returns the last report. It tells progress of each change.
func (v *Verifier) Wait(ctx context.Context, timeout, interval time.Duration, progress func(string)) (*report.Report, error) {
	if err := v.loadGiven(ctx); err != nil {
		return nil, err
	}
	deadline, told := time.Now().Add(timeout), ""
	for first := true; ; first = false {
		var result *report.Report
		s, err := read(ctx, v.Client, v.Cluster, time.Now())
		if err == nil {
			result, err = v.judge(ctx, s)
		}
		left := time.Until(deadline)
		// A server that answered once is expected back; a refusal will not pass.
		if err == nil && result.OK || err != nil && (first || apierrors.IsForbidden(err)) || left <= 0 {
			return result, err
		}
		if status := waitingFor(result, err); status != told {
			told = status
			progress(status)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(min(interval, left)):
		}
	}
}

func waitingFor(result *report.Report, err error) string {
	if err != nil {
		return "will try again: " + err.Error()
	}
	var pending []string
	for _, check := range result.Clusters[0].Checks {
		if check.Result == report.Error {
			pending = append(pending, strings.TrimSuffix(fmt.Sprintf("%s (%s)", check.Name, check.Detail), " ()"))
		}
	}
	return "waiting for " + strings.Join(pending, ", ")
}

func (v *Verifier) judge(ctx context.Context, s *state) (*report.Report, error) {
	if v.Fix {
		var err error
		if s, err = v.fix(ctx, s); err != nil {
			return nil, err
		}
	}
	s.checkHolds()
	if s.exists() {
		s.checkEtcd()
		s.checkControlPlane()
		s.checkPools()
		v.loadLabelled(ctx, s)
		s.checkNodes(v.before, v.noBackup)
	} else {
		s.result.Looked(report.AreaControlPlane, "no HostedCluster")
		s.add(report.ClusterMissing, s.id, "does not exist", "wait for the restore; if it has ended, read its errors with `velero restore describe` and run it again")
	}
	s.result.Conclude(report.Healthy, report.Unhealthy)
	result := &report.Report{Clusters: []report.Cluster{s.result}, Fixes: slices.Clone(v.fixes)}
	if v.before != nil {
		result.Backup = v.Backup.Describe(v.objects)
	}
	result.Conclude(s.now)
	return result, nil
}

func (v *Verifier) notFound(ctx context.Context) error {
	problem := "there is no HostedCluster " + v.Cluster.Namespace + "/" + v.Cluster.Name
	var names []string
	// The list is only a hint, so an error in getting it is not worth a word.
	clusters, _ := v.Client.AllMetadata(ctx, hypershift.HostedClusters, "")
	for _, cluster := range clusters {
		names = append(names, hypershift.Cluster{Unstructured: cluster}.Key())
	}
	if len(names) > 0 {
		problem += ", only " + report.Some(names)
	}
	return errors.New(problem + "; check the name and --context, or add --wait if the restore has yet to create it")
}

// loadGiven reads a backup that the user named. Failing to is an error.
func (v *Verifier) loadGiven(ctx context.Context) error {
	if v.Backup == nil || v.before != nil {
		return nil
	}
	inv, err := archived.Load(func(visit archive.Visitor) (archive.Summary, error) { return v.Backup.Read(ctx, visit) }, archived.Options{Contents: true})
	if err != nil {
		return err
	}
	before := inv.View(v.Cluster, v.Backup.Name())
	if !before.Exists() {
		return fmt.Errorf("%s does not hold HostedCluster %s/%s", v.Backup, v.Cluster.Namespace, v.Cluster.Name)
	}
	v.before, v.objects = before, inv.Objects
	return nil
}

// loadLabelled reads the backup that the cluster was restored from. That may
// have expired long ago, so failing to is only a finding.
func (v *Verifier) loadLabelled(ctx context.Context, s *state) {
	// In a wait, a failed attempt is repeated only once all else is well.
	if v.before != nil || v.noBackup != nil && s.result.Findings.Count(report.Error) > 0 {
		return
	}
	name := s.cluster.GetLabels()[velerov1.BackupNameLabel]
	if name == "" {
		v.noBackup = errors.New("it has no label " + velerov1.BackupNameLabel + ", so no restore created it")
		return
	}
	backup, err := v.Velero.Find(ctx, name)
	if err == nil {
		v.Backup = v.Velero.Source(backup)
		err = v.loadGiven(ctx)
	}
	v.noBackup = err
}
