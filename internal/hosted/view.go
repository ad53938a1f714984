// Package hosted holds the one view of a hosted cluster, and the questions that
// a backup, a restore and the commands ask of it. It is pure: hosted/live fills
// a view from an API server, and hosted/archived from a backup.
package hosted

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Objects is what a View reads. Most objects it needs by name only.
type Objects interface {
	// Object returns nil for an object of which only the name is known.
	Object(ordering.ID) *unstructured.Unstructured
	Machine(ordering.ID) Machine
	Content(ordering.ID) Content
	// Hosts lists the Agents or the NMStateConfigs of a namespace, whoever's they are.
	Hosts(resource schema.GroupResource, namespace string) []ordering.ID
}

// View is one hosted cluster. It is not safe for concurrent use.
type View struct {
	// ID is the HostedCluster's.
	ID           ordering.ID
	ControlPlane string
	// Cluster wraps nil if the HostedCluster is absent.
	Cluster hypershift.Cluster
	Pools   []hypershift.Pool
	// Members is every object of the cluster, sorted, and Dangling what they
	// refer to in vain.
	Members  []ordering.ID
	Dangling []ordering.Edge
	Graph    *ordering.Graph

	// Record is what the backup noted, or nil.
	Record *hypershift.Record
	// Expected is the backup's Expectations, in a view of a cluster that is
	// being restored.
	Expected map[ordering.ID]string
	// Empty names the PVCs that its hold says have no files.
	Empty []string
	// Held says that a restore has yet to release the HostedCluster, and Fenced
	// that it was stopped so that another copy can run.
	Held, Fenced bool
	// Paused says that a live HostedCluster's pausedUntil is in effect.
	Paused bool
	// NewHosts says that a person has given up the hosts that are no longer bound to the cluster.
	NewHosts bool
	// IfMissing replaces the remedy for a missing object, which by default is that for a backup.
	IfMissing string

	objects  Objects
	decoded  map[ordering.ID]*unstructured.Unstructured
	machines map[string][]Machine
	setsOf   map[string][]*unstructured.Unstructured
}

// NewView returns the cluster that a HostedCluster leads to in a graph.
func NewView(id ordering.ID, graph *ordering.Graph, objects Objects) *View {
	v := &View{
		ID: id, ControlPlane: hypershift.ControlPlaneNamespace(id.Namespace, id.Name), Graph: graph,
		objects: objects, decoded: map[ordering.ID]*unstructured.Unstructured{}, machines: map[string][]Machine{},
	}
	v.Cluster.Unstructured = v.Object(id)
	v.Members, v.Dangling = graph.Closure(id)
	v.addNetworkConfigs()
	for _, obj := range v.All(hypershift.NodePools) {
		if pool := (hypershift.Pool{Unstructured: obj}); pool.ControlPlane() == v.ControlPlane {
			v.Pools = append(v.Pools, pool)
		}
	}
	for _, id := range v.List(hypershift.Machines) {
		machine := objects.Machine(id)
		v.machines[machine.Pool] = append(v.machines[machine.Pool], machine)
	}
	return v
}

// Exists reports whether the HostedCluster is there.
func (v *View) Exists() bool { return v.Cluster.Unstructured != nil }

// Has reports whether an object is there.
func (v *View) Has(id ordering.ID) bool { return v.Graph.Has(id) }

// Object returns nil for an object that is absent, or known by name only.
func (v *View) Object(id ordering.ID) *unstructured.Unstructured {
	obj, ok := v.decoded[id]
	if !ok {
		obj = v.objects.Object(id)
		v.decoded[id] = obj
	}
	return obj
}

// Content returns what is known of a Secret's or ConfigMap's data.
func (v *View) Content(id ordering.ID) Content { return v.objects.Content(id) }

// InPlane names an object in the control-plane namespace.
func (v *View) InPlane(resource schema.GroupResource, name string) ordering.ID {
	return ordering.NewID(resource, v.ControlPlane, name)
}

