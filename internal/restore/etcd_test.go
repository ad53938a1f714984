package restore

import (
	"context"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func etcdRun(api *fakeapi.API) *Run {
	r := NewRun(api.Client, &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: "velero"}, Spec: velerov1.RestoreSpec{BackupName: "nightly"}})
	r.contents.Inventory = &archived.Inventory{}
	return r
}

func etcdItem(obj *unstructured.Unstructured) (*Item, *logtest.Hook) {
	log, lines := logtest.NewNullLogger()
	return &Item{Unstructured: obj.DeepCopy(), Archived: obj, ID: ordering.IDOf(obj), Log: log}, lines
}

func TestALiveClusterKeepsItsEtcdAndIsNeverToldToGo(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	snapshot := &hypershift.Record{Method: hypershift.DirectSnapshot, SnapshotURL: "s3://bucket/plane/1.db"}
	heldAfter := func(backup string) func(*unstructured.Unstructured) {
		return func(live *unstructured.Unstructured) {
			kube.Annotate(live, hypershift.HoldAnnotation, "{}")
			kube.Label(live, velerov1.BackupNameLabel, backup)
		}
	}
	for name, c := range map[string]struct {
		change           func(*unstructured.Unstructured)
		record           *hypershift.Record
		refusal, warning string
	}{
		"running":                 {func(*unstructured.Unstructured) {}, snapshot, "", "rollback clusters/hosted --backup nightly"},
		"filled from this backup": {heldAfter("nightly"), snapshot, "", ""},
		"filled from another":     {heldAfter("weekly"), snapshot, "Do not delete the cluster: that destroys its machines", ""},
		"unfilled, and no data": {
			func(live *unstructured.Unstructured) { kube.Annotate(live, hypershift.FillAnnotation, "weekly") },
			&hypershift.Record{Method: hypershift.NoEtcd}, "this backup has none", "",
		},
	} {
		live := hosted.HostedCluster().DeepCopy()
		c.change(live)
		it, lines := etcdItem(hosted.HostedCluster())
		var refusal, warning string
		if err := etcdRun(fakeapi.New(t, live)).seedCluster(t.Context(), it, live, c.record); err != nil {
			refusal = err.Error()
		}
		if line := lines.LastEntry(); line != nil {
			warning = line.Message
		}
		if (refusal == "") != (c.refusal == "") || !strings.Contains(refusal, c.refusal) || (warning == "") != (c.warning == "") || !strings.Contains(warning, c.warning) {
			t.Errorf("%s: it refuses with %q, and warns %q", name, refusal, warning)
		}
	}
}

func TestTheStorageClassMappingReachesTheHostedClusterOrRefusesIt(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	_ = unstructured.SetNestedField(hosted.HostedCluster().Object, "old", hypershift.EtcdClassPath...)
	for _, to := range []string{fixture.StorageClass, "absent"} {
		api := fakeapi.New(t, hosted.Get("StorageClass", fixture.StorageClass))
		if err := api.Create(t.Context(), &corev1.ConfigMap{Data: map[string]string{"old": to}, ObjectMeta: metav1.ObjectMeta{
			Namespace: "velero", Name: "classes", Labels: map[string]string{"velero.io/plugin-config": "", "velero.io/change-storage-class": "RestoreItemAction"},
		}}); err != nil {
			t.Fatal(err)
		}
		it, _ := etcdItem(hosted.HostedCluster())
		err := etcdRun(api).seedCluster(t.Context(), it, nil, nil)
		if got := hypershift.String(it.Unstructured, hypershift.EtcdClassPath...); to != "absent" && (err != nil || got != to) {
			t.Errorf("the class is %q: %v", got, err)
		} else if to == "absent" && (err == nil || !strings.Contains(err.Error(), `"absent" in place of "old"`)) {
			t.Errorf("a mapping to no class gave %v", err)
		}
	}
}

func TestAFillWhoseClusterWasNotCreatedLeavesNoURL(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	api, set := fakeapi.New(t, hosted.Objects...), hosted.Get("StatefulSet", "etcd")
	api.Drop(set, hosted.HostedCluster())
	members := fill.Members{Client: api.Client, Namespace: hosted.ControlPlaneNamespace, Sign: func(context.Context, string) (fill.Access, error) { return fill.Access{}, nil }}
	template, err := fill.TemplateOf(hypershift.Cluster{Unstructured: hosted.HostedCluster()}, set)
	if err == nil {
		err = members.Start(t.Context(), fill.Job{Action: fill.Fill, Members: 1}, template)
	}
	if err != nil || api.Live(set) == nil {
		t.Fatalf("the fill did not start: %v", err)
	}
	state, err := etcdRun(api).fillEtcd(t.Context(), hosted.ControlPlaneNamespace)
	if job, _ := members.OfRestore(t.Context()); err != nil || !state.Done || job != nil || api.Live(set) != nil {
		t.Errorf("got %+v, %v; the job is %v", state, err, job)
	}
}
