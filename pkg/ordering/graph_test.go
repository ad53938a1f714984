package ordering

import (
	"errors"
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// declared is an object and the edges that come with it.
type declared struct {
	id    ID
	edges []Edge
}

func graphOf(objects []declared) *Graph {
	var g Graph
	for _, o := range objects {
		g.Add(o.id, o.edges...)
	}
	return &g
}

// acyclic draws objects whose needs all point to earlier ones, or to none that
// exists. Their names say nothing of that order, and includes point anywhere.
func acyclic(t *rapid.T) []declared {
	names := rapid.SliceOfNDistinct(rapid.IntRange(0, 999), 2, 30, rapid.ID).Draw(t, "names")
	objects := make([]declared, len(names))
	id := func(n int) ID { return NewID(hypershift.Secrets, "ns"+strconv.Itoa(n%3), strconv.Itoa(n)) }
	for i, name := range names {
		objects[i].id = id(name)
		for _, to := range rapid.SliceOfN(rapid.IntRange(-1, len(names)-1), 0, 4).Draw(t, "targets") {
			edge := Edge{From: id(name), To: id(1000), Relation: Needs, Reason: "drawn"}
			if to >= 0 {
				edge.To = id(names[to])
			}
			if to >= i {
				edge.Relation = Includes
			}
			objects[i].edges = append(objects[i].edges, edge)
		}
	}
	return objects
}

// seeded runs a property on the same examples every time.
func seeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("77621"); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

func TestOrderRespectsEveryEdge(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		objects := acyclic(t)
		order, err := graphOf(objects).Order()
		if err != nil || len(order) != len(objects) {
			t.Fatalf("ordered %d of %d objects: %v", len(order), len(objects), err)
		}
		for _, o := range objects {
			for _, edge := range o.edges {
				if edge.Relation == Needs && slices.Index(order, edge.To) >= slices.Index(order, edge.From) {
					t.Fatalf("%s comes before %s, which it needs", edge.From, edge.To)
				}
			}
		}
	})
}

func TestShuffledInputChangesNothing(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		objects := acyclic(t)
		shuffled := rapid.Permutation(objects).Draw(t, "objects")
		for i := range shuffled {
			shuffled[i].edges = rapid.Permutation(shuffled[i].edges).Draw(t, "edges")
		}
		a, b := graphOf(objects), graphOf(shuffled)
		orderA, _ := a.Order()
		orderB, _ := b.Order()
		closureA, danglingA := a.Closure(objects[0].id)
		closureB, danglingB := b.Closure(objects[0].id)
		if diff := cmp.Diff(orderA, orderB) + cmp.Diff(closureA, closureB) + cmp.Diff(danglingA, danglingB); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestACycleIsReportedWithItsPath(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		objects := acyclic(t)
		g := graphOf(objects)
		ring := rapid.Permutation(objects).Draw(t, "ring")[:rapid.IntRange(1, len(objects)).Draw(t, "length")]
		for i, o := range ring {
			g.Add(o.id, Edge{From: o.id, To: ring[(i+1)%len(ring)].id, Relation: Needs, Reason: "ring"})
		}
		_, err := g.Order()
		cycle, ok := errors.AsType[*CycleError](err)
		if !ok || len(cycle.Path) == 0 {
			t.Fatalf("got %v, want a cycle", err)
		}
		for i, edge := range cycle.Path {
			next := cycle.Path[(i+1)%len(cycle.Path)]
			if edge.To != next.From || edge.Relation != Needs || !slices.Contains(g.From(edge.From), edge) || !strings.Contains(err.Error(), edge.From.String()) {
				t.Fatalf("step %d is no step of a cycle in the graph: %v", i, err)
			}
		}
	})
}

func TestClosureTakesInAContainedNamespaceAndNoOther(t *testing.T) {
	root, namespace := NewID(hypershift.HostedClusters, "ns", "a"), NewID(hypershift.Namespaces, "", "ns-a")
	inside, agent := NewID(hypershift.Secrets, "ns-a", "root-ca"), NewID(hypershift.Agents, "hosts", "1")
	contains := Edge{From: root, To: namespace, Relation: Contains}
	g := graphOf([]declared{
		{root, []Edge{contains}},
		{inside, nil},
		{agent, []Edge{{From: namespace, To: agent, Relation: Includes}}},
		{NewID(hypershift.Secrets, "ns", "unrelated"), nil},
		{NewID(hypershift.Secrets, "ns-b", "root-ca"), nil},
	})
	objects, dangling := g.Closure(root)
	if diff := cmp.Diff([]ID{inside, agent, root}, objects) + cmp.Diff([]Edge{contains}, dangling); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
