package fence

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var errKilled = errors.New("killed")

// world is a hosted cluster and its neighbour. It plays the controllers that
// answer a write: Pods end at 0 replicas, and pauses are copied downwards.
type world struct {
	*Fence
	t                 *testing.T
	api               *fakeapi.API
	hosted, neighbour *fixture.Cluster
	// writesLeft is how many more writes succeed, if it is not negative.
	writesLeft int
	// afterWrite is a further controller.
	afterWrite func(*unstructured.Unstructured)
}

func object(apiVersion, kind, namespace, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apiVersion, "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name}, "spec": spec, "status": map[string]any{},
	}}
}

func newWorld(t *testing.T, platform fixture.Platform) *world {
	w := &world{t: t, writesLeft: -1, afterWrite: func(*unstructured.Unstructured) {}}
	w.hosted = fixture.New(fixture.Options{Name: "prod", Platform: platform, Pools: []fixture.Pool{{Replicas: 1}, {Replicas: 1, InPlace: true}}})
	w.neighbour = fixture.New(fixture.Options{Name: "prod-eu", Platform: platform})
	cluster := w.hosted.HostedCluster()
	cluster.SetFinalizers([]string{"first.example.com/a", "hypershift.io/aws-oidc-discovery", "hypershift.openshift.io/finalizer"})
	kube.Annotate(cluster, "hypershift.openshift.io/cleanup-cloud-resources", "true")
	unstructured.RemoveNestedField(cluster.Object, "status", "conditions")
	w.must(unstructured.SetNestedField(w.hosted.All("NodePool")[1].Object, "2099-01-01T00:00:00Z", "spec", "pausedUntil"))
	w.hosted.Objects = append(w.hosted.Objects,
		object("batch/v1", "CronJob", w.hosted.ControlPlaneNamespace, "collect", map[string]any{"schedule": "@daily"}),
		object("batch/v1", "Job", w.hosted.ControlPlaneNamespace, "collect-1", map[string]any{"suspend": false}))

	var all []*unstructured.Unstructured
	for _, obj := range slices.Concat(w.hosted.Objects, w.neighbour.Objects) {
		if !slices.ContainsFunc(all, func(other *unstructured.Unstructured) bool { return ordering.IDOf(other) == ordering.IDOf(obj) }) {
			all = append(all, obj)
		}
	}
	w.api = fakeapi.New(t, all...)
	w.Fence = &Fence{Client: &kube.Client{Client: patcher{w.api.Client.Client, w}}, Cluster: types.NamespacedName{Namespace: "clusters", Name: "prod"}, For: Move, Pace: job.Pace{Poll: time.Millisecond}}
	return w
}

type patcher struct {
	client.Client
	w *world
}

func (p patcher) Patch(ctx context.Context, patched client.Object, patch client.Patch, opts ...client.PatchOption) error {
	w, obj := p.w, patched.(*unstructured.Unstructured)
	if w.writesLeft == 0 {
		return errKilled
	}
	w.writesLeft--
	if err := p.Client.Patch(ctx, obj, patch, opts...); err != nil {
		return err
	}
	if n := replicas.Get(obj); n != nil && *n == "0" {
		for _, pod := range w.hosted.All("Pod") {
			if pod.GetLabels()["app"] == obj.GetName() && w.api.Live(pod) != nil {
				w.api.Drop(pod)
			}
		}
	}
	if obj.GetKind() == "HostedCluster" && pausedUntil.Get(obj) != nil {
		w.api.Change(w.hosted.Get("HostedControlPlane", "prod"), func(plane *unstructured.Unstructured) { pausedUntil.Set(plane, pausedUntil.Get(obj)) })
	}
	w.afterWrite(obj)
	return nil
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// read returns a cluster's objects as they are now, less its Pods.
func (w *world) read(hosted *fixture.Cluster) map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, obj := range hosted.Objects {
		if obj.GetKind() != "Pod" && obj.GetKind() != "Secret" {
			live := w.api.Live(obj)
			live.SetResourceVersion("")
			objects[ordering.IDOf(obj).String()] = live
		}
	}
	return objects
}

func (w *world) live(kind, name string) *unstructured.Unstructured {
	return w.api.Live(w.hosted.Get(kind, name))
}

func (w *world) pods() []*unstructured.Unstructured {
	pods, err := w.api.All(w.t.Context(), hypershift.Pods, w.hosted.ControlPlaneNamespace)
	w.must(err)
	return pods
}

