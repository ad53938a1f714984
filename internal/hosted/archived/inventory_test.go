package archived

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func load(t *testing.T, tarball []byte) *Inventory {
	t.Helper()
	inv, err := Load(func(visit archive.Visitor) (archive.Summary, error) {
		return archive.Read(bytes.NewReader(tarball), archive.DefaultLimits(), visit)
	}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

// The loader decodes only parts of some kinds. This fails when pkg/ordering
// learns an edge that those parts do not show.
func TestTheGraphIsThatOfTheWholeObjects(t *testing.T) {
	for _, platform := range fixture.Platforms {
		for _, version := range []string{"v1beta1", "v1beta2"} {
			hosted := fixture.New(fixture.Options{Platform: platform, ClusterAPIVersion: version, Pools: []fixture.Pool{{Replicas: 2}, {Replicas: 1, InPlace: true}}})
			var want ordering.Graph
			for _, obj := range hosted.Objects {
				obj.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "operator", FieldsV1: &metav1.FieldsV1{Raw: []byte(`{"f:spec":{}}`)}}})
				want.Add(ordering.IDOf(obj), ordering.Edges(ordering.IDOf(obj), obj)...)
			}
			inv := load(t, archivetest.Tarball(t, hosted.Objects...))
			for _, obj := range hosted.Objects {
				id := ordering.IDOf(obj)
				if diff := cmp.Diff(want.From(id), inv.Graph.From(id)); diff != "" || !inv.Graph.Has(id) {
					t.Errorf("%s %s: %s (-want +got):\n%s", platform, version, id, diff)
				}
			}
			if kept := inv.Object(inv.Clusters()[0]); len(kept.GetManagedFields()) > 0 || !cmp.Equal(kept.Object["spec"], hosted.HostedCluster().Object["spec"]) {
				t.Errorf("%s: the HostedCluster is not kept as it was, less its managedFields", platform)
			}
		}
	}
}

func TestALaterCopyReplacesAnEarlierOnesEdges(t *testing.T) {
	var out bytes.Buffer
	w := archivetest.NewWriter(t, &out)
	const pools = "resources/nodepools.hypershift.openshift.io/"
	w.File(pools+"v1alpha1/namespaces/n/p.json", []byte(`{"spec":{"config":[{"name":"old"}]}}`))
	w.File(pools+"namespaces/n/p.json", []byte(`{"spec":{"config":[{"name":"new"}]}}`))
	w.Close()
	edges := load(t, out.Bytes()).Graph.From(IDOf(archive.Key{Resource: "nodepools.hypershift.openshift.io", Namespace: "n", Name: "p"}))
	if len(edges) != 1 || edges[0].To.Name != "new" {
		t.Errorf("got %v", edges)
	}
}
