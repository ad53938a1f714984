package recovery

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// afterAMove returns the fenced copy's side and the running one's, which has its own backup.
func afterAMove(t *testing.T) (east, west *site, hosted *fixture.Cluster) {
	hosted = fixture.New(fixture.Options{})
	east, west = afterAMoveOf(t, hosted)
	return east, west, hosted
}

func afterAMoveOf(t *testing.T, hosted *fixture.Cluster) (east, west *site) {
	east, west = newSite(t, "east", hosted, true), newSite(t, "west", hosted, true)
	west.backUp(hosted, saved{name: "own", hours: 1, source: "west"})
	east.api.Drop(hosted.All("Pod")...)
	for _, obj := range append(hosted.All("HostedControlPlane"), hosted.HostedCluster()) {
		east.api.Change(obj, func(obj *unstructured.Unstructured) { delete(obj.Object, "status") }) // or the fence waits for HyperShift
	}
	east.must(newFence(east.Client, newCluster(idOf(hosted)), fence.Move, job.Pace{Poll: time.Millisecond}).StopEtcd(t.Context()))
	return east, west
}

func setField(value string, path ...string) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) { _ = unstructured.SetNestedField(obj.Object, value, path...) }
}

func (s *site) changeMark(hosted *fixture.Cluster, change func(*fence.Mark)) {
	s.must(newFence(s.Client, newCluster(idOf(hosted)), fence.Manual, job.Pace{}).Note(s.t.Context(), change))
}

// watcher sees each object just before it is deleted.
type watcher struct {
	client.Client
	before func(*unstructured.Unstructured)
}

func (w watcher) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	if named, ok := obj.(*unstructured.Unstructured); ok {
		if live := named.DeepCopy(); w.Get(ctx, client.ObjectKeyFromObject(obj), live) == nil {
			w.before(live)
		}
	}
	return w.Client.Delete(ctx, obj, opts...)
}

func (s *site) beforeEachDeletion(do func(*unstructured.Unstructured)) {
	var oneAtATime sync.Mutex
	s.Client.Client = watcher{s.Client.Client, func(obj *unstructured.Unstructured) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		do(obj)
	}}
}

func retirer(east, west *site, hosted *fixture.Cluster) *Retirer {
	return &Retirer{Here: east.Site, Other: &west.Site, OtherName: "west", Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
}

func TestRetireNeedsItsProof(t *testing.T) {
	neighbour := func(namespace, name string) func(east, _ *site, _ *fixture.Cluster) {
		return func(east, _ *site, hosted *fixture.Cluster) {
			east.must(east.api.Create(east.t.Context(), object(hosted.HostedCluster().GetAPIVersion(), "HostedCluster", namespace, name)))
		}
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
			east.api.Change(hosted.HostedCluster(), setField("", "spec", "pausedUntil"))
		}, refusal: report.FenceBroken},
		"not yet stopped": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.changeMark(hosted, func(m *fence.Mark) { m.Stopped = time.Time{} })
		}, refusal: report.RetireRefused},
		"a Pod runs again": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.must(east.api.Create(east.t.Context(), object("v1", "Pod", hosted.ControlPlaneNamespace, "capi-provider")))
		}, refusal: report.FenceBroken},
		"in a rollback": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.changeMark(hosted, func(m *fence.Mark) { m.For = fence.Rollback })
		}, refusal: report.OtherWorkUnderWay, abandonable: true},
		"in a restore": {given: func(east, _ *site, hosted *fixture.Cluster) {
			restore := &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "running"}}
			restore.Status.Phase = velerov1.RestorePhaseInProgress
			east.must(east.api.Create(east.t.Context(), restore))
			east.holdPools(hosted, restore.Name)
		}, refusal: report.OtherWorkUnderWay},
		"a neighbour is in its control-plane namespace": {given: neighbour("clusters-hosted", "inner"), refusal: report.RetireRefused},
		"the other side is this one": {given: func(east, west *site, _ *fixture.Cluster) { west.Site = east.Site },
			refusal: report.TargetIsSource, abandonable: true},
		"the other side lacks it": {given: func(_, west *site, hosted *fixture.Cluster) { west.api.Drop(hosted.HostedCluster()) },
			refusal: report.RetireRefused, abandonable: true},
		"the other side has a namesake": {given: func(east, _ *site, hosted *fixture.Cluster) {
			east.api.Change(hosted.HostedCluster(), setField("another", "spec", "infraID"))
		}, refusal: report.RetireRefused, abandonable: true},
		"it is unhealthy there": {given: func(_, west *site, hosted *fixture.Cluster) { west.api.Drop(hosted.Get("Pod", "etcd-0")) },
			refusal: report.RetireRefused, abandonable: true},
		"it has no backup there": {given: func(_, west *site, _ *fixture.Cluster) {
			west.must(west.api.DeleteAllOf(west.t.Context(), &velerov1.Backup{}, client.InNamespace("velero")))
		}, refusal: report.RetireRefused, abandonable: true},
		"its etcd data there cannot be looked up": {given: func(_, west *site, hosted *fixture.Cluster) {
			own := &velerov1.Backup{}
			west.must(west.api.Get(west.t.Context(), client.ObjectKey{Namespace: "velero", Name: "own"}, own))
			west.must(west.api.Delete(west.t.Context(), own))
			own.ResourceVersion = ""
			bucket := catalogtest.StartBucket(west.t, west.api.Client)
			bucket.Add(own, hosted.Objects...)
			bucket.Deny("kopia/" + hosted.ControlPlaneNamespace + "/kopia.repository")
		}, refusal: report.RetireRefused, abandonable: true},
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

