package actions

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// fleetOf returns clusters that share a namespace, and a backup of them all.
func fleetOf(t *testing.T, size int) (clusters []*fixture.Cluster, archived []*unstructured.Unstructured) {
	seen := map[ordering.ID]bool{}
	for i := range size {
		clusters = append(clusters, fixture.New(fixture.Options{Name: fmt.Sprintf("hosted-%d", i)}))
		for _, obj := range archiveOf(t, true, clusters[i]) {
			if id := ordering.IDOf(obj); !seen[id] {
				seen[id], archived = true, append(archived, obj)
			}
		}
	}
	return clusters, archived
}

// release polls one cluster's release in the process that the world has.
func (w *world) release(c *fixture.Cluster) string {
	w.t.Helper()
	progress, err := w.restores.Progress("v1/release/"+c.ControlPlaneNamespace, w.restore)
	if err != nil || !progress.Completed {
		w.t.Fatalf("the release of %s: %+v, %v", c.ControlPlaneNamespace, progress, err)
	}
	return progress.Err
}

func TestAClusterCostsNoMoreInALargerFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listed := func(size int) int64 {
			clusters, archived := fleetOf(t, size)
			w := targetFor(t, archived)
			failures := w.runAndFill(archived).errors
			for _, c := range clusters {
				failures = append(failures, w.release(c))
			}
			if failed, marked := strings.Join(failures, ""), w.marked(archived); failed != "" || len(marked) > 0 {
				t.Fatalf("%d clusters: %s; marked: %q", size, failed, marked)
			}
			return w.listed.Load()
		}
		if one, two, three := listed(1), listed(2), listed(3); three-two > two-one {
			t.Errorf("the second cluster adds %d listed objects, and the third %d", two-one, three-two)
		}
	})
}

func TestAFleetsLaterClusterIsJudgedAsItIsByThen(t *testing.T) {
	for want, meanwhile := range map[string]func(*world, *unstructured.Unstructured){
		"was overwritten": func(w *world, pool *unstructured.Unstructured) {
			w.edit(pool, unpause)
		},
		"is missing": func(w *world, pool *unstructured.Unstructured) {
			w.edit(pool, func(obj *unstructured.Unstructured) { obj.SetFinalizers(nil) })
			if err := w.client.Remove(w.t.Context(), ordering.IDOf(pool)); err != nil {
				w.t.Fatal(err)
			}
		},
	} {
		instantly(t, want, func(t *testing.T) {
			clusters, archived := fleetOf(t, 2)
			w := targetFor(t, archived)
			w.runAndFill(archived)
			if failure := w.release(clusters[0]); failure != "" {
				t.Fatal(failure)
			}
			pool := clusters[1].All("NodePool")[0]
			meanwhile(w, pool)
			wantOne(t, []string{w.release(clusters[1])}, pool.GetName(), want)
		})
	}
}

func TestManyPoolsAreReleasedOneKindAfterAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{Pools: fixture.Pools(8, fixture.Pool{Replicas: 1})})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.runAndFill(archived)
		var mu sync.Mutex
		var kinds []string
		w.refuse = func(obj client.Object) error {
			if strings.Contains(obj.GetName(), c.All("NodePool")[0].GetName()) {
				time.Sleep(time.Second) // one slow answer of each kind
			}
			mu.Lock()
			defer mu.Unlock()
			kinds = append(kinds, obj.GetObjectKind().GroupVersionKind().Kind)
			return nil
		}
		if failure := w.release(c); failure != "" {
			t.Fatal(failure)
		}
		// The first Secret gets the verdict.
		want := []string{"Secret", "MachineSet", "MachineDeployment", "NodePool", "HostedCluster", "HostedControlPlane", "Cluster", "Secret"}
		if diff := cmp.Diff(want, slices.Compact(kinds)); diff != "" {
			t.Errorf("patched (-want +got):\n%s", diff)
		}
	})
}

// The last object to be released has the verdict, which the next poll needs.
func TestAReleaseThatBreaksOffAmongTheSecretsIsFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.runAndFill(archived)
		w.edit(c.HostedCluster(), unpause)
		w.refuse = func(obj client.Object) error {
			if obj.GetName() == c.Pools[0].Token {
				return errors.New("connection refused")
			}
			return nil
		}
		wantOne(t, []string{w.release(c)}, "broke off")
		w.refuse = nil
		w.restart()
		wantOne(t, []string{w.release(c)}, "was overwritten")
		if marked := w.marked(archived); len(marked) > 0 {
			t.Errorf("marked: %q", marked)
		}
	})
}
