//go:build e2e

// Package whole tests that a restore releases a hosted cluster only when it is
// whole, and always when it is. Velero and Cluster API are real, and "no node
// is replaced" means that the modelled provider launched and terminated no
// instance. HyperShift's operator is modelled, and the fill of etcd only pretends.
package whole

import (
	"encoding/json"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }

// move is one hosted cluster on its way from the source to the target.
type move struct {
	*fixture.Cluster
	nodes          *cloud.Cloud
	source, target *cluster.Velero
	// manager runs on the target.
	manager *cloud.Manager
}

// newMove creates a hosted cluster on the source, where no controller runs. By
// default it has one pool, grown to three nodes.
func newMove(t *testing.T, source *cluster.Velero, opts fixture.Options, changes ...func(*fixture.Cluster)) *move {
	t.Helper()
	opts.Namespace = cluster.Name("clusters")
	if opts.Pools == nil {
		opts.Pools = []fixture.Pool{{Replicas: 3, Autoscaled: true, AutoRepair: true}}
	}
	m := &move{Cluster: fixture.New(opts).RetainVolumes(), source: source}
	for _, change := range changes {
		change(m.Cluster)
	}
	m.nodes = cloud.New(t, m.Cluster)
	source.Apply(t, m.Cluster)
	return m
}

func startSource(t *testing.T) *cluster.Velero {
	t.Helper()
	return cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
}

// startTarget starts Velero and the controllers on the target.
func (m *move) startTarget(t *testing.T, velero cluster.VeleroOptions, operator model.Options) {
	t.Helper()
	velero.Prefix = m.source.Prefix
	m.target = cluster.Target(t).StartVelero(t, velero)
	m.manager = m.nodes.Manage(t, m.target.APIServer, operator)
	model.PretendToFill(t, m.target.APIServer, m.ControlPlaneNamespace)
}

// backUp takes a backup that must complete.
func (m *move) backUp(t *testing.T) *cluster.Backup {
	t.Helper()
	return m.source.Backup(t, m.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
}

func restoreOf(backup *cluster.Backup) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}
}

// restore restores a backup, which must complete, and waits until the
// controllers have done all that they will.
func (m *move) restore(t *testing.T, backup *cluster.Backup) {
	t.Helper()
	m.target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted)
	m.settle(t)
}

func (m *move) settle(t *testing.T) {
	t.Helper()
	m.manager.Operator.Settle(t)
	m.manager.AwaitNodes(t)
	m.manager.Operator.Settle(t)
}

// wantIntact fails unless the cluster is on the target as it was on the source.
func (m *move) wantIntact(t *testing.T) {
	t.Helper()
	m.nodes.ExpectUntouched(t)
	expect.Unharmed(t, m.target.APIServer, m.manager.Operator, m.Cluster)
	expect.Restored(t, m.target.APIServer, m.Cluster)
}

// wantRefused fails unless a restore has failed, naming each of missing, and has
// left nothing on the target that controllers would act on.
func (m *move) wantRefused(t *testing.T, restore *cluster.Restore, missing ...string) {
	t.Helper()
	if restore.Status.Phase == velerov1.RestorePhaseCompleted {
		if len(m.manager.List(t, "MachineDeployment")) > 0 {
			m.settle(t)
		}
		t.Fatalf("the Restore is Completed without %q; launched %q, terminated %q", missing, m.nodes.Launched(), m.nodes.Terminated())
	}
	for _, name := range missing {
		expect.Message(t, restore.Failures(t), name)
	}
	m.manager.Operator.Settle(t)
	m.wantHeld(t)
}

// wantHeld fails unless the HostedCluster is held or absent, and Cluster API idle.
func (m *move) wantHeld(t *testing.T) {
	t.Helper()
	if hosted := m.target.Live(t, m.HostedCluster()); hosted != nil && expect.PauseOf(hosted) == "" {
		t.Fatalf("the HostedCluster is released: %v", hosted.GetAnnotations())
	}
	m.manager.AwaitPaused(t)
	m.nodes.ExpectUntouched(t)
}

func (m *move) key() string { return m.Namespace + "/" + m.Name }

// names returns the names of the cluster's objects of a kind.
func (m *move) names(kind string) (names []string) {
	for _, object := range m.All(kind) {
		names = append(names, object.GetName())
	}
	return names
}

// errorsOfCheck returns "Code: message" for each error that check finds in a backup.
func (m *move) errorsOfCheck(t *testing.T, backup *cluster.Backup) (found []string) {
	t.Helper()
	// The exit code only repeats the findings.
	out, _ := m.source.Command(t, cluster.Plugin(t), "check", backup.Name, "-o", "json").Output()
	var report struct {
		Clusters []struct {
			Findings []struct{ Code, Severity, Message string }
		}
	}
	if err := json.Unmarshal(out, &report); err != nil || len(report.Clusters) != 1 {
		t.Fatalf("check printed %q: %v", out, err)
	}
	for _, finding := range report.Clusters[0].Findings {
		if finding.Severity == "error" {
			found = append(found, finding.Code+": "+finding.Message)
		}
	}
	return found
}
