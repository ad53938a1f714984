//go:build e2e

package etcdtest_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The store takes the encryption headers, and encrypts nothing.
func TestDirectSnapshotOfEachClusterStandsOrFallsAlone(t *testing.T) {
	t.Parallel()
	api, namespace := cluster.Source(t), cluster.Name("clusters")
	v := api.StartVelero(t, cluster.VeleroOptions{})
	good, large := newHosted(namespace, "good", 3), newHosted(namespace, "large", 1)
	dead, refused := newHosted(namespace, "dead", 1), newHosted(namespace, "refused", 1)
	etcds := map[*fixture.Cluster]*etcdtest.Etcd{}
	for c, version := range map[*fixture.Cluster]string{good: etcdtest.V36, large: etcdtest.V35, refused: etcdtest.V36} {
		etcds[c] = etcdtest.Apply(t, api, c, version)
	}
	etcdtest.Prepare(t, api, dead, etcdtest.V36)
	revisions := map[*fixture.Cluster]int64{good: etcds[good].Grow(t, 1), large: etcds[large].Grow(t, 17), refused: etcds[refused].Grow(t, 17)}

	var encryption sync.Map
	var truncating atomic.Bool
	addPrivateLocation(t, v, map[string]string{"serverSideEncryption": "AES256"}, func(w http.ResponseWriter, r *http.Request) bool {
		if how := r.Header.Get("X-Amz-Server-Side-Encryption"); how != "" {
			encryption.Store(strings.TrimPrefix(r.URL.Path, "/"+v.Store.Bucket+"/"), how)
		}
		if truncating.Load() && r.Method == http.MethodHead && strings.HasSuffix(r.URL.Path, ".db") {
			w.Header().Set("Content-Length", "1")
			return true
		}
		if strings.Contains(r.URL.Path, refused.ControlPlaneNamespace) && r.URL.Query().Get("partNumber") == "2" {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusForbidden)
			return true
		}
		return false
	})
	backup := v.Backup(t, backupOf(namespace, "directSnapshot", "private")).Expect(t, velerov1.BackupPhasePartiallyFailed)

	failures, archive := backup.Errors(t), backup.Archive(t)
	expect.Message(t, failures, namespace+"/dead", "cannot restore it", "etcd-0: a linearizable read")
	expect.Message(t, failures, namespace+"/refused", "cannot restore it", "BackupStorageLocation private", "403")
	if len(failures) != 2 {
		t.Errorf("the errors are %q", failures)
	}
	for _, c := range []*fixture.Cluster{dead, refused} {
		if r := recordIn(t, archive, c); r.Method != "directSnapshot" || r.SnapshotURL != "" || r.Snapshot != nil {
			t.Errorf("the record of %s is %+v", c.Name, r)
		}
	}
	// The plugin added Pods, so Velero archived each cluster with a snapshot again while it finalized.
	if operations := backup.Operations(t); len(operations) != 2 {
		t.Errorf("the operations are %+v", operations)
	}
	var stored []string
	for _, c := range []*fixture.Cluster{good, large} {
		r := recordIn(t, archive, c)
		key := strings.TrimPrefix(r.SnapshotURL, "s3://"+v.Store.Bucket+"/")
		if !strings.HasPrefix(key, backup.Folder()+"etcd-backup/"+c.ControlPlaneNamespace+"/") {
			t.Fatalf("the record of %s is %+v", c.Name, r)
		}
		wantDescribed(t, r, v.Store.Get(t, key), etcds[c], revisions[c])
		if how, _ := encryption.Load(key); how != "AES256" {
			t.Errorf("%s was stored with the encryption %v", key, how)
		}
		stored = append(stored, key)
		for object, want := range map[string]bool{"statefulsets.apps/etcd": true, "secrets/etcd-client-tls": true, "pods/etcd-0": false, "persistentvolumeclaims/data-etcd-0": false} {
			if resource, name, _ := strings.Cut(object, "/"); (archive[cluster.Key(resource, c.ControlPlaneNamespace, name)] != nil) != want {
				t.Errorf("%s of %s is in the archive: %v", object, c.Name, !want)
			}
		}
	}
	if got := v.Store.List(t, backup.Folder()+"etcd-backup/"); !slices.Equal(got, stored) {
		t.Errorf("the store holds %q, want %q", got, stored)
	}
	uploads, err := v.Store.Client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &v.Store.Bucket, Prefix: &v.Prefix})
	cluster.Must(t, err)
	if len(uploads.Uploads) > 0 {
		t.Errorf("the upload of %s was left open", *uploads.Uploads[0].Key)
	}

	// With nothing to add, the copy that is archived first is the one that stays.
	spec := good.Backup()
	spec.Annotations = backupOf(namespace, "directSnapshot", "").Annotations
	backup = v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	r := recordIn(t, backup.Archive(t), good)
	wantDescribed(t, r, v.Store.Get(t, strings.TrimPrefix(r.SnapshotURL, "s3://"+v.Store.Bucket+"/")), etcds[good], revisions[good])
	if operations := backup.Operations(t); len(operations) > 0 {
		t.Errorf("the operations are %+v", operations)
	}

	truncating.Store(true)
	spec = good.Backup()
	spec.Annotations, spec.Spec.StorageLocation = backupOf(namespace, "directSnapshot", "").Annotations, "private"
	backup = v.Backup(t, spec).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), "had 1 bytes of the")
	if left := v.Store.List(t, backup.Folder()+"etcd-backup/"); len(left) > 0 {
		t.Errorf("an upload of the wrong size is left: %q", left)
	}

	for _, r := range v.Requests(t).ByPlugin().Writes() {
		if r.Subresource != "portforward" {
			t.Errorf("the backup wrote: %+v", r)
		}
	}
	answer, err := etcds[good].Client(t, "etcd-0").Get(t.Context(), "any")
	cluster.Must(t, err)
	if answer.Header.Revision != revisions[good] {
		t.Errorf("etcd has moved from revision %d to %d", revisions[good], answer.Header.Revision)
	}
}

