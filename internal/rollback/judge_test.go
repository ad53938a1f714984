package rollback

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

type evidence struct {
	comparison
	volumes []catalog.Volume
	oldKeys [][]byte
}

func set(obj *unstructured.Unstructured, path, value string) {
	_ = unstructured.SetNestedField(obj.Object, value, strings.Split(path, ".")...)
}

func TestWhichBackupsAreRefused(t *testing.T) {
	sample := fixture.New(fixture.Options{EtcdMembers: 3})
	for name, c := range map[string]struct {
		change func(*evidence)
		want   string
	}{
		"none":                   {func(*evidence) {}, ""},
		"a patch upgrade":        {func(e *evidence) { set(e.is.Unstructured, "status.version.desired.version", "4.21.9") }, ""},
		"a minor upgrade, begun": {func(e *evidence) { set(e.is.Unstructured, "status.version.desired.version", "4.22.0") }, "runs 4.21 and 4.22, and that data is of 4.21"},
		"a KMS that is gone":     {func(e *evidence) { set(e.was.Unstructured, "spec.secretEncryption.type", "kms") }, "had a KMS"},
		"a rotated key, kept":    {func(e *evidence) { e.keys = append(e.keys, []byte("new")) }, ""},
		"a rotated key, dropped": {func(e *evidence) { e.keys = [][]byte{[]byte("new")} }, "no longer has the key"},
		"two volumes of three":   {func(e *evidence) { e.volumes[2].Result = "failed" }, "data-etcd-2 has no data"},
		"a neighbour's volume":   {func(e *evidence) { e.volumes[0].Namespace = "other" }, "data-etcd-0 has no data"},
		"a native snapshot":      {func(e *evidence) { e.volumes[0].Method = "NativeSnapshot" }, "cloud provider's snapshot"},
		"a backupKey, dropped":   {func(e *evidence) { e.oldKeys = [][]byte{[]byte("older"), []byte("key")} }, "backup's backupKey"},
		"file-system backup":     {func(e *evidence) { e.volumes[0].Method = "PodVolumeBackup" }, "running etcd"},
	} {
		key := [][]byte{[]byte("key")}
		e := evidence{oldKeys: key, comparison: comparison{
			was: hypershift.Cluster{Unstructured: sample.HostedCluster().DeepCopy()}, is: hypershift.Cluster{Unstructured: sample.HostedCluster().DeepCopy()},
			keys: key, findings: &report.Findings{},
		}}
		for i := range 3 {
			e.volumes = append(e.volumes, catalog.Volume{Namespace: sample.ControlPlaneNamespace, Claim: fill.ClaimName(i), Method: "CSISnapshot", Result: "succeeded"})
		}
		c.change(&e)
		e.judgeReleases()
		e.judgeVolumes(e.volumes, e.oldKeys)
		if got := *e.findings; len(got) != min(len(c.want), 1) || len(got) > 0 && !strings.Contains(got[0].String(), c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
