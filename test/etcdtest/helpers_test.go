//go:build e2e

package etcdtest_test

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestMain(m *testing.M) {
	azurite.ServeObjectStore()
	cluster.Main(m)
}

func newHosted(namespace, name string, members int) *fixture.Cluster {
	return fixture.New(fixture.Options{
		Namespace: namespace, Name: name, Labels: map[string]string{"backup": "yes"},
		EtcdMembers: members, Platform: fixture.None, Pools: []fixture.Pool{},
	})
}

// backupOf selects a namespace's HostedClusters, and leaves the rest to the plugin.
func backupOf(namespace, method, location string) *velerov1.Backup {
	return &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"hcp-dr.github.io/etcd-backup-method": method}},
		Spec: velerov1.BackupSpec{
			IncludedNamespaces: []string{namespace}, StorageLocation: location,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"backup": "yes"}},
		},
	}
}

// record spells the JSON names out again, since backups outlive binaries.
type record struct {
	V           int    `json:"v"`
	Method      string `json:"etcdMethod"`
	SnapshotURL string `json:"snapshotURL"`
	Snapshot    *struct {
		Size        int    `json:"size"`
		SHA256      string `json:"sha256"`
		Revision    int64  `json:"revision"`
		EtcdVersion string `json:"etcdVersion"`
	} `json:"snapshot"`
}

func recordIn(t testing.TB, archive cluster.Archive, c *fixture.Cluster) (r record) {
	t.Helper()
	hosted := archive[cluster.Key("hostedclusters.hypershift.openshift.io", c.Namespace, c.Name)]
	if hosted == nil {
		t.Fatalf("the archive lacks HostedCluster %s", c.Name)
	}
	cluster.Must(t, json.Unmarshal([]byte(hosted.GetAnnotations()["hcp-dr.github.io/backup"]), &r))
	return r
}

// wantDescribed fails unless a record describes content, which is of a revision of e.
func wantDescribed(t *testing.T, r record, content []byte, e *etcdtest.Etcd, revision int64) {
	t.Helper()
	if r.V != 2 || r.Method != "directSnapshot" || r.Snapshot == nil {
		t.Fatalf("the record is %+v", r)
	}
	if s := *r.Snapshot; s.Size != len(content) || s.SHA256 != fmt.Sprintf("%x", sha256.Sum256(content)) || s.Revision != revision || !strings.HasPrefix(s.EtcdVersion, e.Version+".") {
		t.Errorf("%+v does not describe %d bytes of etcd %s at revision %d", s, len(content), e.Version, revision)
	}
}

// addPrivateLocation adds the location "private": the same store, behind TLS with
// a CA of its own. intercept sees each request, and answers it by returning true.
func addPrivateLocation(t *testing.T, v *cluster.Velero, config map[string]string, intercept func(http.ResponseWriter, *http.Request) bool) {
	t.Helper()
	behind, err := url.Parse(v.Store.URL)
	cluster.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	var location velerov1.BackupStorageLocation
	cluster.Must(t, v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "default"}, &location))
	location.ObjectMeta, location.Status = metav1.ObjectMeta{Namespace: v.Namespace, Name: "private"}, velerov1.BackupStorageLocationStatus{}
	location.Spec.Default, location.Spec.Config["s3Url"] = false, front.URL
	location.Spec.ObjectStorage.CACert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	for key, value := range config {
		location.Spec.Config[key] = value
	}
	createLocation(t, v, &location)
}

func createLocation(t *testing.T, v *cluster.Velero, location *velerov1.BackupStorageLocation) {
	t.Helper()
	v.Create(t, location)
	cluster.Eventually(t, func() error {
		err := v.Client.Get(t.Context(), client.ObjectKeyFromObject(location), location)
		if err == nil && location.Status.Phase != velerov1.BackupStorageLocationPhaseAvailable {
			return fmt.Errorf("the location is %+v", location.Status)
		}
		return err
	})
}
