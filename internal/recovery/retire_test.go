package recovery

import (
	"errors"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// afterAMove returns the fenced copy's side and the running one's, which has its own backup.
func afterAMove(t *testing.T) (east, west *site, hosted *fixture.Cluster) {
	hosted = fixture.New(fixture.Options{})
	east, west = newSite(t, "east", hosted, true), newSite(t, "west", hosted, true)
	west.backUp(hosted, saved{name: "own", hours: 1, source: "west"})
	east.api.Drop(hosted.All("Pod")...)
	for _, obj := range append(hosted.All("HostedControlPlane"), hosted.HostedCluster()) {
		east.api.Change(obj, func(obj *unstructured.Unstructured) { delete(obj.Object, "status") }) // or the fence waits for HyperShift
	}
	east.must(newFence(east.Client, newCluster(idOf(hosted)), fence.Move, job.Pace{Poll: time.Millisecond}).StopEtcd(t.Context()))
	return east, west, hosted
}

func retirer(east, west *site, hosted *fixture.Cluster) *Retirer {
	return &Retirer{Here: east.Site, Other: &west.Site, OtherName: "west", Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
}

func TestRetireNeedsItsProof(t *testing.T) {
	set := func(value string, path ...string) func(*unstructured.Unstructured) {
		return func(obj *unstructured.Unstructured) { _ = unstructured.SetNestedField(obj.Object, value, path...) }
	}
	for name, test := range map[string]struct {
		given   func(east, west *site, hosted *fixture.Cluster)
		refusal report.Code
		// abandonable says that --abandon stands in for what is lacking.
		abandonable bool
	}{
		"all is well": {given: func(_, _ *site, _ *fixture.Cluster) {}, abandonable: true},
		"not fenced": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.api.Change(hosted.HostedCluster(), func(obj *unstructured.Unstructured) { kube.Unannotate(obj, fence.Annotation) })
		}, refusal: report.RetireRefused},
		"unpaused again": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.api.Change(hosted.HostedCluster(), set("", "spec", "pausedUntil"))
		}, refusal: report.FenceBroken},
		"the other side is this one": {given: func(east, west *site, _ *fixture.Cluster) { west.Site = east.Site },
			refusal: report.TargetIsSource, abandonable: true},
		"the other side lacks it": {given: func(_, west *site, hosted *fixture.Cluster) { west.api.Drop(hosted.HostedCluster()) },
			refusal: report.RetireRefused, abandonable: true},
		"the other side has a namesake": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.api.Change(hosted.HostedCluster(), set("another", "spec", "infraID"))
		}, refusal: report.RetireRefused, abandonable: true},
		"it is unhealthy there": {given: func(_, west *site, hosted *fixture.Cluster) { west.api.Drop(hosted.Get("Pod", "etcd-0")) },
			refusal: report.RetireRefused, abandonable: true},
		"its only backup is this side's": {given: func(_, west *site, hosted *fixture.Cluster) {
			west.api.Change(hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
				obj.SetUID("restored")
				obj.SetCreationTimestamp(metav1.Now())
			})
		}, refusal: report.RetireRefused, abandonable: true},
	} {
		t.Run(name, func(t *testing.T) {
			east, west, hosted := afterAMove(t)
			test.given(east, west, hosted)
			r := retirer(east, west, hosted)
			if c := east.planOf(r).Clusters[0]; test.refusal == "" {
				expect(t, c, Planned)
			} else {
				expect(t, c, Refused, test.refusal)
			}
			r.Other, r.Abandon = nil, true
			if c := east.planOf(r).Clusters[0]; (c.Verdict == Planned) != test.abandonable || has(c, report.CopyAbandoned) != test.abandonable {
				t.Errorf("with --abandon it is %s: %v", c.Verdict, c.Findings)
			}
		})
	}
}

func TestRetireEndsAnEndpointServiceOnlyIfTheOtherCopyHasItsOwn(t *testing.T) {
	for theirs, want := range map[string][]string{"other": {endpointServiceFinalizer}, "ours": nil, "": nil} {
		east, west, hosted := afterAMove(t)
		service := hosted.Get("AWSEndpointService", "private-router")
		east.api.Change(service, func(obj *unstructured.Unstructured) {
			obj.SetFinalizers([]string{hypershift.Group + "/control-plane-operator-finalizer", endpointServiceFinalizer})
			obj.Object["status"] = map[string]any{"endpointServiceName": "ours"}
		})
		west.api.Change(service, func(obj *unstructured.Unstructured) {
			obj.Object["status"] = map[string]any{"endpointServiceName": theirs}
		})
		r := retirer(east, west, hosted)
		expect(t, east.carryOut(r, east.planOf(r)), Retired)
		if left := east.api.Live(service); (left != nil) != (want != nil) || left != nil && (!isDeleting(left) || !slices.Equal(left.GetFinalizers(), want)) {
			t.Errorf("with %q on the other side, this is left: %v", theirs, left)
		}
	}
}

func TestRetireRemovesWhatARestoreLeftWithoutAHostedCluster(t *testing.T) {
	hosted := fixture.New(fixture.Options{Finalizers: true})
	s := newSite(t, "here", hosted, true)
	s.api.Drop(append(hosted.All("Pod"), hosted.HostedCluster())...)
	r := &Retirer{Here: s.Site, Abandon: true, Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
	expect(t, s.planOf(r).Clusters[0], Refused, report.RetireRefused)
	for _, pool := range hosted.All("NodePool") {
		s.api.Change(pool, func(obj *unstructured.Unstructured) {
			hold.Place(obj, hold.Options{ControlPlane: hosted.ControlPlaneNamespace, Now: time.Now(), Restore: hold.Owner{Namespace: "velero", Name: "gone"}})
		})
	}
	expect(t, s.carryOut(r, s.planOf(r)), Retired)
	if s.api.Live(hosted.All("NodePool")[0]) != nil || s.api.Live(hosted.All("Machine")[0]) != nil {
		t.Error("a NodePool or Machine is left")
	}
	r.Cluster.Name = "mistyped"
	if _, err := r.Plan(t.Context()); !errors.Is(err, hypershift.ErrUnknownCluster) {
		t.Errorf("a mistyped name gives %v", err)
	}
}
