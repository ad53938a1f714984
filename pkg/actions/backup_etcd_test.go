package actions

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestBackupJudgesEtcdsVolumes(t *testing.T) {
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
		"captured by CSI": {},
		"not bound":       {options: fixture.Options{EtcdVolumes: fixture.UnboundVolumes}, level: logrus.ErrorLevel, want: "captures no etcd data (data-etcd-0: it is not bound)"},
		"excluded":        {change: func(c *fixture.Cluster) { exclude(c, "data-etcd-0") }, level: logrus.ErrorLevel, want: "captures no etcd data"},
		"no claim yet":    {options: fixture.Options{EtcdVolumes: fixture.NoVolumes}, level: logrus.WarnLevel, want: "no etcd PersistentVolumeClaim yet"},
		"no Pod":          {change: func(c *fixture.Cluster) { c.Remove("Pod", "etcd-0") }, level: logrus.WarnLevel, want: "no quorum"},
		"a minority": {options: fixture.Options{EtcdMembers: 3}, change: func(c *fixture.Cluster) { exclude(c, "data-etcd-0", "data-etcd-1") },
			level: logrus.WarnLevel, want: "only 1 of etcd's 3 volumes"},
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
			w.backup.Annotations = nil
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
	w := worldOf(t, c)
	w.backup.Annotations[hypershift.MethodAnnotation], w.backup.Spec.StorageLocation = "etcdSnapshot", "default"
	w.backup.Spec.IncludedNamespaces = []string{c.Namespace}
	// Signing with keys and a region makes no request.
	w.create(
		object(t, `{apiVersion: velero.io/v1, kind: BackupStorageLocation, metadata: {namespace: velero, name: default},
			spec: {provider: aws, objectStorage: {bucket: bucket}, credential: {name: keys, key: cloud}, config: {region: eu-west-1, s3Url: "https://127.0.0.1:1"}}}`),
		object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: velero, name: keys},
			data: {cloud: `+base64.StdEncoding.EncodeToString([]byte("[default]\naws_access_key_id=id\naws_secret_access_key=key\n"))+`}}`))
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
