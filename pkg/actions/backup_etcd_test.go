package actions

import (
	"cmp"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestBackupJudgesEtcdsClaims(t *testing.T) {
	exclude := func(c *fixture.Cluster, claims ...string) {
		for _, claim := range claims {
			kube.Label(c.Get("PersistentVolumeClaim", claim), "velero.io/exclude-from-backup", "true")
		}
	}
	for name, tc := range map[string]struct {
		options fixture.Options
		change  func(*fixture.Cluster)
		level   logrus.Level
		want    string
	}{
		"all there":     {},
		"excluded":      {change: func(c *fixture.Cluster) { exclude(c, "data-etcd-0") }, level: logrus.ErrorLevel, want: "has no etcd data"},
		"no claim yet":  {options: fixture.Options{EtcdVolumes: fixture.NoVolumes}, level: logrus.ErrorLevel, want: "data-etcd-0 is missing"},
		"never started": {options: fixture.Options{NeverStarted: true}},
		"no Pod":        {change: func(c *fixture.Cluster) { c.Remove("Pod", "etcd-0") }, level: logrus.WarnLevel, want: "no quorum"},
		"a minority": {options: fixture.Options{EtcdMembers: 3}, change: func(c *fixture.Cluster) { exclude(c, "data-etcd-0", "data-etcd-1") },
			level: logrus.ErrorLevel, want: "too few etcd members"},
		"sharded": {level: logrus.WarnLevel, want: "sharded etcd", change: func(c *fixture.Cluster) {
			_ = unstructured.SetNestedSlice(c.HostedCluster().Object, []any{map[string]any{"name": "events"}}, "spec", "etcd", "managed", "shards")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(tc.options)
			if tc.change != nil {
				tc.change(c)
			}
			w := worldOf(t, c)
			w.backup.Annotations[hypershift.MethodAnnotation] = "volumeSnapshot"
			w.backUp(c.HostedCluster())
			for _, level := range []logrus.Level{logrus.WarnLevel, logrus.ErrorLevel} {
				if got := w.logged(level); level == tc.level {
					wantOne(t, got, "clusters/hosted", tc.want)
				} else if len(got) > 0 {
					t.Errorf("%s: %q", level, got)
				}
			}
		})
	}
}

func TestBackupAsksForASnapshotAndDoesNotWait(t *testing.T) {
	c := fixture.New(fixture.Options{})
	c.SetRelease("4.22.0")
	w := worldOf(t, c)
	w.backup.Annotations[hypershift.MethodAnnotation] = "etcdSnapshot"
	w.backup.Spec.IncludedNamespaces = []string{c.Namespace}
	w.storeAt("https://127.0.0.1:1")
	count := func(resource schema.GroupResource, namespace string) int {
		objects, err := w.client.All(t.Context(), resource, namespace)
		if err != nil {
			t.Fatal(err)
		}
		return len(objects)
	}

	out := w.backUp(c.HostedCluster())
	if out.operation != "v1/etcd-snapshot/clusters-hosted/hypershift" || count(hypershift.EtcdBackups, "clusters-hosted") != 1 || count(hypershift.Secrets, "hypershift") != 1 {
		t.Fatalf("the operation is %q; errors: %q", out.operation, w.logged(logrus.ErrorLevel))
	}
	if added := strings.Join(out.additional, "\n"); strings.Contains(added, "etcd-0") || !strings.Contains(added, "root-ca") {
		t.Errorf("want the control plane without etcd's Pod and claim, got:\n%s", added)
	}
	for _, w.fault = range []error{errors.New("no answer"), nil} {
		w.restart()
		if progress, err := w.backups.Progress(out.operation, w.backup); err != nil || progress.Completed {
			t.Errorf("with the fault %v: %+v, %v", w.fault, progress, err)
		}
	}
	if err := w.backups.Cancel(out.operation, w.backup); err != nil || count(hypershift.EtcdBackups, "clusters-hosted")+count(hypershift.Secrets, "hypershift") > 0 {
		t.Errorf("Cancel left the request or its credential: %v", err)
	}
}

// storeAt gives the backup an S3 location.
func (w *world) storeAt(url string) {
	w.backup.Spec.StorageLocation = "default"
	// Signing with keys and a region makes no request.
	w.create(
		object(w.t, `{apiVersion: velero.io/v1, kind: BackupStorageLocation, metadata: {namespace: velero, name: default},
			spec: {provider: aws, objectStorage: {bucket: bucket}, credential: {name: keys, key: cloud}, config: {region: eu-west-1, s3ForcePathStyle: "true", s3Url: "`+url+`"}}}`),
		object(w.t, `{apiVersion: v1, kind: Secret, metadata: {namespace: velero, name: keys},
			data: {cloud: `+base64.StdEncoding.EncodeToString([]byte("[default]\naws_access_key_id=id\naws_secret_access_key=key\n"))+`}}`))
}

func TestASnapshotThatCannotWorkIsRefusedWithTheRemedy(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		change func(*fixture.Cluster)
		want   string
	}{
		"HyperShift's, of 4.21": {"etcdSnapshot", func(c *fixture.Cluster) { c.SetRelease("4.21.3") }, "is at 4.21.3, and HCPEtcdBackup needs 4.22"},
		"shards": {"directSnapshot", func(c *fixture.Cluster) {
			_ = unstructured.SetNestedSlice(c.HostedCluster().Object, []any{map[string]any{"name": "events"}}, "spec", "etcd", "managed", "shards")
		}, "covers no shard; use the method volumeSnapshot"},
		"no Pod":         {"directSnapshot", func(c *fixture.Cluster) { c.Remove("Pod", "etcd-0") }, "etcd has no Pod"},
		"no certificate": {"directSnapshot", func(*fixture.Cluster) {}, "Secret clusters-hosted/etcd-client-tls"},
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			tc.change(c)
			w := worldOf(t, c)
			w.backup.Annotations[hypershift.MethodAnnotation] = tc.method
			w.storeAt("https://127.0.0.1:1")
			record, err := hypershift.RecordOf(w.backUp(c.HostedCluster()), w.backup.Name)
			wantOne(t, w.logged(logrus.ErrorLevel), "clusters/hosted", "cannot restore it", tc.want)
			if err != nil || string(record.Method) != tc.method || record.SnapshotURL != "" {
				t.Errorf("the record is %+v, %v", record, err)
			}
		})
	}
}

