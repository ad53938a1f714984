// Package verify judges a live hosted cluster after a restore, and fixes what a
// dead restore left.
package verify

import (
	"context"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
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
	// AllowNewNodes lets Fix release a cluster, and resume its auto-repair,
	// although that replaces nodes.
	AllowNewNodes bool
	// HasLivedOn says that the Machines and keys may by right differ from those of the backup.
	HasLivedOn bool
	// IfMissing, if set, is the remedy for an object that a running cluster lacks.
	IfMissing string
	// Pace is for the wait for the lock that Fix takes.
	Pace job.Pace

	before *backup
	// noBackup says why there is no before, once a backup was looked for.
	noBackup error
	// backups is shared by a fleet.
	backups *kube.Once[[]velerov1.Backup]
	fixes   []report.Fix
	changed bool
}

// Once judges the cluster as it is now. If there is no trace of it, the error is
// hypershift.ErrUnknownCluster.
func (v *Verifier) Once(ctx context.Context) (*report.Report, error) {
	s, err := v.read(ctx)
	if err != nil {
		return nil, err
	}
	if s.absent() {
		return nil, fmt.Errorf("%w %q", hypershift.ErrUnknownCluster, v.Cluster.Namespace+"/"+v.Cluster.Name)
	}
	return v.judgeState(ctx, s, true)
}

func (v *Verifier) read(ctx context.Context) (*state, error) {
	if err := v.loadGiven(ctx); err != nil {
		return nil, err
	}
	return read(ctx, v.Client, v.Cluster)
}

// Judge implements Judge.
func (v *Verifier) Judge(ctx context.Context, thorough bool) (*report.Report, error) {
	s, err := v.read(ctx)
	if err != nil {
		return nil, err
	}
	return v.judgeState(ctx, s, thorough)
}

func (v *Verifier) judgeState(ctx context.Context, s *state, thorough bool) (_ *report.Report, err error) {
	if v.Fix {
		if s, err = v.fix(ctx, s); err != nil {
			return nil, err
		}
	}
	switch {
	case s.Fenced: // it is meant to be down, so every other remedy would mislead
		s.result.Looked(report.AreaHolds, "fenced")
		s.addAll(fence.Judge(s.Cluster.Unstructured, s.pods))
	case !s.Exists():
		s.checkHolds()
		s.result.Looked(report.AreaControlPlane, "no HostedCluster")
		s.add(report.ClusterMissing, s.ID, "does not exist",
			"wait for the restore; if it has ended, read its errors with `velero restore describe` and run it again")
	default:
		if err := v.check(ctx, s, thorough); err != nil {
			return nil, err
		}
	}
	s.result.Conclude(report.Healthy, report.Unhealthy)
	result := &report.Report{Clusters: []report.Cluster{s.result}, Fixes: slices.Clone(v.fixes)}
	if v.before != nil {
		result.Backup = v.before.described
	}
	result.Conclude(s.now)
	return result, nil
}

func (v *Verifier) check(ctx context.Context, s *state, thorough bool) error {
	s.checkHolds()
	s.checkWhole(v.IfMissing)
	s.checkControlPlane()
	s.checkIgnition()
	s.checkAutoRepair()
	nodes := s.checkMachines()
	s.noteNewerInstances()
	if v.loadLabelled(ctx, s); v.before != nil {
		nodes += "; " + s.compare(v.before.View)
		if v.HasLivedOn {
			s.result.Findings = slices.DeleteFunc(s.result.Findings, func(f report.Finding) bool {
				return slices.Contains(differences, f.Code)
			})
		}
	} else {
		nodes += "; no backup to compare with"
		s.add(report.NodesNotChecked, s.ID,
			"its keys, config hashes and Machines were not compared with a backup: "+v.noBackup.Error(),
			"name one with "+s.command("--backup NAME"))
	}
	s.result.Looked(report.AreaNodes, nodes)
	if thorough || !s.hasErrors() {
		v.checkSigners(ctx, s)
	}
	s.checkEtcd(ctx, v.Client, thorough)
	findings, err := ManagedCluster(ctx, v.Client, s.Cluster)
	s.addAll(findings)
	return err
}

// differences are the findings on how nodes and keys differ from those of a backup.
var differences = []report.Code{
	report.MachinesReplaced, report.MachinesAdded, report.AgentChanged, report.ConfigHashChanged,
	report.HashInputChanged, report.PoolNotRestored,
	report.KeyChanged, report.LostMachinesReplaced,
}
