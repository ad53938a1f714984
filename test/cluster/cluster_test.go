//go:build e2e

package cluster_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// Strict validation also refuses a field that a real CRD would drop.
func TestFixturesAreValid(t *testing.T) {
	t.Parallel()
	strict := client.WithFieldValidation(cluster.Source(t).Client, "Strict")
	for _, platform := range fixture.Platforms {
		t.Run(string(platform), func(t *testing.T) {
			opts := fixture.Options{
				Namespace: cluster.Name("clusters"), Platform: platform, PullSecret: "shared", EtcdMembers: 3,
				Pools: []fixture.Pool{{Replicas: 2, Autoscaled: true, AutoRepair: true}, {Replicas: 1, InPlace: true, NotIgnited: true}},
			}
			cluster.Must(t, fixture.New(opts).Apply(t.Context(), strict))
			cluster.Must(t, fixture.New(fixture.Options{Namespace: opts.Namespace, Name: "neighbour", Platform: platform, PullSecret: "shared"}).Apply(t.Context(), strict))
		})
	}
}

func TestVeleroAloneRestoresARewrittenArchive(t *testing.T) {
	t.Parallel()
	var intercepted atomic.Int64
	source, target := cluster.StartPair(t, cluster.VeleroOptions{NoPlugin: true, Intercept: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			intercepted.Add(1)
			next.ServeHTTP(w, r)
		})
	}})
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	cluster.Must(t, hosted.Apply(t.Context(), source.Client))
	backup := source.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	kept := cluster.Key("nodepools.hypershift.openshift.io", hosted.Namespace, hosted.Pools[0].Name)
	dropped := cluster.Key("secrets", hosted.Namespace, hosted.PullSecret)
	if archive := backup.Archive(t); archive[kept] == nil || archive[dropped] == nil || archive["namespaces/"+hosted.Namespace] == nil {
		t.Fatalf("the archive holds %v", archive.Keys(""))
	}
	backup.Rewrite(t, func(key string, _ *unstructured.Unstructured) bool { return key != dropped })
	restore := target.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}).Expect(t, velerov1.RestorePhaseCompleted)

	if created := target.Requests(t).Created(); !slices.Contains(created, kept) || slices.Contains(created, dropped) {
		t.Errorf("want %s and not %s among %v", kept, dropped, created)
	}
	if problems := slices.Concat(backup.Warnings(t), restore.Warnings(t)); len(problems) > 0 {
		t.Errorf("Velero alone warns of the fixture: %q", problems)
	}
	if !strings.Contains(restore.Log(t), hosted.Pools[0].Name) || len(backup.Operations(t))+len(restore.Operations(t)) > 0 {
		t.Error("want a log that names the pool, and no operation")
	}
	if volumes := backup.Volumes(t); len(volumes) != 1 || volumes[0].PVCName != "data-etcd-0" || !volumes[0].Skipped {
		t.Errorf("want etcd's volume, skipped; got %+v", volumes)
	}
	if intercepted.Load() == 0 {
		t.Error("no request went through Intercept")
	}

	target.Restart(t)
	if out := target.CLI(t, "backup", "logs", backup.Name); !strings.Contains(out, hosted.Name) {
		t.Errorf("velero backup logs printed:\n%s", out)
	}
}

// Velero empties its copy of a location's credential each time that it writes it. An
// empty Secret makes that moment last.
func TestVeleroReachesItsStoreWhileItsCredentialFileIsEmpty(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	cluster.Must(t, v.Client.Update(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "cloud-credentials"}, Data: map[string][]byte{"cloud": {}},
	}))
	v.Backup(t, &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{"kube-public"}}}).Expect(t, velerov1.BackupPhaseCompleted)
}

func TestVeleroListensOnLoopbackOnly(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /proc")
	}
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", velero.PID()))
	cluster.Must(t, err)
	own := map[string]bool{}
	for _, file := range files {
		link, _ := os.Readlink(file)
		own[link] = true
	}
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	var listening []string
	for line := range strings.Lines(string(v4) + string(v6)) {
		if fields := strings.Fields(line); len(fields) > 9 && fields[3] == "0A" && own["socket:["+fields[9]+"]"] {
			listening = append(listening, fields[1])
		}
	}
	if len(listening) != 1 || !strings.HasPrefix(listening[0], "0100007F:") {
		t.Errorf("Velero listens on %v, want only its metrics port on 127.0.0.1", listening)
	}
}

func TestStoreChecksPresignedURLs(t *testing.T) {
	t.Parallel()
	store, key := cluster.SharedStore(t), cluster.Name("signed")
	store.Put(t, key, []byte("content"))
	signed, err := s3.NewPresignClient(store.Client).PresignGetObject(t.Context(), &s3.GetObjectInput{Bucket: &store.Bucket, Key: &key}, s3.WithPresignExpires(time.Hour))
	cluster.Must(t, err)
	unsigned, _, _ := strings.Cut(signed.URL, "?")
	for url, want := range map[string]int{
		signed.URL: http.StatusOK,
		unsigned:   http.StatusForbidden,
		strings.Replace(signed.URL, "Expires=3600", "Expires=7200", 1): http.StatusForbidden,
	} {
		response, err := http.Get(url)
		cluster.Must(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("got %s, want %d", response.Status, want)
		}
	}
}

func TestEtcdSnapshotEndsWithItsHash(t *testing.T) {
	t.Parallel()
	snapshot := cluster.Source(t).EtcdSnapshot(t)
	end := len(snapshot) - sha256.Size
	if sum := sha256.Sum256(snapshot[:end]); !bytes.Equal(sum[:], snapshot[end:]) {
		t.Error("the hash does not match")
	}
}
