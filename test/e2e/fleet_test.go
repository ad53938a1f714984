//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// hostedFleet is hosted clusters that share a namespace.
type hostedFleet []*fixture.Cluster

// newGrownFleet returns n clusters whose pools have grown past their minimum,
// so that a release that comes too soon shrinks them.
func newGrownFleet(n int, opts fixture.Options) (f hostedFleet) {
	opts.Namespace = cmp.Or(opts.Namespace, cluster.Name("clusters"))
	opts.Pools = []fixture.Pool{{Replicas: 2, Autoscaled: true, AutoRepair: true}}
	for i := range n {
		opts.Name = fmt.Sprintf("hosted-%d", i)
		f = append(f, fixture.New(opts))
	}
	return f
}

// newEtcdFleet returns clusters with no workload but etcd and no pool, so that
// one backup can hold many cases.
func newEtcdFleet(names ...string) (f hostedFleet) {
	namespace := cluster.Name("hc")
	for _, name := range names {
		f = append(f, newEtcdCluster(fixture.Options{Namespace: namespace, Name: name}))
	}
	return f
}

func newEtcdCluster(opts fixture.Options) *fixture.Cluster {
	opts.Platform, opts.Pools, opts.Labels = fixture.None, []fixture.Pool{}, map[string]string{"cluster": opts.Name}
	c := fixture.New(opts)
	c.SetRelease("4.22.0")
	c.Objects = slices.DeleteFunc(c.Objects, func(o *unstructured.Unstructured) bool {
		return slices.Contains([]string{"Deployment", "ReplicaSet", "Pod"}, o.GetKind()) && o.GetLabels()["app"] != "etcd"
	})
	return c
}

// add adds a cluster like those of newEtcdFleet.
func (f *hostedFleet) add(opts fixture.Options) *fixture.Cluster {
	opts.Namespace = f.namespace()
	*f = append(*f, newEtcdCluster(opts))
	return f.get(opts.Name)
}

func (f hostedFleet) apply(t *testing.T, api *cluster.APIServer) hostedFleet {
	t.Helper()
	api.Apply(t, f...)
	return f
}

func (f hostedFleet) get(name string) *fixture.Cluster { return f[slices.Index(f.names(), name)] }
func (f hostedFleet) namespace() string                { return f[0].Namespace }
func (f hostedFleet) plane(name string) string         { return f.get(name).ControlPlaneNamespace }
func (f hostedFleet) key(name string) string           { return cluster.KeyOf(f.get(name).HostedCluster()) }

func (f hostedFleet) names() (names []string) {
	for _, c := range f {
		names = append(names, c.Name)
	}
	return names
}

// live returns a cluster's object as an API server has it, or nil.
func (f hostedFleet) live(t *testing.T, api *cluster.APIServer, name, kind, object string) *unstructured.Unstructured {
	t.Helper()
	return api.Live(t, f.get(name).Get(kind, object))
}

// namespaces returns those of the named clusters, or of all.
func (f hostedFleet) namespaces(names ...string) []string {
	var namespaces []string
	for _, c := range f {
		if len(names) == 0 || slices.Contains(names, c.Name) {
			namespaces = append(namespaces, c.Namespaces()...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}

// backup names the clusters' namespaces, or all, and leaves the method to the settings.
func (f hostedFleet) backup(names ...string) *velerov1.Backup {
	return &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: f.namespaces(names...)}}
}

// backupByLabel selects the HostedClusters alone, and leaves the rest to the plugin.
func (f hostedFleet) backupByLabel(names ...string) *velerov1.Backup {
	if len(names) == 0 {
		names = f.names()
	}
	return &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{f.namespace()}, LabelSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "cluster", Operator: metav1.LabelSelectorOpIn, Values: names}},
	}}}
}

// objectsBackup names every namespace, and needs no etcd data.
func (f hostedFleet) objectsBackup() *velerov1.Backup { return objectsOnly(f.backup().Spec) }

// thinBackup is objectsBackup of the shared namespace alone.
func (f hostedFleet) thinBackup() *velerov1.Backup {
	return objectsOnly(velerov1.BackupSpec{IncludedNamespaces: []string{f.namespace()}})
}

// operate starts HyperShift's modelled operator. The function that it returns
// fails the test if anything of the fleet is lost, changed or still held.
func (f hostedFleet) operate(t *testing.T, api *cluster.APIServer) (expectIntact func()) {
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

// pretendToFill stands in for the Pods that fill the clusters' etcd volumes.
func (f hostedFleet) pretendToFill(t *testing.T, api *cluster.APIServer) *model.Fills {
	var planes []string
	for _, c := range f {
		planes = append(planes, c.ControlPlaneNamespace)
	}
	return model.PretendToFill(t, api, planes...)
}
