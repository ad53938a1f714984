package protect

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// world is a management cluster in memory. Velero is modelled: a Backup ends as it is created,
// with the objects of each cluster that its filters take. What Velero really makes of
// these Schedules and Backups is for test/recovery and test/node to show.
type world struct {
	client.Client
	t        *testing.T
	api      *fakeapi.API
	bucket   *catalogtest.Server
	clusters []*fixture.Cluster
	// archive, if set, edits a Backup and what it holds of a cluster.
	archive func(*velerov1.Backup, *fixture.Cluster, objects) objects
	// refuse, if set, answers the creation of a Backup.
	refuse func(*velerov1.Backup) error
}

type objects = []*unstructured.Unstructured

func object(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion(apiVersion)
	obj.SetKind(kind)
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

var (
	system    = object("v1", "Namespace", "", "kube-system")
	nodeAgent = object("apps/v1", "DaemonSet", "velero", "node-agent")
)

// newWorld has the clusters a and b, with the label tier=gold, and c without it. Its
// storage location is of a provider that only Velero can read, so etcd goes by volumes.
func newWorld(t *testing.T) *world {
	w, live := &world{t: t}, objects{system, nodeAgent}
	for name, tier := range map[string]string{"a": "gold", "b": "gold", "c": "tin"} {
		c := fixture.New(fixture.Options{Name: name, Labels: map[string]string{"tier": tier}})
		w.clusters, live = append(w.clusters, c), append(live, c.HostedCluster())
	}
	w.api = fakeapi.New(t, live...)
	w.Client, w.bucket = w.api.Client, catalogtest.Start(t, w.api.Client)
	w.addLocation("default", true)
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) addLocation(name string, isDefault bool) {
	w.must(w.api.Create(w.t.Context(), &velerov1.BackupStorageLocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name},
		Spec:       velerov1.BackupStorageLocationSpec{Provider: "gcp", Default: isDefault},
		Status:     velerov1.BackupStorageLocationStatus{Phase: velerov1.BackupStorageLocationPhaseAvailable},
	}))
}

func (w *world) changeLocation(change func(*velerov1.BackupStorageLocation)) {
	location := &velerov1.BackupStorageLocation{}
	w.must(w.api.Get(w.t.Context(), client.ObjectKey{Namespace: "velero", Name: "default"}, location))
	change(location)
	w.must(w.api.Update(w.t.Context(), location))
}

// useS3 is for a test that takes no backup.
func (w *world) useS3() {
	w.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Spec.Provider = "aws" })
}

func (w *world) changeCluster(name string, change func(*unstructured.Unstructured)) {
	w.api.Change(object(fixture.HyperShiftVersion, "HostedCluster", "clusters", name), change)
}

func (w *world) shard(name string) {
	w.changeCluster(name, func(obj *unstructured.Unstructured) {
		shards := []any{map[string]any{"name": "events"}}
		w.must(unstructured.SetNestedSlice(obj.Object, shards, "spec", "etcd", "managed", "shards"))
	})
}

func (w *world) fence(name string) {
	f := fence.Fence{Client: w.api.Client, Cluster: types.NamespacedName{Namespace: "clusters", Name: name}}
	w.must(f.Note(w.t.Context(), func(*fence.Mark) {}))
}

func (w *world) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	backup, ok := obj.(*velerov1.Backup)
	if !ok {
		return w.Client.Create(ctx, obj, opts...)
	}
	if w.refuse != nil {
		if err := w.refuse(backup); err != nil {
			return err
		}
	}
	backup.Status = velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: new(metav1.Now())}
	var all objects
	for _, c := range w.clusters {
		if !w.takes(backup.Spec, c) {
			continue
		}
		var own objects
		for _, obj := range c.Objects {
			if obj = obj.DeepCopy(); obj.GetKind() == "HostedCluster" {
				record := hypershift.Record{Backup: backup.Name, Method: hypershift.VolumeSnapshot}
				kube.Annotate(obj, hypershift.RecordAnnotation, record.Encode())
			}
			if obj.GetNamespace() != "" {
				own = append(own, obj)
			}
		}
		if w.archive != nil {
			own = w.archive(backup, c, own)
		}
		all = append(all, own...)
	}
	w.bucket.Add(backup, all...)
	return nil
}

