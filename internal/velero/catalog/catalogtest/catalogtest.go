// Package catalogtest stands in for Velero's answers to DownloadRequests and for
// its bucket, in tests that run without Velero.
package catalogtest

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// Files returns what Velero keeps in a backup's folder, by the end of each
// file's name. Every etcd volume counts as captured by file-system backup.
func Files(t testing.TB, objects ...*unstructured.Unstructured) map[string][]byte {
	listed, volumes := map[string][]string{}, []catalog.Volume{}
	for _, obj := range objects {
		kind, name := obj.GetAPIVersion()+"/"+obj.GetKind(), path.Join(obj.GetNamespace(), obj.GetName())
		listed[kind] = append(listed[kind], name)
		if obj.GetKind() == "PersistentVolumeClaim" && hypershift.IsEtcdClaim(obj.GetName()) {
			volume := catalog.Volume{Namespace: obj.GetNamespace(), Claim: obj.GetName(), Method: "PodVolumeBackup", Result: "succeeded"}
			volume.PodVolume.Handle = name
			volumes = append(volumes, volume)
		}
	}
	return map[string][]byte{
		".tar.gz":                archivetest.Tarball(t, objects...),
		"-resource-list.json.gz": sideFile(t, listed),
		"-volumeinfo.json.gz":    sideFile(t, volumes),
	}
}

func sideFile[Content any](t testing.TB, content Content) []byte {
	var out bytes.Buffer
	gz := gzip.NewWriter(&out)
	if err := json.NewEncoder(gz).Encode(content); err != nil || gz.Close() != nil {
		t.Fatal("writing a side file: ", err)
	}
	return out.Bytes()
}

// Server answers DownloadRequests at once, with URLs of its own on loopback.
type Server struct {
	client.Client
	// Velero is the catalog that asks this server.
	Velero *catalog.Velero
	// Down makes it leave DownloadRequests unanswered.
	Down bool
	// Unavailable names a file for which the store answers 503.
	Unavailable string
	// RecoversAfter, unless zero, is how many times it does.
	RecoversAfter int
	// Plugins are those that Velero says it has. They begin as AWS's and ours.
	Plugins []velerov1.PluginInfo

	t         testing.TB
	url       string
	mu        sync.Mutex
	files     map[string][]byte
	downloads []string
}

// Start returns a Server that keeps Backups in c.
func Start(t testing.TB, c client.Client) *Server {
	s := &Server{Client: c, t: t, files: map[string][]byte{}}
	s.Plugins = []velerov1.PluginInfo{{Name: "velero.io/aws"}, {Name: hypershift.Prefix + "hypershift"}}
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		name := strings.TrimPrefix(r.URL.Path, "/")
		if r.Header.Get("Range") == "" {
			s.downloads = append(s.downloads, name)
		}
		if content, ok := s.files[name]; name == s.Unavailable {
			w.WriteHeader(http.StatusServiceUnavailable)
			if s.RecoversAfter--; s.RecoversAfter == 0 {
				s.Unavailable = ""
			}
		} else if ok {
			_, _ = w.Write(content)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(bucket.Close)
	s.url, s.Velero = bucket.URL, &catalog.Velero{Client: s, StallTimeout: time.Minute}
	return s
}

// Create answers a request, and creates any other object.
func (s *Server) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	if request, ok := obj.(*velerov1.ServerStatusRequest); ok {
		request.Status.Phase, request.Status.Plugins = velerov1.ServerStatusRequestPhaseProcessed, s.Plugins
		return nil
	}
	if request, ok := obj.(*velerov1.DownloadRequest); ok && !s.Down {
		request.Status.DownloadURL = s.url + "/" + request.Spec.Target.Name + map[velerov1.DownloadTargetKind]string{
			velerov1.DownloadTargetKindBackupContents:     ".tar.gz",
			velerov1.DownloadTargetKindBackupResourceList: "-resource-list.json.gz",
			velerov1.DownloadTargetKindBackupVolumeInfos:  "-volumeinfo.json.gz",
		}[request.Spec.Target.Kind]
		return nil
	}
	return s.Client.Create(ctx, obj, opts...)
}

// Get takes a storage location that does not exist for one of a provider that only Velero can read.
func (s *Server) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := s.Client.Get(ctx, key, obj, opts...)
	if location, ok := obj.(*velerov1.BackupStorageLocation); ok && apierrors.IsNotFound(err) {
		location.Name, location.Spec.Provider = key.Name, "gcp"
		return nil
	}
	return err
}

// Add creates a Backup that holds the objects.
func (s *Server) Add(backup *velerov1.Backup, objects ...*unstructured.Unstructured) {
	for suffix, content := range Files(s.t, objects...) {
		s.Put(backup.Name+suffix, content)
	}
	if err := s.Create(s.t.Context(), backup); err != nil {
		s.t.Fatal(err)
	}
}

// Put replaces one file, or with nil removes it.
func (s *Server) Put(name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files[name] = content; content == nil {
		delete(s.files, name)
	}
}

// Downloads returns the files that were asked for since the last call.
func (s *Server) Downloads() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	downloads := s.downloads
	s.downloads = nil
	return downloads
}
