package live

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// reader gathers the objects of one cluster.
type reader struct {
	*Live
	id           ordering.ID
	controlPlane string
	set          hosted.Set
	// find fetches an object outside the control plane.
	find func(context.Context, ordering.ID) (*unstructured.Unstructured, error)
	// onListError may pass over a resource of the control plane by returning nil.
	onListError func(error) error

	// unread are edge targets that may yet have to be looked up.
	unread []ordering.ID
	// listed has the resources of the control plane that were read. It is nil
	// while only what is outside is of interest.
	listed map[schema.GroupResource]bool
}

func (l *Live) newReader(id ordering.ID) *reader {
	return &reader{
		Live: l, id: id, controlPlane: hypershift.ControlPlaneNamespace(id.Namespace, id.Name),
		set: hosted.NewSet(), find: l.find, onListError: func(err error) error { return err },
	}
}

func (r *reader) add(id ordering.ID, obj *unstructured.Unstructured) {
	r.set.Objects[id] = obj
	for _, edge := range ordering.Edges(id, hold.Before(obj)) {
		// The pools are all in. An old token must not draw in another cluster's.
		if edge.From == id && edge.To.Group != hypershift.Group {
			r.unread = append(r.unread, edge.To)
		}
	}
}

// readOutside adds a HostedCluster, which may be nil, its pools and its hosts.
func (r *reader) readOutside(ctx context.Context, cluster *unstructured.Unstructured) error {
	pools, err := r.Objects(ctx, hypershift.NodePools, r.id.Namespace)
	for id, pool := range pools {
		if (hypershift.Pool{Unstructured: pool}).ClusterName() == r.id.Name {
			r.add(id, pool)
		}
	}
	r.unread = append(r.unread, hosted.NamespaceID(r.id.Namespace), hosted.NamespaceID(r.controlPlane))
	if err != nil || cluster == nil {
		return err
	}
	r.add(r.id, cluster)
	namespace := hypershift.Cluster{Unstructured: cluster}.AgentNamespace()
	if namespace == "" {
		return nil
	}
	r.unread = append(r.unread, hosted.NamespaceID(namespace))
	for _, resource := range []schema.GroupResource{hypershift.Agents, hypershift.NMStateConfigs} {
		hosts, err := r.Objects(ctx, resource, namespace)
		if err != nil {
			return err
		}
		for id, obj := range hosts {
			if r.set.Objects[id] = obj; hypershift.BoundTo(obj) == r.controlPlane {
				r.add(id, obj)
			}
		}
	}
	return nil
}

// judged is what the questions about a cluster read of its control plane, besides
// the provider's objects that these refer to.
var judged = []schema.GroupResource{
	hypershift.Secrets, hypershift.ConfigMaps, hypershift.Services, hypershift.PersistentVolumeClaims,
	hypershift.Deployments, hypershift.StatefulSets, hypershift.HostedControlPlanes,
	hypershift.Clusters, hypershift.MachineDeployments, hypershift.MachineSets, hypershift.Machines,
}

func (r *reader) readControlPlane(ctx context.Context) error {
	r.listed = map[schema.GroupResource]bool{}
	resources := judged
	if cluster := r.set.Objects[r.id]; cluster == nil || (hypershift.Cluster{Unstructured: cluster}).Platform() == "Agent" {
		resources = append(slices.Clone(judged), hypershift.AgentMachines, hypershift.AgentClusters)
	}
	for _, resource := range resources {
		if err := r.list(ctx, resource); err != nil {
			return err
		}
	}
	return r.follow(ctx)
}

func (r *reader) list(ctx context.Context, resource schema.GroupResource) error {
	r.listed[resource] = true
	list := r.client.All
	if resource == hypershift.Secrets || resource == hypershift.ConfigMaps || resource == hypershift.Deployments ||
		resource.Group == hypershift.InfrastructureGroup && !strings.HasSuffix(resource.Resource, "clusters") {
		list = r.client.AllMetadata
	}
	objects, err := list(ctx, resource, r.controlPlane)
	if err != nil {
		return r.onListError(err)
	}
	for _, obj := range objects {
		r.add(ordering.NewID(resource, r.controlPlane, obj.GetName()), obj)
	}
	return nil
}

// follow adds what the objects so far refer to.
func (r *reader) follow(ctx context.Context) error {
	asked := map[ordering.ID]bool{}
	for ; len(r.unread) > 0; r.unread = r.unread[1:] {
		switch id := r.unread[0]; {
		case asked[id]:
		case r.set.Objects[id] != nil:
			// An Agent that is being unbound is still its AgentMachine's.
			if asked[id] = true; id.GroupResource == hypershift.Agents {
				r.add(id, r.set.Objects[id])
			}
		case id.Namespace != r.controlPlane:
			asked[id] = true
			obj, err := r.find(ctx, id)
			if err != nil {
				return err
			}
			if obj != nil {
				r.add(id, obj)
			}
		case r.listed != nil && !r.listed[id.GroupResource]:
			if err := r.list(ctx, id.GroupResource); err != nil {
				return err
			}
		}
	}
	return nil
}
