//go:build e2e

package ship

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

func TestSignedURLOnS3(t *testing.T) {
	s3 := cluster.SharedStore(t)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "cloud-credentials"},
		Data:       map[string][]byte{"cloud": s3.Credentials()},
	}
	// The host is signed, so a second name for the server is a true publicUrl.
	for name, publicURL := range map[string]string{"s3Url": "", "publicUrl": strings.Replace(s3.URL, "127.0.0.1", "localhost", 1)} {
		t.Run(name, func(t *testing.T) {
			bsl := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "s3"}}
			bsl.Spec.Provider = "velero.io/aws"
			bsl.Spec.ObjectStorage = &velerov1.ObjectStorageLocation{Bucket: s3.Bucket, Prefix: cluster.Name("signed")}
			bsl.Spec.Config = map[string]string{"s3Url": s3.URL, "publicUrl": publicURL, "s3ForcePathStyle": "true"}
			downloads(t, bsl, secret, "s3://"+s3.Bucket+"/", http.DefaultClient, func(key string, content []byte) { s3.Put(t, key, content) })
		})
	}
}

func TestSignedURLOnAzuriteWithFakeEntra(t *testing.T) {
	azure := azurite.Start(t)
	token := filepath.Join(t.TempDir(), "token")
	cluster.Must(t, os.WriteFile(token, []byte("federated"), 0o600))
	for _, identity := range []string{"storage key", "service principal", "workload identity"} {
		t.Run(identity, func(t *testing.T) {
			bsl, secret := azure.Location("velero", cluster.Name("signed"))
			if identity != "storage key" {
				delete(bsl.Spec.Config, "storageAccountKeyEnvVar")
				bsl.Spec.Config["useAAD"] = "true"
			}
			if identity == "workload identity" {
				secret.Data["cloud"] = bytes.Replace(secret.Data["cloud"], []byte("AZURE_CLIENT_SECRET=local"), []byte("AZURE_FEDERATED_TOKEN_FILE="+token), 1)
			}
			reported := "https://" + azure.Account + ".blob.core.windows.net/" + azure.Container + "/"
			downloads(t, bsl, secret, reported, azure.HTTP, func(key string, content []byte) { azure.Put(t, key, content) })
		})
	}
}

// downloads follows a snapshot from the URL that HyperShift reports, which starts
// with root, to the plain download that etcd's init container makes.
func downloads(t *testing.T, bsl *velerov1.BackupStorageLocation, secret *corev1.Secret, root string, web *http.Client, put func(string, []byte)) {
	location, err := objectstore.Open(t.Context(), fake.NewClientBuilder().WithObjects(secret.DeepCopy()).Build(), bsl)
	cluster.Must(t, err)
	// These are all the marks that HCPEtcdBackup allows in a key prefix.
	key, err := location.Key(root + location.BackupFolder("nightly") + "/etcd_(a)-!*'/1700000000.db")
	cluster.Must(t, err)
	sign := func(life time.Duration) objectstore.Signed {
		signed, err := location.Sign(t.Context(), key, life)
		cluster.Must(t, err)
		return signed
	}

	signed, brief := sign(time.Hour), sign(time.Second)
	t.Logf("the URL has %d characters, %d of them in its query", len(signed.URL), len(signed.URL)-strings.Index(signed.URL, "?"))
	if len(signed.URL) > 1024 {
		t.Error("the URL does not fit restoreSnapshotURL")
	}
	if _, err := location.Size(t.Context(), key); !errors.Is(err, objectstore.ErrNotFound) {
		t.Errorf("Size before the upload: %v", err)
	}
	if _, err := location.Get(t.Context(), key); !errors.Is(err, objectstore.ErrNotFound) {
		t.Errorf("Get before the upload: %v", err)
	}

	snapshot := []byte(strings.Repeat(rand.Text(), 40_000))
	put(key, snapshot)
	put(strings.Replace(key, "nightly", "another", 1), snapshot)
	if size, err := location.Size(t.Context(), key); size != int64(len(snapshot)) {
		t.Errorf("Size is %d (error: %v)", size, err)
	}
	body, err := location.Get(t.Context(), key)
	cluster.Must(t, err)
	defer body.Close()
	if got, err := io.ReadAll(body); !bytes.Equal(got, snapshot) {
		t.Errorf("Get returned %d other bytes (error: %v)", len(got), err)
	}

	send := func(method, url string) (int, []byte) {
		request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
		cluster.Must(t, err)
		response, err := web.Do(request)
		cluster.Must(t, err)
		defer response.Body.Close()
		content, err := io.ReadAll(response.Body)
		cluster.Must(t, err)
		return response.StatusCode, content
	}
	time.Sleep(time.Until(brief.Expires.Add(time.Second)))
	unsigned, _, _ := strings.Cut(signed.URL, "?")
	for name, request := range map[string][2]string{
		"expired":        {http.MethodGet, brief.URL},
		"unsigned":       {http.MethodGet, unsigned},
		"another object": {http.MethodGet, strings.Replace(signed.URL, "nightly", "another", 1)},
		"a longer life":  {http.MethodGet, strings.NewReplacer("Expires=3600", "Expires=7200", "se=20", "se=21").Replace(signed.URL)},
		"a delete":       {http.MethodDelete, signed.URL},
	} {
		if status, _ := send(request[0], request[1]); status != http.StatusForbidden && status != http.StatusBadRequest {
			t.Errorf("%s: the store answered %d", name, status)
		}
	}
	if status, got := send(http.MethodGet, signed.URL); !bytes.Equal(got, snapshot) {
		t.Errorf("the signed URL gave %d: %.300s", status, got)
	}
}
