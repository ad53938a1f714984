//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

const (
	etcdMethodKey   = "hcp-dr.github.io/etcd-backup-method"
	etcdRecordKey   = "hcp-dr.github.io/backup"
	etcdUpstreamKey = "hypershift.openshift.io/etcd-snapshot-url"
	etcdConfigName  = "hypershift-oadp-plugin-config"
)

var etcdURLPath = []string{"spec", "etcd", "managed", "storage", "restoreSnapshotURL"}

// etcdFleet is hosted clusters that share a namespace, by name. Each has little
// but its etcd, so that one backup can hold many cases.
type etcdFleet struct {
	namespace string
	clusters  map[string]*fixture.Cluster
	order     []string
}

func newEtcdFleet(names ...string) *etcdFleet {
	f := &etcdFleet{namespace: cluster.Name("hc"), clusters: map[string]*fixture.Cluster{}}
	for _, name := range names {
		f.add(fixture.Options{Name: name})
	}
	return f
}

func (f *etcdFleet) add(opts fixture.Options) *fixture.Cluster {
	opts.Namespace, opts.Platform, opts.Pools = f.namespace, fixture.None, []fixture.Pool{}
	opts.Labels = map[string]string{"cluster": opts.Name}
	c := fixture.New(opts)
	c.SetRelease("4.22.0")
	c.Objects = slices.DeleteFunc(c.Objects, func(o *unstructured.Unstructured) bool {
		return o.GetNamespace() == c.ControlPlaneNamespace && o.GetKind() != "HostedControlPlane" && o.GetName() != "root-ca" &&
			o.GetKind() != "StatefulSet" && o.GetLabels()["app"] != "etcd"
	})
	f.clusters[c.Name], f.order = c, append(f.order, c.Name)
	return c
}

func (f *etcdFleet) plane(name string) string { return f.clusters[name].ControlPlaneNamespace }

// namespaces returns the shared namespace and the named control planes, or all.
func (f *etcdFleet) namespaces(names ...string) []string {
	if len(names) == 0 {
		names = f.order
	}
	namespaces := []string{f.namespace}
	for _, name := range names {
		namespaces = append(namespaces, f.plane(name))
	}
	return namespaces
}

func (f *etcdFleet) apply(t *testing.T, api *cluster.APIServer) {
	t.Helper()
	for _, name := range f.order {
		cluster.Must(t, f.clusters[name].Apply(t.Context(), api.Client))
	}
}

// backup names the clusters' namespaces, or all, and leaves the method to the settings.
func (f *etcdFleet) backup(names ...string) *velerov1.Backup {
	return &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: f.namespaces(names...)}}
}

// backupByLabel selects the HostedClusters alone, and leaves the rest to the plugin.
func (f *etcdFleet) backupByLabel(names ...string) *velerov1.Backup {
	if len(names) == 0 {
		names = f.order
	}
	return &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{f.namespace}, LabelSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "cluster", Operator: metav1.LabelSelectorOpIn, Values: names}},
	}}}
}

func (f *etcdFleet) key(name string) string {
	return cluster.Key("hostedclusters.hypershift.openshift.io", f.namespace, name)
}

// live returns a cluster's object as an API server has it, or nil.
func (f *etcdFleet) live(t *testing.T, api *cluster.APIServer, name, kind, object string) *unstructured.Unstructured {
	t.Helper()
	return liveCopy(t, api, f.clusters[name].Get(kind, object))
}

// seedURL returns the URL that a restored cluster's two objects must share.
func (f *etcdFleet) seedURL(t *testing.T, api *cluster.APIServer, name string) string {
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
func (f *etcdFleet) wantRefused(t *testing.T, api *cluster.APIServer, errors []string, name, why string) {
	t.Helper()
	wantMessage(t, errors, "HostedCluster "+f.namespace+"/"+name+" is not restored", why)
	f.wantAbsent(t, api, name, "HostedCluster/"+name, "HostedControlPlane/"+name, "StatefulSet/etcd", "Pod/etcd-0")
}

func (f *etcdFleet) wantAbsent(t *testing.T, api *cluster.APIServer, name string, objects ...string) {
	t.Helper()
	for _, object := range objects {
		if kind, objectName, _ := strings.Cut(object, "/"); f.live(t, api, name, kind, objectName) != nil {
			t.Errorf("%s of cluster %s was restored", object, name)
		}
	}
}

type etcdRecord struct{ Backup, EtcdMethod, SnapshotURL string }

func (f *etcdFleet) record(t *testing.T, archive cluster.Archive, name string) (record etcdRecord) {
	t.Helper()
	if archive[f.key(name)] == nil {
		t.Fatalf("the archive lacks HostedCluster %s", name)
	}
	cluster.Must(t, json.Unmarshal([]byte(archive[f.key(name)].GetAnnotations()[etcdRecordKey]), &record))
	return record
}

// failuresOf returns a backup's errors, with those of its operations.
func failuresOf(t *testing.T, backup *cluster.Backup) []string {
	t.Helper()
	failures := backup.Errors(t)
	for _, operation := range backup.Operations(t) {
		if operation.Status.Error != "" {
			failures = append(failures, operation.Status.Error)
		}
	}
	return failures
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
		editLocation(t, v, func(spec *velerov1.BackupStorageLocationSpec) { spec.Config["publicUrl"] = front.URL })
	}
	return front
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
