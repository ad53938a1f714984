package rollback

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

var toNightly, undo = Request{Backup: "nightly"}, Request{Undo: true}

func (w *world) finish(request Request) *Plan {
	w.t.Helper()
	plan, err := w.run(request, immortal)
	if err != nil || !plan.OK || !plan.Done {
		w.t.Fatalf("%+v gave %+v, %v", request, plan, err)
	}
	return plan
}

// wantRunning fails unless every member has that data, and all else is as it was.
func (w *world) wantRunning(data string) {
	w.t.Helper()
	for i := range 3 {
		if got := w.disk(fill.MemberName(i))["data"]; got != data {
			w.t.Errorf("member %d has the data %q, want %q", i, got, data)
		}
	}
	for _, obj := range w.hosted.Objects {
		if kind := obj.GetKind(); kind != "Pod" && !strings.HasPrefix(kind, "PersistentVolume") && kind != "Secret" && kind != "ConfigMap" {
			live := w.api.Live(obj)
			if diff := cmp.Diff(obj.Object["spec"], live.Object["spec"]) + cmp.Diff(fmt.Sprint(obj.GetAnnotations()), fmt.Sprint(live.GetAnnotations())); diff != "" {
				w.t.Errorf("%s %s (-before +after):\n%s", kind, obj.GetName(), diff)
			}
		}
	}
	if secret, _ := w.api.Client.Find(w.t.Context(), ordering.NewID(hypershift.Secrets, w.hosted.ControlPlaneNamespace, fill.Name)); secret != nil {
		w.t.Error("the Secret with the signed URL is left")
	}
}

// atEveryKill calls then with a world in which a run was killed, before each of its writes in turn.
func atEveryKill(t *testing.T, prepare func(*world), request Request, then func(*world)) {
	for _, method := range []Method{Snapshot, Volumes} {
		t.Run(string(method), func(t *testing.T) {
			t.Parallel()
			for writes := 1; !t.Failed(); writes++ {
				w := newWorld(t, method)
				prepare(w)
				plan, err := w.run(request, writes)
				if err == nil && writes > 20 {
					return
				} else if !errors.Is(err, errKilled) {
					t.Fatalf("after %d writes: %v", writes, err)
				}
				w.act()
				if then(w); t.Failed() {
					t.Logf("it was killed after %d writes", writes)
				}
				// The fence's writes are many and alike, and it has tests of its own.
				if next := plan.record.Next; next == stopWriters.name || next == liftFence.name {
					writes += 4
				}
			}
		})
	}
}

func TestAKilledRollbackFinishesWhenRunAgain(t *testing.T) {
	atEveryKill(t, func(*world) {}, toNightly, func(w *world) {
		if plan := w.finish(Request{}); !plan.Resumed || len(w.bumps) > 1 {
			w.t.Errorf("got %+v, and the bumps %v", plan, w.bumps)
		}
		w.wantRunning("backup")
		old := 0
		for _, disk := range w.disks {
			if slices.Contains(slices.Collect(maps.Values(disk)), "old") {
				old++
			}
		}
		if old != 3 {
			w.t.Errorf("the old data is on %d volumes: %v", old, w.disks)
		}
	})
}

func TestAKilledRollbackCanBeUndone(t *testing.T) {
	atEveryKill(t, func(*world) {}, toNightly, func(w *world) {
		w.finish(undo)
		w.wantRunning("old")
	})
}

func TestAKilledUndoFinishesWhenRunAgain(t *testing.T) {
	atEveryKill(t, func(w *world) { w.finish(toNightly) }, undo, func(w *world) {
		w.finish(undo)
		w.wantRunning("old")
	})
}

func TestTheBumpPassesTheLiveRevision(t *testing.T) {
	w := newWorld(t, Snapshot)
	w.revision = 7_000_000_100
	w.finish(toNightly)
	if !w.bumps["8000000000"] {
		t.Errorf("the bumps are %v", w.bumps)
	}
}

func TestWithNoAnswerTheBumpPassesTheLastRollbacks(t *testing.T) {
	w := newWorld(t, Snapshot)
	w.revision = 7_000_000_100
	w.finish(toNightly)
	w.silent = errors.New("etcd is down")
	plan := w.finish(toNightly)
	if plan.record.Job.Bump <= 8_000_000_000 || len(plan.Findings) != 1 || plan.Findings[0].Code != report.RollbackNotBumped {
		t.Errorf("the bump is %d, with %v", plan.record.Job.Bump, plan.Findings)
	}
}

func TestUndoingASecondRollbackLeavesTheWayBackFromTheFirst(t *testing.T) {
	for _, method := range []Method{Snapshot, Volumes} {
		w := newWorld(t, method)
		for _, request := range []Request{toNightly, toNightly, undo, undo} {
			w.finish(request)
		}
		w.wantRunning("old")
	}
}

func TestAnEtcdThatWasScaledDownIsStarted(t *testing.T) {
	w := newWorld(t, Volumes)
	w.api.Change(w.hosted.Get("StatefulSet", "etcd"), func(obj *unstructured.Unstructured) {
		_ = unstructured.SetNestedField(obj.Object, int64(0), "spec", "replicas")
	})
	w.finish(toNightly)
	w.wantRunning("backup")
}

func TestAFailedDownloadIsTriedAgain(t *testing.T) {
	w := newWorld(t, Volumes)
	w.downloadFails = true
	if _, err := w.run(toNightly, immortal); err == nil || !strings.Contains(err.Error(), "PartiallyFailed") {
		t.Fatalf("got %v", err)
	}
	w.finish(toNightly)
	w.wantRunning("backup")
}

