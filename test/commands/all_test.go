//go:build e2e

package commands

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// manifests reads a file of deploy.
func manifests(t *testing.T, name string) (objects []*unstructured.Unstructured) {
	file, err := os.ReadFile(filepath.Join(cluster.Root(t), "deploy", name))
	cluster.Must(t, err)
	for document := range strings.SplitSeq(string(file), "\n---\n") {
		obj := &unstructured.Unstructured{}
		cluster.Must(t, yaml.Unmarshal([]byte(document), obj))
		objects = append(objects, obj)
	}
	return objects
}

func applyManifests(t *testing.T, v *cluster.Velero, name string) {
	for _, obj := range manifests(t, name) {
		cluster.Must(t, v.Client.Create(t.Context(), obj, client.FieldValidation("Strict")))
	}
}

// asPod returns a shell with a Pod's rights and variables. No kubelet runs the Pod.
func asPod(t *testing.T, v *cluster.Velero, pod corev1.PodSpec) shell {
	sh := on(t, v.ServiceAccountKubeconfig(t, v.Namespace, pod.ServiceAccountName))
	for _, variable := range pod.Containers[0].Env {
		if variable.ValueFrom.FieldRef.FieldPath == "metadata.namespace" {
			sh.env = append(sh.env, variable.Name+"="+v.Namespace)
		}
	}
	return sh
}

// installCronJob returns a shell that stands for its Pod, and its arguments.
func installCronJob(t *testing.T, v *cluster.Velero) (shell, []string) {
	applyManifests(t, v, "check-cronjob.yaml")
	var job batchv1.CronJob
	cluster.Must(t, v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "hcp-dr-check"}, &job))
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	return asPod(t, v, pod), slices.Clip(pod.Containers[0].Args)
}

func TestCheckAllUnderTheCronJobsRights(t *testing.T) {
	t.Parallel()
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	var asked traffic
	v := api.StartVelero(t, cluster.VeleroOptions{Namespace: "openshift-adp", Store: cluster.SharedStore(t).Through(t, asked.count)})
	sh, alert := installCronJob(t, v)
	age := func(backup *cluster.Backup, by time.Duration) {
		started := fmt.Appendf(nil, `{"status":{"startTimestamp":%q}}`, time.Now().Add(-by).UTC().Format(time.RFC3339))
		cluster.Must(t, v.Client.Patch(t.Context(), backup.Backup, client.RawPatch(types.MergePatchType, started)))
	}
	rows := func(out output, want ...string) {
		t.Helper()
		var got []string
		for _, c := range out.Clusters {
			got = append(got, fmt.Sprint(c.Name, " ", c.Live, " ", c.Backup.Name))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("rows (-want +got):\n%s", diff)
		}
	}
	sh.finds(1, alert, "NoHostedCluster")

	a := create(t, api, fixture.Options{Namespace: "clusters", Name: "a"})
	b := create(t, api, fixture.Options{Namespace: "clusters", Name: "b"})
	oldest, _ := backUpWithSnapshot(t, v, a, []byte("x"))
	older, _ := backUpWithSnapshot(t, v, a, []byte("x"))
	newest, snapshot := backUpWithSnapshot(t, v, a, []byte("x"))
	age(oldest, 60*time.Hour)
	age(older, 30*time.Hour)

	// b is in all three backups, as a neighbour.
	asked.downloads.Store(0)
	rows(sh.finds(1, alert, "NoRestorableBackup"), "a true "+newest.Name, "b true ")
	if n := asked.downloads.Load(); n != 3 {
		t.Errorf("want the newest backup's list, tarball and description to be enough, but it downloaded %d files", n)
	}
	ofB, _ := backUpWithSnapshot(t, v, b, []byte("x"))
	rows(sh.finds(0, alert), "a true "+newest.Name, "b true "+ofB.Name)
	on(t, api.Kubeconfig).says(0, words("check --all"), "NEWEST RESTORABLE BACKUP", newest.Name)

	v.Store.Delete(t, snapshot)
	rows(sh.finds(1, alert, "BackupNotRestorable", "BackupTooOld"), "a true "+older.Name, "b true "+ofB.Name)
	sh.says(1, alert, "30h")
	sh.finds(0, words("check --all --max-age 2d"), "BackupNotRestorable")

	// A deleted cluster keeps its row, and alerts no more. Its backups are not its successor's.
	cluster.Must(t, api.Client.Delete(t.Context(), a.HostedCluster().DeepCopy()))
	rows(sh.finds(0, alert, "BackupNotRestorable"), "a false "+older.Name, "b true "+ofB.Name)
	successor := a.HostedCluster().DeepCopy()
	successor.SetUID("")
	cluster.Must(t, unstructured.SetNestedField(successor.Object, "another", "spec", "infraID"))
	api.Create(t, successor)
	rows(sh.finds(1, alert, "BackupNotRestorable", "NoRestorableBackup"), "a true ", "b true "+ofB.Name)
	cluster.Must(t, api.Client.Delete(t.Context(), successor))

	v.Store.Delete(t, ofB.Folder()+ofB.Name+".tar.gz")
	sh.finds(1, alert, "BackupNotRestorable", "BackupUnreadable", "NoRestorableBackup")
	ofB, _ = backUpWithSnapshot(t, v, b, []byte("x"))
	ofB.Expect(t, velerov1.BackupPhaseCompleted)
	everyRightIsNeeded(t, v, sh, "hcp-dr-check", append(alert, "--hosted-cluster=b"))
}

// everyRightIsNeeded takes each verb in turn from the Role and the ClusterRole of this name.
func everyRightIsNeeded(t *testing.T, v *cluster.Velero, sh shell, name string, args []string) {
	clean := func(want bool) {
		t.Helper()
		// The authorizer learns of a change a moment later.
		cluster.Eventually(t, func() error {
			out, err := sh.command(args...).CombinedOutput()
			unchecked := strings.Contains(string(out), "not checked") || strings.Contains(string(out), "notChecked")
			refused := strings.Contains(string(out), "forbidden") || strings.Contains(string(out), "EtcdOutOfReach")
			if got := err == nil && !unchecked; got != want || !want && err != nil && !refused {
				return fmt.Errorf("want a clean result to be %v: %v\n%s", want, err, out) //nolint:errorlint // err may be nil
			}
			return nil
		})
	}
	role, clusterRole := &rbacv1.Role{}, &rbacv1.ClusterRole{}
	for obj, rules := range map[client.Object]*[]rbacv1.PolicyRule{role: &role.Rules, clusterRole: &clusterRole.Rules} {
		cluster.Must(t, v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, obj))
		granted := (&rbacv1.Role{Rules: *rules}).DeepCopy()
		for i, rule := range granted.Rules {
			if slices.Contains(rule.Resources, "downloadrequests") {
				continue // for a store that only Velero can read
			}
			for j := range rule.Verbs {
				clean(true)
				if (*rules)[i].Verbs = slices.Delete(slices.Clone(rule.Verbs), j, j+1); len(rule.Verbs) == 1 {
					*rules = slices.Delete(*rules, i, i+1)
				}
				cluster.Must(t, v.Client.Update(t.Context(), obj))
				clean(false)
				*rules = granted.DeepCopy().Rules
				cluster.Must(t, v.Client.Update(t.Context(), obj))
			}
		}
	}
	clean(true)
}
