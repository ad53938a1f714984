//go:build e2e

package bench

import (
	"sync"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// restoreUnderJanitor restores a fleet once more, where HyperShift's modelled
// operator runs. That is not timed: the model would take CPU from Velero.
func restoreUnderJanitor(b *testing.B, fleet *workload, prefix string) {
	target := cluster.Target(b).StartVelero(b, cluster.VeleroOptions{Prefix: prefix})
	operator := model.Start(b, target.APIServer, model.Options{Namespaces: fleet.backup.Spec.IncludedNamespaces})
	namespace := fleet.clusters[0].Namespace
	clusters, pools := watchPauses(b, "HostedCluster", namespace), watchPauses(b, "NodePool", namespace)
	target.Restore(b, restoreOf(fleet.saved.with)).Expect(b, velerov1.RestorePhaseCompleted)
	operator.Settle(b)

	creations := target.Requests(b).Where(func(r cluster.Request) bool { return r.Verb == "create" && r.Namespace != target.Namespace })
	lastItem := creations[len(creations)-1].Time
	for kind, ends := range map[string]map[string]time.Time{"HostedCluster": clusters(), "NodePool": pools()} {
		if want := len(fleet.clusters) * len(fleet.clusters[0].All(kind)); len(ends) != want {
			b.Errorf("saw %d %ss, want %d", len(ends), kind, want)
		}
		for name, end := range ends {
			if end.Before(lastItem) {
				b.Errorf("%s %s was not paused %s before the last item was restored", kind, name, lastItem.Sub(end))
			}
		}
	}
	if actions := operator.Actions(); len(actions) > 0 {
		b.Errorf("the modelled operator did %q", actions)
	}
	for _, hosted := range fleet.clusters {
		survivors, err := hosted.Survivors(b.Context(), target.Client)
		cluster.Must(b, err)
		n := len(hosted.Pools)
		if want := (fixture.Survivors{Tokens: n, UserData: n, Ignited: n, AutoRepair: n, SameSize: n, SameConfig: n}); survivors != want {
			b.Errorf("survivors of %s are %+v, want %+v", hosted.Name, survivors, want)
		}
		for _, object := range hosted.Objects {
			live, err := fixture.Live(b.Context(), target.Client, object)
			cluster.Must(b, err)
			switch {
			case live == nil && object.GetKind() == "Secret":
				b.Errorf("Secret %s is lost", client.ObjectKeyFromObject(object))
			case live != nil && (hold.IsHeld(live) || pausedUntil(live) != ""):
				b.Errorf("%s %s is still held", live.GetKind(), client.ObjectKeyFromObject(live))
			}
		}
	}
}

// watchPauses notes when each object's pause first ended, or was due to.
func watchPauses(b *testing.B, kind, namespace string) (stop func() map[string]time.Time) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, kind+"List"))
	watch, err := cluster.Target(b).Client.Watch(b.Context(), list, client.InNamespace(namespace))
	cluster.Must(b, err)
	ends := map[string]time.Time{}
	var running sync.WaitGroup
	running.Go(func() {
		for event := range watch.ResultChan() {
			object, ok := event.Object.(*unstructured.Unstructured)
			if !ok || object.GetKind() != kind {
				continue
			}
			end, err := time.Parse(time.RFC3339, pausedUntil(object))
			if err != nil {
				end = time.Now()
			}
			if first, seen := ends[object.GetName()]; !seen || end.Before(first) {
				ends[object.GetName()] = end
			}
		}
	})
	return func() map[string]time.Time {
		watch.Stop()
		running.Wait()
		return ends
	}
}

func pausedUntil(object *unstructured.Unstructured) string {
	value, _, _ := unstructured.NestedString(object.Object, "spec", "pausedUntil")
	return value
}
