//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// Each testdata/golden-* is a backup's folder as a release wrote it, which every
// later release must restore and check. Its name is also the Backup's, the
// bucket's prefix and the HostedClusters' namespace. It has two clusters, each
// with an etcd snapshot, which in the first two is a few words. hosted-0 was at
// rest, and hosted-1 in mid-restore, with this pause of its user's under the hold.
const goldenUsersPause = "2020-01-01T00:00:00Z"

func eachGolden(t *testing.T, test func(t *testing.T, dir, name string)) {
	t.Parallel()
	dirs, _ := filepath.Glob("testdata/golden-*")
	if len(dirs) == 0 {
		t.Fatal("testdata has no golden backup")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir, filepath.Base(dir)) })
	}
}

// This spells keys out and uses no fixture, as both may change and the backup may
// not. The Pods that fill etcd only pretend.
func TestGoldenBackupRestores(t *testing.T) {
	eachGolden(t, func(t *testing.T, dir, name string) {
		// The records name the first prefix, and the target has only a replica.
		replica := "replica-of-" + name
		snapshots := map[string][]byte{} // by control plane
		cluster.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(file string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := os.ReadFile(filepath.Join(dir, file))
			if path.Ext(file) == ".db" {
				snapshots[path.Base(path.Dir(file))] = content
			}
			cluster.SharedStore(t).Put(t, path.Join(replica, "backups", name, file), content)
			return err
		}))
		// Velero finds it by itself as it starts.
		target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: replica})
		archive := target.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted).Archive(t)
		for key, annotation := range map[string]string{
			cluster.Key("hostedclusters.hypershift.openshift.io", name, "hosted-0"):   "hcp-dr.github.io/backup",
			cluster.Key("nodepools.hypershift.openshift.io", name, "hosted-1-pool-0"): "hcp-dr.github.io/hold",
		} {
			if archive[key] == nil || archive[key].GetAnnotations()[annotation] == "" {
				t.Fatalf("%s lacks %s, so the backup does not pin its format", key, annotation)
			}
		}
		target.Delete(t, slices.Collect(maps.Values(archive))...) // for -count=2
		fills := model.PretendToFill(t, target.APIServer, name+"-hosted-0", name+"-hosted-1")

		target.Restore(t, restoreOf(name)).Expect(t, velerov1.RestorePhaseCompleted)
		created := target.Requests(t).Created()
		for key, object := range archive {
			live := expect.RestoredCopy(t, target.APIServer, object)
			if live == nil {
				continue
			}
			kind, pause := live.GetKind(), ""
			if (kind == "HostedCluster" || kind == "NodePool") && strings.HasPrefix(live.GetName(), "hosted-1") {
				pause = goldenUsersPause
			}
			if expect.PauseOf(live) != pause {
				t.Errorf("%s has the pause %q, want %q", key, expect.PauseOf(live), pause)
			}
			if version, _, _ := unstructured.NestedString(live.Object, "status", "version"); kind == "NodePool" && version == "" {
				t.Errorf("%s has lost its status", key)
			}
			if plane := name + "-" + live.GetName(); kind == "HostedCluster" {
				if got, _ := download(t, http.DefaultClient, target.Store.URL, fills.URL(plane)); len(got) == 0 || !bytes.Equal(got, snapshots[plane]) {
					t.Errorf("the members of %s were given %d bytes that are not its snapshot", key, len(got))
				}
			}
			if kind == "Secret" && strings.Contains(live.GetName(), "-pool-0-") {
				wantPoolSecret(t, live, name, created)
			}
		}
	})
}

func wantPoolSecret(t *testing.T, secret *unstructured.Unstructured, namespace string, created []string) {
	t.Helper()
	pool := strings.TrimPrefix(secret.GetNamespace(), namespace+"-") + "-pool-0"
	want := map[string]string{"hypershift.openshift.io/nodePool": namespace + "/" + pool}
	if strings.HasPrefix(secret.GetName(), "token-") {
		want["hypershift.openshift.io/ignition-reached"] = "True"
	}
	for key, value := range want {
		if got := secret.GetAnnotations()[key]; got != value {
			t.Errorf("Secret %s has %s=%q, want %q", client.ObjectKeyFromObject(secret), key, got, value)
		}
	}
	poolAt := slices.Index(created, cluster.Key("nodepools.hypershift.openshift.io", namespace, pool))
	if at := slices.Index(created, cluster.Key("secrets", secret.GetNamespace(), secret.GetName())); poolAt < 0 || at < poolAt {
		t.Errorf("Secret %s was created in place %d, and its NodePool in place %d", secret.GetName(), at, poolAt)
	}
}

func TestGoldenBackupPassesCheck(t *testing.T) {
	eachGolden(t, func(t *testing.T, dir, name string) {
		cmd := exec.CommandContext(t.Context(), cluster.Plugin(t), "check", "./"+dir, "-o", "json")
		cmd.Env = []string{"HOME=" + t.TempDir()}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("check: %v\n%s", err, out)
		}
		var report struct {
			Clusters []struct{ Namespace, Name, Verdict string }
		}
		cluster.Must(t, json.Unmarshal(out, &report))
		verdicts := map[string]string{}
		for _, c := range report.Clusters {
			verdicts[c.Namespace+"/"+c.Name] = c.Verdict
		}
		if diff := cmp.Diff(map[string]string{name + "/hosted-0": "restorable", name + "/hosted-1": "restorable"}, verdicts); diff != "" {
			t.Errorf("verdicts (-want +got):\n%s\n%s", diff, out)
		}
	})
}