func TestFinalizingRecordsOnlyADirectSnapshotThatIsWholeInTheStore(t *testing.T) {
	const key = "/bucket/backups/nightly/etcd-backup/clusters-hosted/backup-uid.db"
	for name, tc := range map[string]struct {
		status    int
		length    string
		want      *hypershift.Snapshot
		keepFirst bool
	}{
		"stored":     {status: http.StatusOK, length: "64", want: &hypershift.Snapshot{Size: 64, SHA256: "abc", Revision: 7, EtcdVersion: "3.6.1"}},
		"it failed":  {status: http.StatusNotFound},
		"cut short":  {status: http.StatusOK, length: "63", keepFirst: true},
		"no telling": {status: http.StatusForbidden, keepFirst: true},
	} {
		t.Run(name, func(t *testing.T) {
			store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != key {
					t.Errorf("asked for %s", r.URL.Path)
				}
				for name, value := range map[string]string{"size": "64", "sha256": "abc", "revision": "7", "etcdversion": "3.6.1"} {
					w.Header().Set("X-Amz-Meta-"+name, value)
				}
				w.Header().Set("Content-Length", cmp.Or(tc.length, "0"))
				w.WriteHeader(tc.status)
			}))
			defer store.Close()
			c := fixture.New(fixture.Options{})
			w := worldOf(t, c)
			w.backup.Annotations[hypershift.MethodAnnotation], w.backup.Status.Phase = "directSnapshot", velerov1.BackupPhaseFinalizing
			w.storeAt(store.URL)
			item, _, _, _, err := w.backups.Execute(c.HostedCluster().DeepCopy(), w.backup)
			if (err != nil) != tc.keepFirst {
				t.Fatalf("got the error %v", err)
			}
			if err != nil {
				return
			}
			record, err := hypershift.RecordOf(&unstructured.Unstructured{Object: item.UnstructuredContent()}, w.backup.Name)
			if err != nil || record.Method != hypershift.DirectSnapshot || !reflect.DeepEqual(record.Snapshot, tc.want) || (record.SnapshotURL == "s3:/"+key) != (tc.want != nil) {
				t.Errorf("the record is %+v, %v", record, err)
			}
		})
	}
}

func TestAClusterThatNeverStartedNeedsNoSnapshot(t *testing.T) {
	for _, method := range []string{"directSnapshot", "etcdSnapshot"} {
		c := fixture.New(fixture.Options{Platform: fixture.None, Pools: []fixture.Pool{}})
		c.Objects = slices.DeleteFunc(c.Objects, func(obj *unstructured.Unstructured) bool { return obj.GetNamespace() == c.ControlPlaneNamespace })
		delete(c.HostedCluster().Object, "status")
		w := worldOf(t, c)
		w.backup.Annotations[hypershift.MethodAnnotation] = method
		out := w.backUp(c.HostedCluster())
		record, err := hypershift.RecordOf(out, w.backup.Name)
		if failures := w.logged(logrus.ErrorLevel); err != nil || record.Method != hypershift.NoEtcd || out.operation != "" || len(failures) > 0 {
			t.Errorf("%s: the record is %+v (%v), the operation %q, the errors %q", method, record, err, out.operation, failures)
		}
	}
}