// List returns the members of one resource, which the caller must not change.
func (v *View) List(resource schema.GroupResource) []ordering.ID {
	start, _ := slices.BinarySearchFunc(v.Members, ordering.ID{GroupResource: resource}, ordering.ID.Compare)
	end := start
	for end < len(v.Members) && v.Members[end].GroupResource == resource {
		end++
	}
	return v.Members[start:end:end]
}

// All is List for the objects themselves.
func (v *View) All(resource schema.GroupResource) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for _, id := range v.List(resource) {
		if obj := v.Object(id); obj != nil {
			objects = append(objects, obj)
		}
	}
	return objects
}

// Outside returns the members that are not in the control-plane namespace,
// which are those that a neighbour may share.
func (v *View) Outside() []ordering.ID {
	return slices.DeleteFunc(slices.Clone(v.Members), func(id ordering.ID) bool { return id.Namespace == v.ControlPlane })
}

// HasControlPlane reports whether anything is in the control-plane namespace,
// apart from what a restore makes there to fill etcd's volumes.
func (v *View) HasControlPlane() bool {
	return slices.ContainsFunc(v.Members, func(id ordering.ID) bool {
		return id.Namespace == v.ControlPlane && id.Name != hypershift.FillName
	})
}

// Started reports whether the cluster has had a control plane. One that was
// itself just restored has no status to say so, but its pools have.
func (v *View) Started() bool {
	return v.Exists() && v.Cluster.Started() || v.hasNodes() ||
		slices.ContainsFunc(v.Pools, func(pool hypershift.Pool) bool { return pool.Version() != "" })
}

// Namespaces returns those that a restore of the cluster must include.
func (v *View) Namespaces() []string { return v.NamespacesOf(v.Members) }

// NamespacesOf returns the cluster's two namespaces, and those of some of its objects.
// Naming the control plane's is what makes the others in the first neighbours.
func (v *View) NamespacesOf(objects []ordering.ID) []string {
	namespaces := []string{v.ID.Namespace, v.ControlPlane}
	for _, id := range objects {
		if id.Namespace != "" && !slices.Contains(namespaces, id.Namespace) {
			namespaces = append(namespaces, id.Namespace)
		}
	}
	return namespaces
}

// AdminKubeconfig names the Secret from which HyperShift reads the API server's address.
func (v *View) AdminKubeconfig() ordering.ID {
	name := v.ID.Name + "-admin-kubeconfig"
	if v.Exists() {
		name = cmp.Or(hypershift.String(v.Cluster.Unstructured, "status", "kubeconfig", "name"), name)
	}
	return ordering.NewID(hypershift.Secrets, v.ID.Namespace, name)
}

// Key names a HostedCluster.
func Key(namespace, name string) ordering.ID {
	return ordering.NewID(hypershift.HostedClusters, namespace, name)
}

// NamespaceID names a Namespace.
func NamespaceID(name string) ordering.ID { return ordering.NewID(hypershift.Namespaces, "", name) }

// addNetworkConfigs adds the NMStateConfigs of the cluster's hosts. An InfraEnv
// selects those of all its hosts, a neighbour's too, and only a hardware address
// says whose one is.
func (v *View) addNetworkConfigs() {
	if !v.Exists() || v.Cluster.AgentNamespace() == "" {
		return
	}
	// A namespace can have thousands of hosts, so the view does not keep them.
	others := map[string]bool{}
	for _, id := range v.objects.Hosts(hypershift.Agents, v.Cluster.AgentNamespace()) {
		if agent := v.objects.Object(id); agent != nil && hypershift.BoundTo(agent) != v.ControlPlane {
			for _, mac := range hypershift.MACs(agent) {
				others[mac] = true
			}
		}
	}
	envs := v.All(hypershift.InfraEnvs)
	for _, id := range v.objects.Hosts(hypershift.NMStateConfigs, v.Cluster.AgentNamespace()) {
		config := v.objects.Object(id)
		if config != nil && !slices.ContainsFunc(hypershift.MACs(config), func(mac string) bool { return others[mac] }) &&
			slices.ContainsFunc(envs, func(env *unstructured.Unstructured) bool {
				return hypershift.SelectsNetworkConfig(env, config)
			}) {
			v.Members = append(v.Members, id)
		}
	}
	slices.SortFunc(v.Members, ordering.ID.Compare)
}
