//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

const (
	etcdMethodKey   = "hcp-dr.github.io/etcd-backup-method"
	etcdRecordKey   = "hcp-dr.github.io/backup"
	etcdUpstreamKey = "hypershift.openshift.io/etcd-snapshot-url"
	etcdConfigName  = "hypershift-oadp-plugin-config"
)

var etcdURLPath = []string{"spec", "etcd", "managed", "storage", "restoreSnapshotURL"}

// seedURL returns the URL that a restored cluster's two objects must share.
func (f hostedFleet) seedURL(t *testing.T, api *cluster.APIServer, name string) string {
	t.Helper()
	var urls [2]string
	for i, kind := range []string{"HostedCluster", "HostedControlPlane"} {
		live := f.live(t, api, name, kind, name)
		if live == nil {
			t.Fatalf("%s %s was not restored", kind, name)
		}
		list, _, _ := unstructured.NestedStringSlice(live.Object, etcdURLPath...)
		urls[i] = strings.Join(list, " ")
	}
	if urls[0] != urls[1] {
		t.Errorf("the HostedCluster and the HostedControlPlane of %s have different snapshot URLs", name)
	}
	return urls[0]
}

// wantRefused fails unless the restore said why, and created nothing that would boot an etcd.
func (f hostedFleet) wantRefused(t *testing.T, api *cluster.APIServer, errors []string, name, why string) {
	t.Helper()
	expect.Message(t, errors, "HostedCluster "+f.namespace()+"/"+name+" is not restored", why)
	f.wantAbsent(t, api, name, "HostedCluster/"+name, "HostedControlPlane/"+name, "StatefulSet/etcd", "Pod/etcd-0")
}

func (f hostedFleet) wantAbsent(t *testing.T, api *cluster.APIServer, name string, objects ...string) {
	t.Helper()
	for _, object := range objects {
		if kind, objectName, _ := strings.Cut(object, "/"); f.live(t, api, name, kind, objectName) != nil {
			t.Errorf("%s of cluster %s was restored", object, name)
		}
	}
}

type etcdRecord struct{ Backup, EtcdMethod, SnapshotURL string }

func (f hostedFleet) record(t *testing.T, archive cluster.Archive, name string) (record etcdRecord) {
	t.Helper()
	if archive[f.key(name)] == nil {
		t.Fatalf("the archive lacks HostedCluster %s", name)
	}
	cluster.Must(t, json.Unmarshal([]byte(archive[f.key(name)].GetAnnotations()[etcdRecordKey]), &record))
	return record
}

// useEtcdSnapshots sets a server to the method etcdSnapshot, as for upstream's
// plugin, and runs the modelled controller. It returns the operator's namespace.
func useEtcdSnapshots(t *testing.T, v *cluster.Velero, opts model.EtcdBackupOptions) (*model.EtcdBackups, string) {
	t.Helper()
	opts.OperatorNamespace, opts.Endpoint = cluster.Name("hypershift"), cmp.Or(opts.Endpoint, v.Store.URL)
	v.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: etcdConfigName},
		Data:       map[string]string{"etcdBackupMethod": "etcdSnapshot", "hoNamespace": opts.OperatorNamespace, "migration": "true"},
	})
	return model.StartEtcdBackups(t, v.APIServer, opts), opts.OperatorNamespace
}

// fakeSnapshot stands in for a snapshot where its content is not the point.
func fakeSnapshot(controlPlane string) []byte { return []byte("the etcd of " + controlPlane) }

func wantCredentials(t *testing.T, api *cluster.APIServer, operator string, want int) {
	t.Helper()
	var secrets corev1.SecretList
	cluster.Must(t, api.Client.List(t.Context(), &secrets, client.InNamespace(operator)))
	if len(secrets.Items) != want {
		t.Errorf("the operator's namespace holds %d credentials, want %d", len(secrets.Items), want)
	}
}

// frontWithTLS puts TLS in front of the store, since HyperShift fetches only over
// https. The Host header passes through, so the store still checks signatures.
func frontWithTLS(t *testing.T, store *cluster.Store, servers ...*cluster.Velero) *httptest.Server {
	t.Helper()
	behind, err := url.Parse(store.URL)
	cluster.Must(t, err)
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(behind))
	t.Cleanup(front.Close)
	for _, v := range servers {
		publishAt(t, v, front)
	}
	return front
}

// publishAt makes a front the location's publicUrl. With its CA, a restore can read its backup there.
func publishAt(t *testing.T, v *cluster.Velero, front *httptest.Server) {
	t.Helper()
	editLocation(t, v, func(spec *velerov1.BackupStorageLocationSpec) {
		spec.Config["publicUrl"] = front.URL
		spec.ObjectStorage.CACert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	})
}

func editLocation(t *testing.T, v *cluster.Velero, edit func(*velerov1.BackupStorageLocationSpec)) {
	t.Helper()
	cluster.Must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var location velerov1.BackupStorageLocation
		if err := v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "default"}, &location); err != nil {
			return err
		}
		edit(&location.Spec)
		return v.Client.Update(t.Context(), &location)
	}))
}

// download fetches a URL as etcd's init container does, with no credential.
// It connects only under root.
func download(t *testing.T, c *http.Client, root, signed string) ([]byte, int) {
	t.Helper()
	if !strings.HasPrefix(signed, root+"/") {
		address, _, _ := strings.Cut(signed, "?")
		t.Fatalf("the snapshot URL is %q, want one under %s", address, root)
	}
	response, err := c.Get(signed)
	cluster.Must(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	cluster.Must(t, err)
	return content, response.StatusCode
}

func deleteBackup(t *testing.T, v *cluster.Velero, name string) {
	t.Helper()
	v.Create(t, &velerov1.DeleteBackupRequest{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: name}, Spec: velerov1.DeleteBackupRequestSpec{BackupName: name},
	})
	cluster.Eventually(t, func() error {
		err := v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, &velerov1.Backup{})
		if err == nil {
			return fmt.Errorf("Backup %s is not deleted yet", name)
		}
		return client.IgnoreNotFound(err)
	})
}