func (w *world) takes(spec velerov1.BackupSpec, c *fixture.Cluster) bool {
	return scope.Covers(spec, hypershift.Cluster{Unstructured: w.api.Live(c.HostedCluster())}, scope.Existing{})
}

// breakBackupsOf makes each Backup of a cluster PartiallyFailed, and without one of its objects.
func (w *world) breakBackupsOf(name, lost string) {
	w.archive = func(b *velerov1.Backup, c *fixture.Cluster, all objects) objects {
		if c.Name != name {
			return all
		}
		b.Status.Phase, b.Status.Errors = velerov1.BackupPhasePartiallyFailed, 1
		return slices.DeleteFunc(all, func(obj *unstructured.Unstructured) bool { return obj.GetName() == lost })
	}
}

// request takes "--all", a selector, or names.
func (w *world) request(which string) Request {
	r := Request{
		Pace: job.Pace{Poll: time.Millisecond}, Client: &kube.Client{Client: w, Discovery: w.api},
		Velero: w.bucket.Velero, Keep: 7 * 24 * time.Hour,
	}
	switch {
	case strings.Contains(which, "="):
		selector, err := ParseSelector(which)
		w.must(err)
		r.Selector = selector
	case which != "--all":
		for name := range strings.FieldsSeq(which) {
			r.Names = append(r.Names, hosted.Key("clusters", name))
		}
	}
	return r
}

func (w *world) protector(which string) *Protector {
	return &Protector{Request: w.request(which), Every: time.Hour}
}

func (w *world) noWait(which string) *Protector {
	p := w.protector(which)
	p.NoWait = true
	return p
}

func (w *world) backer(which string) *Backer { return &Backer{Request: w.request(which)} }

func (w *world) plan(work job.Work[*Plan]) *Plan {
	w.t.Helper()
	plan, err := work.Plan(w.t.Context())
	w.must(err)
	return plan
}

// do is what a command does with --yes.
func (w *world) do(work job.Work[*Plan]) *Plan {
	w.t.Helper()
	return w.carryOut(work, w.plan(work))
}

func (w *world) carryOut(work job.Work[*Plan], agreed *Plan) *Plan {
	w.t.Helper()
	if len(agreed.Terms()) == 0 {
		return agreed
	}
	outcome, err := job.Run(w.t.Context(), job.Locker{None: true}, work, agreed, time.Hour)
	w.must(err)
	return outcome
}

func (w *world) schedules() []velerov1.Schedule {
	var list velerov1.ScheduleList
	w.must(w.List(w.t.Context(), &list))
	return list.Items
}

func (w *world) backups() []velerov1.Backup {
	all, err := w.bucket.Velero.List(w.t.Context())
	w.must(err)
	return all
}

// expect compares the codes of a plan's own errors, and each verdict, as in "a restorable".
func (w *world) expect(p *Plan, refusal report.Code, verdicts ...string) {
	w.t.Helper()
	var got []string
	ok := refusal == ""
	for _, c := range p.Clusters {
		got, ok = append(got, c.Name+" "+string(c.Verdict)), ok && c.Verdict == report.Restorable
	}
	errs := p.Findings.Errors()
	wrong := slices.ContainsFunc(errs, func(f report.Finding) bool { return f.Code != refusal })
	if diff := cmp.Diff(verdicts, got); diff != "" || wrong || (len(errs) == 0) != (refusal == "") || p.Succeeded() != ok {
		w.t.Errorf("ok is %t, with %v and %v, want %q (-want +got):\n%s",
			p.OK, errs, p.clustersFindings().Errors(), refusal, diff)
	}
}

func count(findings report.Findings, code report.Code) int {
	return len(slices.DeleteFunc(slices.Clone(findings), func(f report.Finding) bool { return f.Code != code }))
}

// shows fails unless a page has each text.
func (w *world) shows(draw func(*report.Page), texts ...string) {
	w.t.Helper()
	var out strings.Builder
	page := report.NewPage(report.Style{})
	draw(page)
	w.must(page.Print(&out))
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), text) {
			w.t.Errorf("%q is not in:\n%s", text, &out)
		}
	}
}