func (w *world) expectStopped() {
	w.t.Helper()
	want := map[string][]string{
		"HostedCluster": {"spec.pausedUntil=true"}, "NodePool": {"spec.pausedUntil=true"}, "HostedControlPlane": {"spec.pausedUntil=true"},
		"Cluster": {"spec.paused=true", "cluster.x-k8s.io/paused=true"}, "Deployment": {"spec.replicas=0"}, "StatefulSet": {"spec.replicas=0"},
		"CronJob": {"spec.suspend=true"}, "Job": {"spec.suspend=true"}, "ClusterDeployment": {"spec.preserveOnDelete=true"},
		"Agent": {"agent.agent-install.openshift.io/skip-spoke-cleanup=true"},
	}
	for _, kind := range []string{"Machine", "MachineSet", "MachineDeployment", string(w.hosted.Platform) + "Machine", string(w.hosted.Platform) + "Cluster"} {
		want[kind] = []string{"cluster.x-k8s.io/paused=true"}
	}
	for id, obj := range w.read(w.hosted) {
		var has []string
		for _, f := range fields {
			if value := f.Get(obj); value != nil {
				has = append(has, f.Name+"="+*value)
			}
		}
		for _, value := range want[obj.GetKind()] {
			if !slices.Contains(has, value) {
				w.t.Errorf("%s lacks %s: %v", id, value, has)
			}
		}
	}
	cluster, m, err := w.Read(w.t.Context())
	w.must(err)
	if cloudCleanup.Get(cluster.Unstructured) != nil || len(cluster.GetFinalizers()) != 2 {
		w.t.Errorf("a deletion would still clean up: %v %v", cluster.GetAnnotations(), cluster.GetFinalizers())
	}
	if m.For != Move || m.Stopped.IsZero() || !m.EtcdStopped || len(w.pods()) > 0 {
		w.t.Errorf("the mark is %+v, with %d Pods", m, len(w.pods()))
	}
}

func TestLiftAndUndoPutBackExactlyWhatWasThere(t *testing.T) {
	for _, platform := range []fixture.Platform{fixture.AWS, fixture.Azure, fixture.OpenStack, fixture.Agent, fixture.None} {
		t.Run(string(platform), func(t *testing.T) {
			w := newWorld(t, platform)
			before, neighbour := w.read(w.hosted), w.read(w.neighbour)
			w.must(w.StopEtcd(t.Context()))
			w.expectStopped()
			if diff := cmp.Diff(neighbour, w.read(w.neighbour)); diff != "" {
				t.Errorf("the neighbour changed:\n%s", diff)
			}
			archived := w.read(w.hosted)
			for _, obj := range archived {
				w.must(Undo(obj))
			}
			if diff := cmp.Diff(before, archived); diff != "" {
				t.Errorf("after Undo:\n%s", diff)
			}
			w.must(w.Lift(t.Context()))
			if diff := cmp.Diff(before, w.read(w.hosted)); diff != "" {
				t.Errorf("after Lift:\n%s", diff)
			}
		})
	}
}

func TestKilledAfterEveryWrite(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	before := w.read(w.hosted)
	for _, stage := range []func(context.Context) error{w.StopEtcd, w.Lift} {
		runs := 0
		for err := errKilled; err != nil; runs++ {
			w.writesLeft = 1
			if err = stage(t.Context()); err != nil && !errors.Is(err, errKilled) || runs > 100 {
				t.Fatalf("run %d: %v", runs, err)
			}
			m, _ := Of(w.live("HostedCluster", "prod"))
			if m != nil && !m.Stopped.IsZero() && *replicas.Get(w.live("Deployment", "kube-apiserver")) != "0" {
				t.Fatalf("run %d: the mark says stopped, and the API server is not", runs)
			}
			if _, marked, _ := w.Objects(t.Context()); m == nil && len(marked) > 0 {
				t.Fatalf("run %d: the HostedCluster hides the fence on %v", runs, marked)
			}
		}
		if runs < 15 {
			t.Errorf("only %d runs were killed", runs)
		}
		if IsFenced(w.live("HostedCluster", "prod")) {
			w.expectStopped()
		}
	}
	if diff := cmp.Diff(before, w.read(w.hosted)); diff != "" {
		t.Error(diff)
	}
}

