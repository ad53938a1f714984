package fence

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func (w *world) beginDeleting(obj *unstructured.Unstructured) {
	w.api.Change(obj, func(live *unstructured.Unstructured) { live.SetFinalizers([]string{"example.com/hangs"}) })
	w.must(w.api.Delete(w.t.Context(), w.api.Live(obj)))
}

func TestLiftRefusesToCompleteADeletionBegunUnderTheFence(t *testing.T) {
	for _, kind := range []string{"NodePool", "MachineDeployment", "Machine"} {
		w := newWorld(t, fixture.AWS)
		// A Machine that was on its way out before is no reason.
		w.beginDeleting(w.hosted.All("Machine")[1])
		w.must(w.StopEtcd(t.Context()))
		deleted := w.hosted.All(kind)[0]
		w.beginDeleting(deleted)
		if found, err := w.DeletedSince(t.Context()); err != nil || len(found) != 1 || found[0].Name != deleted.GetName() {
			t.Errorf("%s: found %v, %v", kind, found, err)
		}
		if err := w.Lift(t.Context()); err == nil || !strings.Contains(err.Error(), "--finish-deletions") || pausedAnnotation.Get(w.api.Live(w.hosted.All("Machine")[0])) == nil {
			t.Errorf("%s: Lift returned %v, or unpaused a Machine", kind, err)
		}
		w.FinishDeletions = true
		if w.must(w.Lift(t.Context())); IsFenced(w.live("HostedCluster", "prod")) {
			t.Errorf("%s: the fence stays", kind)
		}
	}
}

func TestAnEditUnderTheFenceSurvivesIt(t *testing.T) {
	w, until := newWorld(t, fixture.AWS), "2098-01-01T00:00:00Z"
	w.must(w.StopEtcd(t.Context()))
	pool := w.hosted.All("NodePool")[0]
	w.api.Change(pool, func(live *unstructured.Unstructured) { pausedUntil.Set(live, &until) })
	if w.must(w.Lift(t.Context())); !pausedUntil.Reads(w.api.Live(pool), &until) {
		t.Errorf("the pool has %v", w.api.Live(pool).Object["spec"])
	}
}

// The controllers are modelled on what the real ones were seen to do.
func TestNothingIsLeftWhereControllersCopyAnnotations(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	w.must(w.StopEtcd(t.Context()))
	replicaSet, deployment := w.hosted.All("ReplicaSet")[0], w.hosted.All("MachineDeployment")[0]
	machineSet := w.hosted.All("MachineSet")[0]
	w.api.Change(replicaSet, func(live *unstructured.Unstructured) {
		kube.Annotate(live, Annotation, w.live("Deployment", "kube-apiserver").GetAnnotations()[Annotation])
	})
	copied := false
	w.afterWrite = func(*unstructured.Unstructured) {
		// HyperShift passes a lifted pause on at once.
		if pausedUntil.Get(w.live("HostedCluster", "prod")) == nil {
			w.api.Change(w.live("Cluster", w.hosted.InfraID), func(live *unstructured.Unstructured) { paused.Set(live, nil) })
		}
		if pausedUntil.Get(w.api.Live(w.hosted.All("NodePool")[0])) == nil {
			w.api.Change(deployment, func(live *unstructured.Unstructured) { pausedAnnotation.Set(live, nil) })
		}
		// Cluster API keeps a MachineSet's copy of an annotation as its MachineDeployment has it.
		if from := w.api.Live(deployment); paused.Get(w.live("Cluster", w.hosted.InfraID)) == nil && pausedAnnotation.Get(from) == nil {
			w.api.Change(machineSet, func(live *unstructured.Unstructured) {
				if IsFenced(from) {
					kube.Annotate(live, Annotation, from.GetAnnotations()[Annotation])
				} else if copied {
					kube.Unannotate(live, Annotation)
				}
				copied = IsFenced(from)
			})
		}
	}
	w.must(w.Lift(t.Context()))
	for _, obj := range []*unstructured.Unstructured{replicaSet, machineSet} {
		if live := w.api.Live(obj); IsFenced(live) || pausedAnnotation.Get(live) != nil {
			t.Errorf("%s is left with %v", live.GetKind(), live.GetAnnotations())
		}
	}
}

func TestOnlyTheLeasesOfStoppedPodsGo(t *testing.T) {
	for _, stopped := range []bool{true, false} {
		w := newWorld(t, fixture.AWS)
		lease := object("coordination.k8s.io/v1", "Lease", w.hosted.ControlPlaneNamespace, "controller-leader-election-capi", map[string]any{})
		w.api = fakeapi.New(t, append(w.hosted.Objects, lease)...)
		w.Client.Client = patcher{w.api.Client.Client, w}
		if w.must(w.Pause(t.Context())); stopped {
			w.must(w.Stop(t.Context()))
		}
		if w.must(w.Lift(t.Context())); (w.api.Live(lease) == nil) != stopped {
			t.Errorf("with the Pods stopped %t, the Lease is %v", stopped, w.api.Live(lease))
		}
	}
}
