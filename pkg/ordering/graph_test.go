package ordering

import (
	"flag"
	"strconv"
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

func TestShuffledInputChangesNothing(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		objects := acyclic(t)
		shuffled := rapid.Permutation(objects).Draw(t, "objects")
		for i := range shuffled {
			shuffled[i].edges = rapid.Permutation(shuffled[i].edges).Draw(t, "edges")
		}
		a, b := graphOf(objects), graphOf(shuffled)
		closureA, danglingA := a.Closure(objects[0].id)
		closureB, danglingB := b.Closure(objects[0].id)
		if diff := cmp.Diff(closureA, closureB) + cmp.Diff(danglingA, danglingB); diff != "" {
			t.Fatal(diff)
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