func TestStopLeavesEtcdAndOutlastsAnOperator(t *testing.T) {
	w, fights := newWorld(t, fixture.AWS), 2
	w.afterWrite = func(obj *unstructured.Unstructured) {
		if obj.GetName() == "kube-apiserver" && fights > 0 {
			fights--
			w.api.Change(obj, func(live *unstructured.Unstructured) { replicas.Set(live, new("7")) })
		}
	}
	w.must(w.Stop(t.Context()))
	if etcd, others := Running(w.pods()); len(etcd) != 1 || len(others) > 0 || *replicas.Get(w.live("Deployment", "kube-apiserver")) != "0" {
		t.Errorf("these run: %v and %v", etcd, others)
	}
	w.must(w.Start(t.Context()))
	if n := *replicas.Get(w.live("Deployment", "kube-apiserver")); n != "1" || paused.Get(w.live("Cluster", w.hosted.InfraID)) == nil {
		t.Errorf("after Start the API server has %s replicas, or Cluster API runs", n)
	}
}

func TestStopWaitsForPodsNotReplicas(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	for name, label := range map[string]string{"stuck": "app", "virt-launcher-a": "kubevirt.io", "fill": hypershift.Prefix + "work"} {
		pod := object("v1", "Pod", w.hosted.ControlPlaneNamespace, name, map[string]any{})
		kube.Label(pod, label, "x")
		w.must(w.api.Create(t.Context(), pod))
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w.Progress = func(status string) {
		if strings.HasSuffix(status, "to end: stuck") {
			cancel()
		}
	}
	if err := w.Stop(ctx); err == nil || !strings.Contains(err.Error(), "stuck") {
		t.Errorf("Stop returned %v", err)
	}
	if m, _ := Of(w.live("HostedCluster", "prod")); !m.Stopped.IsZero() {
		t.Error("the mark says stopped")
	}
}

func TestLiftRefusesAClusterThatIsBeingDeleted(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	w.must(w.StopEtcd(t.Context()))
	w.must(w.api.Delete(t.Context(), w.live("HostedCluster", "prod")))
	if err := w.Lift(t.Context()); err == nil || !strings.Contains(err.Error(), "being deleted") {
		t.Errorf("Lift returned %v", err)
	}
	w.expectStopped()
}

func TestAClusterThatIsBeingDeletedCanBeStopped(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	w.must(w.api.Delete(t.Context(), w.live("HostedCluster", "prod")))
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	fights := 0
	w.afterWrite = func(obj *unstructured.Unstructured) { // as HyperShift does in a deletion
		if obj.GetKind() == "Cluster" && paused.Get(obj) != nil {
			w.api.Change(obj, func(live *unstructured.Unstructured) { paused.Set(live, nil) })
			if fights++; fights > 10 {
				giveUp()
			}
		}
	}
	w.must(w.StopEtcd(ctx))
	if etcd, others := Running(w.pods()); len(etcd)+len(others) > 0 || pausedAnnotation.Get(w.live("Cluster", w.hosted.InfraID)) == nil {
		t.Errorf("%v and %v run, or Cluster API is not paused", etcd, others)
	}
}

func TestJudgeAndDataTime(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	later := time.Now().Add(time.Hour)
	expect := func(pods []*unstructured.Unstructured, frozen bool, want ...report.Code) {
		t.Helper()
		var got []report.Code
		cluster := w.live("HostedCluster", "prod")
		for _, finding := range Judge(cluster, pods) {
			got = append(got, finding.Code)
		}
		if _, shown := Finding(cluster); !slices.Equal(got, want) || shown != (len(want) > 0) || DataTime(cluster, later).Before(later) != frozen {
			t.Errorf("found %v, want %v; a later backup's data is of %s", got, want, DataTime(cluster, later))
		}
	}
	running := w.pods()
	expect(running, false)
	w.must(w.Pause(t.Context()))
	expect(running, false, report.FenceInPlace)
	w.must(w.Stop(t.Context()))
	expect(w.pods(), true, report.FenceInPlace)
	expect(running, true, report.FenceInPlace, report.FenceBroken)
	w.api.Change(w.hosted.HostedCluster(), func(cluster *unstructured.Unstructured) { pausedUntil.Set(cluster, nil) })
	expect(w.pods(), true, report.FenceInPlace, report.FenceBroken)
}

func TestAMarkThatCannotBeReadChangesNothing(t *testing.T) {
	for mark, want := range map[string]string{"{": "damaged", `{"v":2}`: "format 2"} {
		w := newWorld(t, fixture.AWS)
		w.api.Change(w.hosted.HostedCluster(), func(cluster *unstructured.Unstructured) { kube.Annotate(cluster, Annotation, mark) })
		w.writesLeft = 0
		for _, err := range []error{w.Stop(t.Context()), w.Lift(t.Context()), Undo(w.live("HostedCluster", "prod"))} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("with the mark %s: %v", mark, err)
			}
		}
	}
}
