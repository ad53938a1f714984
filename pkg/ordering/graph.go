package ordering

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Graph holds objects, by ID, and their edges. No result depends on the order
// in which they were added. The zero Graph is empty and ready; it is not safe
// for concurrent writes.
type Graph struct {
	// names is by namespace and resource. A set of IDs would take three times
	// the memory, and a backup can have a million objects.
	names map[string]map[schema.GroupResource]map[string]struct{}
	from  map[ID][]Edge
}

// Add records that an object exists, with the edges that it declares.
func (g *Graph) Add(id ID, edges ...Edge) {
	if g.names == nil {
		g.names, g.from = map[string]map[schema.GroupResource]map[string]struct{}{}, map[ID][]Edge{}
	}
	if g.names[id.Namespace] == nil {
		g.names[id.Namespace] = map[schema.GroupResource]map[string]struct{}{}
	}
	resources := g.names[id.Namespace]
	if resources[id.GroupResource] == nil {
		resources[id.GroupResource] = map[string]struct{}{}
	}
	resources[id.GroupResource][id.Name] = struct{}{}
	for _, edge := range edges {
		g.from[edge.From] = append(g.from[edge.From], edge)
	}
}

// Has reports whether the object was added.
func (g *Graph) Has(id ID) bool {
	_, ok := g.names[id.Namespace][id.GroupResource][id.Name]
	return ok
}

// appendNamespace appends the objects of a namespace, in no order.
func (g *Graph) appendNamespace(ids []ID, namespace string) []ID {
	for resource, names := range g.names[namespace] {
		for name := range names {
			ids = append(ids, NewID(resource, namespace, name))
		}
	}
	return ids
}

// From returns the edges that start at id, sorted.
func (g *Graph) From(id ID) []Edge {
	return slices.Compact(slices.SortedFunc(slices.Values(g.from[id]), Edge.compare))
}

// Closure returns the objects that root leads to, root among them, and the
// edges on the way whose target was never added, optional ones too. Both are
// sorted.
func (g *Graph) Closure(root ID) (objects []ID, dangling []Edge) {
	seen := map[ID]bool{}
	for queue := []ID{root}; len(queue) > 0; queue = queue[1:] {
		id := queue[0]
		if seen[id] {
			continue
		}
		seen[id] = true
		if g.Has(id) {
			objects = append(objects, id)
		}
		for _, edge := range g.From(id) {
			if !g.Has(edge.To) {
				dangling = append(dangling, edge)
			}
			// An archive can hold a namespace's objects without the Namespace.
			if edge.Relation == Contains {
				queue = g.appendNamespace(append(queue, edge.To), edge.To.Name)
			} else if g.Has(edge.To) {
				queue = append(queue, edge.To)
			}
		}
	}
	slices.SortFunc(objects, ID.Compare)
	slices.SortFunc(dangling, Edge.compare)
	return objects, dangling
}