// slowReader never stalls for long enough to count as broken.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(200 * time.Millisecond)
	return r.Reader.Read(p[:min(len(p), 2048)])
}

func TestDirectSnapshotEndsAtItsTimeLimit(t *testing.T) {
	t.Parallel()
	api, c := cluster.Source(t), newHosted(cluster.Name("clusters"), "slow", 1)
	v := api.StartVelero(t, cluster.VeleroOptions{})
	e := etcdtest.Apply(t, api, c, etcdtest.V36)
	e.Grow(t, 2)
	e.Kubelet.SetFilter(func(_ string, from io.Reader) io.Reader { return slowReader{from} })
	v.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "hypershift-oadp-plugin-config"}, Data: map[string]string{"snapshotTimeout": "1m"},
	})
	backup := v.Backup(t, backupOf(c.Namespace, "directSnapshot", "default")).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), c.Namespace+"/slow", "longer than 1m", "snapshotTimeout")
	if r, left := recordIn(t, backup.Archive(t), c), v.Store.List(t, backup.Folder()+"etcd-backup/"); r.SnapshotURL != "" || len(left) > 0 {
		t.Errorf("the record is %+v, and the store holds %q", r, left)
	}
}

// A stand-in replaces Velero's own Azure plugin.
func TestDirectSnapshotGoesToAzurite(t *testing.T) {
	t.Parallel()
	azure, plugins := azurite.Start(t), t.TempDir()
	cluster.Must(t, os.Symlink(cluster.Plugin(t), filepath.Join(plugins, filepath.Base(cluster.Plugin(t)))))
	api, c := cluster.Source(t), newHosted(cluster.Name("clusters"), "azure", 1)
	v := api.StartVelero(t, cluster.VeleroOptions{PluginDir: plugins, Env: []string{azure.LinkObjectStore(t, plugins)}})
	bsl, secret := azure.Location(v.Namespace, "prefix")
	v.Create(t, secret)
	createLocation(t, v, bsl)
	e := etcdtest.Apply(t, api, c, etcdtest.V35)
	revision := e.Grow(t, 1)

	backup := v.Backup(t, backupOf(c.Namespace, "directSnapshot", bsl.Name))
	if backup.Status.Phase != velerov1.BackupPhaseCompleted || backup.Status.Warnings > 0 {
		t.Fatalf("the backup is %+v", backup.Status)
	}
	location, err := objectstore.Open(t.Context(), api.Client, bsl)
	cluster.Must(t, err)
	read := func(key string) []byte {
		body, err := location.Get(t.Context(), key)
		cluster.Must(t, err)
		defer body.Close()
		content, err := io.ReadAll(body)
		cluster.Must(t, err)
		return content
	}
	// The tests' reader of archives looks in S3.
	tarball := backup.Name + ".tar.gz"
	v.Store.Put(t, backup.Folder()+tarball, read(location.BackupFolder(backup.Name)+"/"+tarball))
	r := recordIn(t, backup.Archive(t), c)
	key, err := location.Key(r.SnapshotURL)
	cluster.Must(t, err)
	wantDescribed(t, r, read(key), e, revision)
	if info, err := location.Stat(t.Context(), key); err != nil || info.Metadata["sha256"] != r.Snapshot.SHA256 {
		t.Errorf("what finalizing would read: %+v, %v", info, err)
	}
}
