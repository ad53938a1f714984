//go:build e2e

package whole

import (
	"slices"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// wantCreatedInOrder holds the order in which Velero created the archive's
// objects, by the API server's audit log, against their edges.
func wantCreatedInOrder(t *testing.T, target *cluster.Velero, archive cluster.Archive) {
	t.Helper()
	var graph ordering.Graph
	for _, object := range archive {
		id := ordering.IDOf(object)
		graph.Add(id, ordering.Edges(id, object)...)
	}

	created := target.Requests(t).Created()
	place := func(id ordering.ID) int {
		return slices.Index(created, cluster.Key(id.GroupResource.String(), id.Namespace, id.Name))
	}
	checked := 0
	for _, object := range archive {
		id := ordering.IDOf(object)
		for _, edge := range graph.From(id) {
			// A restore leaves some objects out, such as Pods.
			if edge.Relation != ordering.Needs || place(id) < 0 || place(edge.To) < 0 {
				continue
			}
			if checked++; place(edge.To) > place(id) {
				t.Errorf("%s was created before %s, which it needs (%s)", id, edge.To, edge.Reason)
			}
		}
	}
	if checked < len(archive.Keys("machine")) {
		t.Errorf("only %d edges join objects that were created", checked)
	}
}
