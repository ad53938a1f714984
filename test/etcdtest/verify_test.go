//go:build e2e

package etcdtest_test

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
)

func TestVerifyProvesOneEtcd(t *testing.T) {
	t.Parallel()
	api, c := cluster.Source(t), newHosted(cluster.Name("clusters"), "hosted", 3)
	e := etcdtest.Apply(t, api, c, etcdtest.V36)
	e.Grow(t, 1)
	file := e.Snapshot(t, "etcd-0")
	// verify fails t unless it ends with that code, and has those findings on etcd.
	verify := func(kubeconfig string, exit int, says string, want ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), cluster.Plugin(t), "verify", c.Namespace+"/"+c.Name, "-o", "json")
		var stderr strings.Builder
		cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + t.TempDir()}, &stderr
		out, _ := cmd.Output()
		var result struct {
			Clusters []struct{ Findings []struct{ Code string } }
		}
		if err := json.Unmarshal(out, &result); err != nil {
			t.Fatalf("%v\n%s%s", err, out, &stderr)
		}
		var got []string
		for _, finding := range result.Clusters[0].Findings {
			if strings.HasPrefix(finding.Code, "Etcd") {
				got = append(got, finding.Code)
			}
		}
		if cmd.ProcessState.ExitCode() != exit || !slices.Equal(got, want) || !strings.Contains(string(out), says) {
			t.Errorf("exit %d with %q, want %d with %q and the words %q:\n%s", cmd.ProcessState.ExitCode(), got, exit, want, says, out)
		}
	}
	verify(api.Kubeconfig, 0, "3 equal hashes at revision 2")

	reader := metav1.ObjectMeta{Name: c.Namespace}
	api.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "reader"}},
		&rbacv1.ClusterRole{ObjectMeta: reader, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list"}}}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: reader, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: reader.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: c.Namespace, Name: "reader"}},
		})
	readOnly := api.ServiceAccountKubeconfig(t, c.Namespace, "reader")

	// As HyperShift's documentation recovers from a loss of quorum.
	restart(t, e, true, file, "", "")
	verify(api.Kubeconfig, 1, "different data", "EtcdDiverged")
	verify(readOnly, 0, "may create pods/portforward", "EtcdHashNotChecked")

	// As etcd-init restores a snapshot: OCPBUGS-99534.
	restart(t, e, false, file, file, file)
	verify(api.Kubeconfig, 1, "separate clusters", "EtcdSplit")
}