func TestAnUndoWithoutAllTheOldDataChangesNoMember(t *testing.T) {
	w := newWorld(t, Snapshot)
	delete(w.disk("etcd-1"), w.finish(toNightly).Kept[0])
	if plan, err := w.run(undo, immortal); err != nil || plan.OK || plan.Done || !strings.Contains(fmt.Sprint(plan.Findings), "etcd-1: it is gone") {
		t.Errorf("got %+v, %v", plan, err)
	}
	w.wantRunning("backup")
}

func TestMembersThatAreNotOneEtcdGetNoAPIServer(t *testing.T) {
	w := newWorld(t, Snapshot)
	w.compared.Differ = "at revision 5"
	if _, err := w.run(toNightly, immortal); err == nil || !strings.Contains(err.Error(), "different data") || !strings.Contains(err.Error(), "--undo") {
		t.Errorf("got %v", err)
	}
	if hypershift.Int(w.api.Live(w.hosted.Get("Deployment", "kube-apiserver")), "spec", "replicas") != 0 {
		t.Error("the API server is started")
	}
	w.compared.Differ, w.compared.Unknown = "", errors.Join(apierrors.NewForbidden(hypershift.Pods, "etcd-0", errors.New("no portforward")))
	if found := w.finish(toNightly).Findings; len(found) != 1 || found[0].Code != report.EtcdHashNotChecked {
		t.Errorf("without the right to compare, it found %v", found)
	}
}

func TestThePlanNamesTheMachinesThatDiffer(t *testing.T) {
	w := newWorld(t, Snapshot)
	newer := w.hosted.All("Machine")[0].DeepCopy()
	newer.SetName("newer")
	w.must(w.api.Create(t.Context(), newer))
	w.api.Drop(w.hosted.All("Machine")[0])
	plan, _ := w.run(toNightly, 0)
	if !slices.Equal(plan.NewerMachines, []string{"newer"}) || len(plan.Findings) != 2 || plan.Findings[1].Code != report.RollbackGhostNode {
		t.Errorf("got %+v", plan)
	}
}

func TestWhichClustersAreRefused(t *testing.T) {
	edit := func(change func(*unstructured.Unstructured)) func(*world) {
		return func(w *world) { w.api.Change(w.hosted.HostedCluster(), change) }
	}
	annotate := func(key, value string) func(*world) {
		return edit(func(obj *unstructured.Unstructured) { kube.Annotate(obj, key, value) })
	}
	for says, c := range map[string]struct {
		prepare func(*world)
		request Request
	}{
		"unmanaged":         {edit(func(obj *unstructured.Unstructured) { set(obj, "spec.etcd.managementType", "Unmanaged") }), toNightly},
		"held by a restore": {annotate(hypershift.HoldAnnotation, "{}"), toNightly},
		"fenced by `move`":  {annotate(fence.Annotation, `{"v":1,"for":"move"}`), toNightly},
		"no StatefulSet":    {func(w *world) { w.api.Drop(w.hosted.Get("StatefulSet", "etcd")) }, toNightly},
		"to backup weekly":  {func(w *world) { _, _ = w.run(Request{Backup: "weekly"}, 5) }, toNightly},
		"middle of undoing": {func(w *world) { w.finish(toNightly); _, _ = w.run(undo, 5) }, toNightly},
		"no rollback to undo": {func(w *world) {
			w.finish(toNightly)
			edit(func(obj *unstructured.Unstructured) { obj.SetUID("restored") })(w)
		}, undo},
		"shards": {edit(func(obj *unstructured.Unstructured) {
			_ = unstructured.SetNestedSlice(obj.Object, []any{map[string]any{"name": "events"}}, "spec", "etcd", "managed", "shards")
		}), toNightly},
		"no longer has the key": {func(w *world) {
			w.finish(toNightly)
			w.api.Change(w.hosted.Get("Secret", w.keyName()), func(obj *unstructured.Unstructured) { set(obj, "data.key", "bmV3") })
		}, undo},
		"across a minor": {func(w *world) {
			w.finish(toNightly)
			edit(func(obj *unstructured.Unstructured) { set(obj, "status.version.desired.version", "4.22.0") })(w)
		}, undo},
	} {
		w := newWorld(t, Snapshot)
		c.prepare(w)
		if plan, err := w.run(c.request, 0); err != nil || plan.OK || !strings.Contains(fmt.Sprint(plan.Findings), says) {
			t.Errorf("want a refusal with %q, got %+v, %v", says, plan, err)
		}
	}
}

func TestWritersThatWereStartedByHandAreStoppedAgain(t *testing.T) {
	w := newWorld(t, Snapshot)
	for writes := 1; ; writes++ {
		if plan, _ := w.run(toNightly, writes); plan.record.Next == replaceData.name {
			break
		}
	}
	w.api.Change(w.hosted.Get("Deployment", "kube-apiserver"), func(obj *unstructured.Unstructured) {
		_ = unstructured.SetNestedField(obj.Object, int64(1), "spec", "replicas")
	})
	w.syncPod(w.api.Live(w.hosted.Get("Deployment", "kube-apiserver")), "kube-apiserver")
	w.finish(toNightly) // runScript fails beside an API server
	w.wantRunning("backup")
}

func TestARefusedConnectionDoesNotEndARollback(t *testing.T) {
	w := newWorld(t, Snapshot)
	w.blip = true
	w.finish(toNightly)
	if w.wantRunning("backup"); w.blip {
		t.Error("no connection was refused")
	}
}
