package live

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// reader gathers the objects of one cluster.
type reader struct {
	*Live
	id           ordering.ID
	controlPlane string
	set          hosted.Set
	// find fetches an object outside the control plane. Several calls run at once.
	find func(context.Context, ordering.ID) (*unstructured.Unstructured, error)
	// pools fetches the NodePools of a HostedCluster.
	pools func(context.Context, ordering.ID) ([]hypershift.Pool, error)
	// onListError may pass over a resource of the control plane by returning nil.
	onListError func(error) error

	// unread are edge targets that may yet have to be looked up.
	unread []ordering.ID
	// listed has the resources of the control plane that were read. It is nil
	// while only what is outside is of interest.
	listed map[schema.GroupResource]bool
	// contents guards set.Contents.
	contents sync.Mutex
}

func (l *Live) newReader(id ordering.ID) *reader {
	return &reader{
		Live: l, id: id, controlPlane: hypershift.ControlPlaneNamespace(id.Namespace, id.Name),
		set: hosted.NewSet(), find: l.find, pools: l.Pools, onListError: func(err error) error { return err },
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
	pools, err := r.pools(ctx, r.id)
	for _, pool := range pools {
		r.add(ordering.IDOf(pool.Unstructured), pool.Unstructured)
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
	if err := r.list(ctx, resources); err != nil {
		return err
	}
	return r.follow(ctx)
}

// list adds the control plane's objects of some resources.
func (r *reader) list(ctx context.Context, resources []schema.GroupResource) error {
	for _, resource := range resources {
		r.listed[resource] = true
	}
	return r.eachListed(ctx, resources, isReadWhole, r.add)
}

// isReadWhole reports whether a question reads more of a resource than metadata.
func isReadWhole(resource schema.GroupResource) bool {
	if resource.Group == hypershift.InfrastructureGroup {
		return strings.HasSuffix(resource.Resource, "clusters")
	}
	return resource != hypershift.Secrets && resource != hypershift.ConfigMaps && resource != hypershift.Deployments
}

// eachListed calls visit for the control plane's objects of some resources.
func (r *reader) eachListed(
	ctx context.Context, resources []schema.GroupResource, whole func(schema.GroupResource) bool,
	visit func(ordering.ID, *unstructured.Unstructured),
) error {
	type answer struct {
		objects []*unstructured.Unstructured
		err     error
	}
	answers, _ := kube.Each(resources, func(resource schema.GroupResource) (a answer, _ error) {
		list := r.client.AllMetadata
		if whole(resource) {
			list = r.client.All
		}
		a.objects, a.err = list(ctx, resource, r.controlPlane)
		return a, nil
	})
	for i, a := range answers {
		if a.err != nil {
			if err := r.onListError(a.err); err != nil {
				return err
			}
		}
		for _, obj := range a.objects {
			visit(ordering.NewID(resources[i], r.controlPlane, obj.GetName()), obj)
		}
	}
	return nil
}

// follow adds what the objects so far refer to, and what that refers to in turn.
func (r *reader) follow(ctx context.Context) error {
	asked := map[ordering.ID]bool{}
	for len(r.unread) > 0 {
		var outside []ordering.ID
		var unlisted []schema.GroupResource
		for ; len(r.unread) > 0; r.unread = r.unread[1:] {
			switch id := r.unread[0]; {
			case asked[id]:
			case r.set.Objects[id] != nil:
				// An Agent that is being unbound is still its AgentMachine's.
				if asked[id] = true; id.GroupResource == hypershift.Agents {
					r.add(id, r.set.Objects[id])
				}
			case id.Namespace != r.controlPlane:
				asked[id], outside = true, append(outside, id)
			case r.listed != nil && !r.listed[id.GroupResource] && !slices.Contains(unlisted, id.GroupResource):
				unlisted = append(unlisted, id.GroupResource)
			}
		}
		found, err := kube.Each(outside, func(id ordering.ID) (*unstructured.Unstructured, error) {
			return r.find(ctx, id)
		})
		if err != nil {
			return err
		}
		for i, obj := range found {
			if obj != nil {
				r.add(outside[i], obj)
			}
		}
		if err := r.list(ctx, unlisted); err != nil {
			return err
		}
	}
	return nil
}
