package catalogtest

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// BucketURL is where a Bucket's keys begin.
const BucketURL = "s3://bucket/"

// Bucket stands in for S3 behind the storage location velero/default, so that etcd's
// snapshots can be looked up too. It verifies no signature.
type Bucket struct {
	t      testing.TB
	client client.Client

	mu        sync.Mutex
	files     map[string][]byte
	denied    string
	downloads []string
}

// StartBucket creates the storage location and its credential in c.
func StartBucket(t testing.TB, c client.Client) *Bucket {
	b := &Bucket{t: t, client: c, files: map[string][]byte{}}
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	t.Cleanup(server.Close)
	name := metav1.ObjectMeta{Namespace: "velero", Name: "default"}
	secret := &corev1.Secret{ObjectMeta: name, Data: map[string][]byte{
		"cloud": []byte("[default]\naws_access_key_id=test\naws_secret_access_key=test\n"),
	}}
	location := &velerov1.BackupStorageLocation{ObjectMeta: name, Spec: velerov1.BackupStorageLocationSpec{
		Provider:    "aws",
		Config:      map[string]string{"region": "test", "s3Url": server.URL, "s3ForcePathStyle": "true"},
		Credential:  &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name.Name}, Key: "cloud"},
		StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{Bucket: "bucket"}},
	}}
	if err := errors.Join(c.Create(t.Context(), secret), c.Create(t.Context(), location)); err != nil {
		t.Fatal(err)
	}
	return b
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := strings.TrimPrefix(r.URL.Path, "/bucket/")
	if r.Method == http.MethodGet {
		b.downloads = append(b.downloads, key)
	}
	switch content, ok := b.files[key]; {
	case key == b.denied:
		w.WriteHeader(http.StatusForbidden)
	case ok:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	default:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	}
}

// Add creates a Backup that holds the objects.
func (b *Bucket) Add(backup *velerov1.Backup, objects ...*unstructured.Unstructured) {
	backup.Namespace, backup.Spec.StorageLocation = "velero", "default"
	described, err := json.Marshal(backup)
	if err := errors.Join(err, b.client.Create(b.t.Context(), backup)); err != nil {
		b.t.Fatal(err)
	}
	b.Put(path.Join("backups", backup.Name, "velero-backup.json"), described)
	for suffix, content := range Files(b.t, objects...) {
		b.Put(path.Join("backups", backup.Name, backup.Name+suffix), content)
	}
}

// Put replaces one file, or with nil removes it.
func (b *Bucket) Put(key string, content []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.files[key] = content; content == nil {
		delete(b.files, key)
	}
}

// Deny makes the store refuse access to one file.
func (b *Bucket) Deny(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.denied = key
}

// Downloads returns the keys that were asked for since the last call.
func (b *Bucket) Downloads() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	downloads := b.downloads
	b.downloads = nil
	return downloads
}