func TestRetireDeletesNothingWhileAControllerCouldActOnIt(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	east, west := afterAMoveOf(t, hosted)
	guarded := []string{
		"Deployment", "AWSEndpointService", "AWSMachine", "Machine", "MachineSet", "MachineDeployment", "HostedControlPlane", "Cluster",
	}
	for _, kind := range append(guarded, "NodePool") {
		for _, obj := range hosted.All(kind) {
			east.api.Change(obj, func(obj *unstructured.Unstructured) { obj.SetFinalizers([]string{"example.com/destroy"}) })
		}
	}
	want, got := slices.Concat(guarded, []string{"Namespace", "NodePool", "HostedCluster"}), []string{}
	// GitOps puts back, at the worst moments, what would destroy the OIDC documents and the guest's volumes.
	const cleanup = hypershift.Group + "/cleanup-cloud-resources"
	arm := func() {
		east.api.Change(hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
			obj.SetFinalizers([]string{hypershift.AWSOIDCFinalizer})
			kube.Annotate(obj, cleanup, "true")
		})
	}
	arm()
	// The provider's Pod is slow to end.
	pod, waits := object("v1", "Pod", hosted.ControlPlaneNamespace, "capi-provider"), 0
	r := retirer(east, west, hosted)
	r.Progress = func(status string) {
		if status == "deleting its controllers" {
			east.must(east.api.Create(t.Context(), pod.DeepCopy()))
		} else if strings.Contains(status, "Pods to end") && waits == 0 {
			waits++
			east.api.Drop(pod)
		}
	}
	east.beforeEachDeletion(func(obj *unstructured.Unstructured) {
		kind, cluster := obj.GetKind(), east.api.Live(hosted.HostedCluster())
		if mark, _ := fence.Of(cluster); mark.For != fence.Retire {
			t.Errorf("%s %s goes while the copy can be unfenced", kind, obj.GetName())
		}
		if !slices.Contains(want, kind) {
			return
		}
		if got = append(got, kind); len(obj.GetFinalizers()) > 0 || kind != "Deployment" && east.api.Live(pod) != nil {
			t.Errorf("%s %s goes while a controller runs, or with the finalizers %v", kind, obj.GetName(), obj.GetFinalizers())
		}
		if cluster.GetAnnotations()[cleanup] != "" && kind != "NodePool" {
			t.Errorf("%s %s goes while the cluster has %s", kind, obj.GetName(), cleanup)
		}
		if kind == "Namespace" {
			arm()
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	plan := east.planOf(r)
	east.must(r.Run(ctx, plan))
	if expect(t, plan.Clusters[0], Retired); !slices.Equal(slices.Compact(got), want) {
		t.Errorf("the order is %v", got)
	}
}

func TestAbandonDoesNotFightADeletionForThePause(t *testing.T) {
	hosted := fixture.New(fixture.Options{Finalizers: true})
	east, _ := afterAMoveOf(t, hosted)
	east.must(east.api.Remove(t.Context(), idOf(hosted)))
	r := &Retirer{Here: east.Site, Abandon: true, Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
	// HyperShift's part.
	r.Progress = func(status string) {
		if cluster := hosted.Get("Cluster", hosted.InfraID); east.api.Live(cluster) != nil {
			east.api.Change(cluster, func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "spec", "paused") })
		} else if status == "deleting its HostedCluster" {
			east.api.Drop(hosted.HostedCluster())
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	plan := east.planOf(r)
	east.must(r.Run(ctx, plan))
	expect(t, plan.Clusters[0], Retired)
}

func TestRetireLeavesWhatOthersUse(t *testing.T) {
	hosted := fixture.New(fixture.Options{Platform: fixture.Agent})
	east, west := afterAMoveOf(t, hosted)
	neighbour := fixture.New(fixture.Options{Name: "neighbour", PullSecret: hosted.PullSecret})
	east.must(east.api.Create(t.Context(), neighbour.HostedCluster()))
	r := retirer(east, west, hosted)
	expect(t, east.carryOut(r, east.planOf(r)), Retired)
	if east.api.Live(hosted.Get("Secret", hosted.PullSecret)) == nil || east.api.Live(hosted.Get("Secret", "hosted-ssh-key")) != nil {
		t.Error("the shared Secret is gone, or its own is left")
	}
	for _, obj := range hosted.Objects {
		if obj.GetNamespace() == hosted.AgentNamespace && east.api.Live(obj) == nil {
			t.Errorf("%s %s of the hosts is gone", obj.GetKind(), obj.GetName())
		}
	}
}

func TestRetireTakesNoNamesakesNamespace(t *testing.T) {
	hosted := fixture.New(fixture.Options{Name: "a-b"})
	s := newSite(t, "here", hosted, true)
	s.backUp(hosted, saved{name: "good", hours: 1, source: "here"})
	s.api.Change(hosted.All("MachineDeployment")[0], placeHold(hosted, "gone"))
	r := &Retirer{Here: s.Site, Abandon: true, Cluster: ordering.NewID(hypershift.HostedClusters, "clusters-a", "b")}
	expect(t, s.planOf(r).Clusters[0], Refused, report.RetireRefused)
}

func TestRetireSaysWhatBecomesOfTheNodes(t *testing.T) {
	for platform, want := range map[fixture.Platform]string{
		fixture.AWS: "their instances stay", fixture.Agent: "deletes this side's 2 Agents", fixture.KubeVirt: "this copy's nodes",
	} {
		hosted := fixture.New(fixture.Options{Platform: platform})
		east, _ := afterAMoveOf(t, hosted)
		plan := strings.Join(east.planOf(&Retirer{Here: east.Site, Abandon: true, Cluster: idOf(hosted)}).Clusters[0].Plan, " ")
		if !strings.Contains(plan, want) || strings.Contains(plan, "Keep the instances") == (platform == fixture.KubeVirt) {
			t.Errorf("on %s the plan is: %s", platform, plan)
		}
	}
}

func TestAbandonStopsIfItsWayBackHasGone(t *testing.T) {
	east, _, hosted := afterAMove(t)
	east.backUp(hosted, saved{name: "last", hours: 1, source: "east"})
	r := &Retirer{Here: east.Site, Abandon: true, Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
	agreed := east.planOf(r)
	east.must(east.api.DeleteAllOf(t.Context(), &velerov1.Backup{}, client.InNamespace("velero")))
	expect(t, east.carryOut(r, agreed), Refused, report.PlanChanged)
}

func TestACopyIsNotRetiredWhileItsNamespaceHasObjects(t *testing.T) {
	east, west, hosted := afterAMove(t)
	r := retirer(east, west, hosted)
	east.api.Drop(slices.Concat(hosted.All("HostedCluster"), hosted.All("NodePool"), hosted.All("HostedControlPlane"))...)
	expect(t, east.planOf(r).Clusters[0], Refused, report.RetireRefused)

	r.Here = newSite(t, "east", hosted, false).Site
	expect(t, east.planOf(r).Clusters[0], Retired)
	r.Cluster.Name = "mistyped"
	if _, err := r.Plan(t.Context()); !errors.Is(err, hypershift.ErrUnknownCluster) {
		t.Errorf("a mistyped name gives %v", err)
	}
}

func placeHold(hosted *fixture.Cluster, restore string) func(*unstructured.Unstructured) {
	return func(obj *unstructured.Unstructured) {
		owner := hold.Owner{Namespace: "velero", Name: restore}
		hold.Place(obj, hold.Options{ControlPlane: hosted.ControlPlaneNamespace, Now: time.Now(), Restore: owner})
	}
}

func (s *site) holdPools(hosted *fixture.Cluster, restore string) {
	for _, pool := range hosted.All("NodePool") {
		s.api.Change(pool, placeHold(hosted, restore))
	}
}

func TestRetireRemovesWhatARestoreLeftWithoutAHostedCluster(t *testing.T) {
	hosted := fixture.New(fixture.Options{Finalizers: true})
	s := newSite(t, "here", hosted, true)
	s.api.Drop(append(hosted.All("Pod"), hosted.HostedCluster())...)
	r := &Retirer{Here: s.Site, Abandon: true, Cluster: idOf(hosted), Pace: job.Pace{Poll: time.Millisecond}}
	expect(t, s.planOf(r).Clusters[0], Refused, report.RetireRefused)
	s.holdPools(hosted, "gone")
	west := newSite(t, "west", hosted, true)
	west.backUp(hosted, saved{name: "own", hours: 1, source: "west"})
	expect(t, s.planOf(retirer(s, west, hosted)).Clusters[0], Refused, report.RetireRefused)
	expect(t, s.carryOut(r, s.planOf(r)), Retired)
	if s.api.Live(hosted.All("NodePool")[0]) != nil || s.api.Live(hosted.All("Machine")[0]) != nil {
		t.Error("a NodePool or Machine is left")
	}
	r.Cluster.Name = "mistyped"
	if _, err := r.Plan(t.Context()); !errors.Is(err, hypershift.ErrUnknownCluster) {
		t.Errorf("a mistyped name gives %v", err)
	}
}
