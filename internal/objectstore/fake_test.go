package objectstore

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "AZURE_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("HOME", os.DevNull) // so that no developer's ~/.aws is read
	os.Exit(m.Run())
}

const snapshotKey = "velero/backups/b/etcd/1.db"

// secrets is a cluster with nothing but Secrets, as "name/key": content.
type secrets map[string]string

func (s secrets) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	if _, forbidden := s[key.Name+"/forbidden"]; forbidden {
		return apierrors.NewForbidden(corev1.Resource("secrets"), key.Name, os.ErrPermission)
	}
	data := map[string][]byte{}
	for path, content := range s {
		if field, ok := strings.CutPrefix(path, key.Name+"/"); ok && key.Namespace == "velero" {
			data[field] = []byte(content)
		}
	}
	if len(data) == 0 {
		return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
	}
	obj.(*corev1.Secret).Data = data
	return nil
}

func (secrets) List(context.Context, client.ObjectList, ...client.ListOption) error {
	panic("a location has no reason to list")
}

func secretRef(name, key string) *corev1.SecretKeySelector {
	return &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: key}
}

// cloud is a fake of every cloud host: each connection that a location opens
// ends at this one loopback server, whatever name it was for.
type cloud struct {
	*http.ServeMux
	t       *testing.T
	server  *httptest.Server
	bsl     *velerov1.BackupStorageLocation
	secrets secrets
	// workstation is nil in Velero's pod.
	workstation *Workstation

	mu       sync.Mutex
	requests []*http.Request
}

func newCloud(t *testing.T, provider, credential string, config map[string]string) *cloud {
	c := &cloud{ServeMux: http.NewServeMux(), t: t, secrets: secrets{"own/cloud": credential}}
	c.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.RawPath = "" // Azure reads %2F in a blob's name as a slash
		_ = r.ParseForm()
		c.mu.Lock()
		c.requests = append(c.requests, r.Clone(context.Background()))
		c.mu.Unlock()
		c.ServeHTTP(w, r)
	}))
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	c.server.StartTLS()
	t.Cleanup(c.server.Close)
	c.bsl = &velerov1.BackupStorageLocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "default"},
		Spec: velerov1.BackupStorageLocationSpec{
			Provider: provider, Config: config, Credential: secretRef("own", "cloud"),
			StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{
				Bucket: "bucket", Prefix: "velero",
				CACert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw}),
			}},
		},
	}
	return c
}

func (c *cloud) open(ctx context.Context) (*Location, error) {
	return open(ctx, c.secrets, c.bsl, c.workstation, func(t *http.Transport) {
		t.Proxy = nil
		t.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
		t.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, c.server.Listener.Addr().String())
		}
	})
}

func (c *cloud) location() *Location {
	c.t.Helper()
	l, err := c.open(c.t.Context())
	if err != nil {
		c.t.Fatal(err)
	}
	return l
}

// seen returns the requests whose host and path, joined, contain part.
func (c *cloud) seen(part string) []*http.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found []*http.Request
	for _, r := range c.requests {
		if strings.Contains(r.Host+r.URL.Path, part) {
			found = append(found, r)
		}
	}
	return found
}

// serveSnapshot serves snapshotKey under root, a host with an optional path.
func (c *cloud) serveSnapshot(root string) {
	c.HandleFunc(root+"/"+snapshotKey, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "8")
		_, _ = io.WriteString(w, "snapshot")
	})
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range append(parts, "BackupStorageLocation default") {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error lacks %q: %v", part, err)
		}
	}
	// Every secret in these tests has this word in it.
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("error shows a secret: %v", err)
	}
}

func parse(t *testing.T, s Signed, err error) *url.URL {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	u, err := url.Parse(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}
