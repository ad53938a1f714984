package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// maxTreeDepth is twice the depth of any real cluster.
const maxTreeDepth = 16

type treeBuilder struct {
	*subject
	shown map[ordering.ID]bool
}

func (s *subject) tree() *report.Node {
	root := treeBuilder{s, map[ordering.ID]bool{}}.node(s.id, "", 0)
	return &root
}

func (t treeBuilder) node(id ordering.ID, reason string, depth int) report.Node {
	node := report.Node{Object: id.String(), Reason: reason, Missing: !t.Graph.Has(id)}
	edges := slices.DeleteFunc(t.Graph.From(id), func(e ordering.Edge) bool {
		return e.Optional && e.Relation != ordering.Contains && !t.Graph.Has(e.To)
	})
	if t.shown[id] || depth == maxTreeDepth {
		node.Repeated = len(edges) > 0
		return node
	}
	t.shown[id] = true
	// The namespace goes last, to take only what nothing else has named.
	slices.SortStableFunc(edges, func(a, b ordering.Edge) int {
		return cmp.Compare(slices.Index(containsOnly, a.Relation), slices.Index(containsOnly, b.Relation))
	})
	for _, edge := range edges {
		child := t.node(edge.To, string(edge.Relation)+": "+edge.Reason, depth+1)
		if edge.Relation == ordering.Contains {
			child.Children = append(child.Children, t.contents(edge.To.Name, depth+2)...)
		}
		node.Children = append(node.Children, child)
	}
	return node
}

var containsOnly = []ordering.Relation{ordering.Contains}

// contents shows a namespace's objects that have edges, and counts the others.
func (t treeBuilder) contents(namespace string, depth int) []report.Node {
	var nodes []report.Node
	// Cluster API's Cluster leads to every Machine, so it goes first.
	for _, clusters := range []bool{true, false} {
		for _, id := range t.Members {
			if id.Namespace == namespace && (id.GroupResource == hypershift.Clusters) == clusters && !t.shown[id] &&
				len(t.Graph.From(id)) > 0 {
				nodes = append(nodes, t.node(id, "", depth))
			}
		}
	}
	rest := slices.DeleteFunc(slices.Clone(t.Members), func(id ordering.ID) bool {
		return id.Namespace != namespace || t.shown[id]
	})
	for _, ids := range alike(rest) {
		node := report.Node{Object: ids[0].String()}
		if len(ids) > 1 {
			node.Object += fmt.Sprintf(" and %d more", len(ids)-1)
		}
		nodes = append(nodes, node)
	}
	return nodes
}
