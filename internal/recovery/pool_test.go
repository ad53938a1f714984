package recovery

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestThePlanForOnePool(t *testing.T) {
	// Machines 0 and 1 are the pool's, and 2 another's.
	edit := func(i int, change func(*unstructured.Unstructured)) func(*site, []*unstructured.Unstructured) {
		return func(s *site, machines []*unstructured.Unstructured) { s.api.Change(machines[i], change) }
	}
	for name, test := range map[string]struct {
		since         func(*site, []*unstructured.Unstructured)
		refused, sets bool
		warning       string
	}{
		"its Machines live":     {since: func(*site, []*unstructured.Unstructured) {}, sets: true},
		"its Machines are gone": {since: func(s *site, machines []*unstructured.Unstructured) { s.api.Drop(machines[:2]...) }, warning: "new nodes"},
		"it had grown": {since: func(s *site, machines []*unstructured.Unstructured) {
			another := machines[0].DeepCopy()
			another.SetName("another")
			s.must(s.api.Create(s.t.Context(), another))
		}, sets: true, warning: "terminate"},
		"it was reconfigured": {since: edit(0, func(m *unstructured.Unstructured) {
			_ = unstructured.SetNestedField(m.Object, "user-data-workers-newer", "spec", "bootstrap", "dataSecretName")
		}), sets: true, warning: "replaces"},
		"an unknown MachineSet is gone": {since: edit(0, func(m *unstructured.Unstructured) { m.SetLabels(map[string]string{"machine-template-hash": "newer"}) }), refused: true},
		"its Machines are draining": {since: func(s *site, machines []*unstructured.Unstructured) {
			s.api.Change(machines[0], func(m *unstructured.Unstructured) { m.SetFinalizers([]string{"example.com/drain"}) })
			s.must(s.api.Delete(s.t.Context(), s.api.Live(machines[0])))
		}, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{Pools: []fixture.Pool{{Name: "workers", Replicas: 2}, {Name: "other", Replicas: 1}}})
			s := newSite(t, "here", hosted, true)
			s.backUp(hosted, saved{name: "with", hours: 2, source: "here"})
			s.backUp(fixture.New(fixture.Options{Pools: hosted.Pools[1:]}), saved{name: "without", hours: 1, source: "here"})
			r := s.restorer("hosted")
			r.Pool = "workers"
			expect(t, s.plan(r), Refused, report.PoolCannotReturn)

			s.api.Drop(hosted.Get("NodePool", "workers"))
			test.since(s, hosted.All("Machine"))
			c := s.plan(r)
			if test.refused {
				expect(t, c, Refused, report.PoolCannotReturn)
				return
			}
			if test.sets && test.warning != "" {
				expect(t, c, Refused, report.PoolCannotReturn)
				r.AllowNewNodes = true
				c = s.plan(r)
			}
			expect(t, c, Planned)
			resources, listed := c.restore.Spec.IncludedResources, c.restore.Annotations[hypershift.OnlyObjectsAnnotation]
			_, newNodes := c.restore.Annotations[hypershift.AllowNewNodesAnnotation]
			if c.Backup.Name != "with" || newNodes == test.sets || slices.Contains(resources, "machinesets.cluster.x-k8s.io") != test.sets ||
				slices.ContainsFunc(resources, func(r string) bool { return strings.Contains(r, "machines.") }) ||
				!slices.Contains(resources, "awsmachinetemplates.infrastructure.cluster.x-k8s.io") ||
				!strings.Contains(listed, hosted.Pools[0].Token) || strings.Contains(listed, "other") {
				t.Errorf("from %s: %v, %v", c.Backup.Name, resources, c.restore.Annotations)
			}
			i := slices.IndexFunc(c.Findings, func(f report.Finding) bool { return f.Code == report.PoolNodesChange })
			if (i >= 0) != (test.warning != "") || i >= 0 && !strings.Contains(c.Findings[i].Message, test.warning) {
				t.Errorf("findings %v, want %q", c.Findings, test.warning)
			}
		})
	}
}
