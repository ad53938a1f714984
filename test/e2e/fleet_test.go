//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// grownFleet is hosted clusters that share a namespace. Their pools have grown
// past their minimum, so a release that comes too soon shrinks them.
type grownFleet []*fixture.Cluster

func newGrownFleet(n int, opts fixture.Options) grownFleet {
	if opts.Namespace == "" {
		opts.Namespace = cluster.Name("clusters")
	}
	opts.Pools = []fixture.Pool{{Replicas: 2, Autoscaled: true, AutoRepair: true}}
	var fleet grownFleet
	for i := range n {
		opts.Name = fmt.Sprintf("hosted-%d", i)
		fleet = append(fleet, fixture.New(opts))
	}
	return fleet
}

func (f grownFleet) apply(t *testing.T, api *cluster.APIServer) grownFleet {
	t.Helper()
	api.Apply(t, f...)
	return f
}

func (f grownFleet) namespaces() []string {
	var names []string
	for _, hosted := range f {
		names = append(names, hosted.Namespaces()...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// backup names every namespace.
func (f grownFleet) backup() *velerov1.Backup {
	backup := f[0].Backup()
	backup.Spec.IncludedNamespaces = f.namespaces()
	return backup
}

// thinBackup names the shared namespace alone, and leaves the rest to the plugin.
func (f grownFleet) thinBackup() *velerov1.Backup {
	backup := f[0].Backup()
	backup.Spec.IncludedNamespaces = []string{f[0].Namespace}
	return backup
}

// operate starts HyperShift's modelled operator. The function that it returns
// fails the test if anything of the fleet is lost, changed or still held.
func (f grownFleet) operate(t *testing.T, api *cluster.APIServer) (expectIntact func()) {
	t.Helper()
	operator := model.Start(t, api, model.Options{Namespaces: f.namespaces()})
	return func() {
		t.Helper()
		for _, hosted := range f {
			expect.Unharmed(t, api, operator, hosted)
			expect.Restored(t, api, hosted)
		}
		if actions := operator.Actions(); len(actions) > 0 {
			t.Errorf("the modelled operator did %q", actions)
		}
	}
}
