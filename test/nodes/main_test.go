//go:build e2e

// Package nodes tests what a restore does to a hosted cluster's nodes, under the
// real Velero and Cluster API. The provider, the kubelets, the CSI driver and
// HyperShift's operator are modelled. No KubeVirt runs, and no etcd.
package nodes

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }

// recovery is one hosted cluster, dead on the source and managed on the target.
type recovery struct {
	hosted         *fixture.Cluster
	nodes          *cloud.Cloud
	manager        *cloud.Manager
	source, target *cluster.Velero
}

func startRecovery(t *testing.T, source, target *cluster.Velero, hosted *fixture.Cluster) *recovery {
	t.Helper()
	r := &recovery{hosted: hosted, nodes: cloud.New(t, hosted), source: source, target: target}
	source.Apply(t, hosted)
	r.manager = r.nodes.Manage(t, target.APIServer, model.Options{})
	model.PretendToFill(t, target.APIServer, hosted.ControlPlaneNamespace)
	return r
}

func (r *recovery) backUp(t *testing.T) *cluster.Backup {
	t.Helper()
	return r.source.Backup(t, r.hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
}

func restoreOf(backup *cluster.Backup) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}
}

// verify runs the command on the target, and requires its exit code and at
// least these findings.
func (r *recovery) verify(t *testing.T, flags string, exit int, want ...string) {
	t.Helper()
	r.run(t, r.target, "verify "+r.hosted.Namespace+"/"+r.hosted.Name+" "+flags, exit, want...)
}

func (r *recovery) run(t *testing.T, v *cluster.Velero, line string, exit int, want ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), cluster.Plugin(t), append(strings.Fields(line), "-o", "json")...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "KUBECONFIG=" + v.Kubeconfig}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if !errors.As(err, new(*exec.ExitError)) {
		cluster.Must(t, err)
	}
	var result struct {
		Clusters []struct{ Findings []struct{ Code string } }
	}
	if json.Unmarshal(out, &result) != nil || len(result.Clusters) != 1 || cmd.ProcessState.ExitCode() != exit {
		t.Errorf("%s: %v, want exit %d\n%s%s", line, err, exit, &stderr, out)
		return
	}
	for _, code := range want {
		if !slices.ContainsFunc(result.Clusters[0].Findings, func(f struct{ Code string }) bool { return f.Code == code }) {
			t.Errorf("%s does not find %s:\n%s", line, code, out)
		}
	}
}
