// Package live fills the view of a hosted cluster from an API server, and finds
// which of its objects a Backup's own filters miss.
package live

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Live reads hosted clusters for one backup or restore. What clusters share it
// lists once, so the objects that it returns must not be changed. It is safe
// for concurrent use.
type Live struct {
	client *kube.Client
	shared kube.Memo[place, map[ordering.ID]*unstructured.Unstructured]
	// named has the metadata of every HostedCluster.
	named kube.Once[[]*unstructured.Unstructured]
}

// place is a resource in a namespace, or in all of them.
type place struct {
	resource  schema.GroupResource
	namespace string
}

// NewLive returns a Live that has read nothing yet.
func NewLive(c *kube.Client) *Live { return &Live{client: c} }

// Objects returns a resource's objects in a namespace, or in all of them.
// Namespaces, Secrets and ConfigMaps come as metadata.
func (l *Live) Objects(
	ctx context.Context, resource schema.GroupResource, namespace string,
) (map[ordering.ID]*unstructured.Unstructured, error) {
	objects, _, err := l.listOnce(ctx, resource, namespace)
	return objects, err
}

// listOnce is Objects, and tells whether this call made the list.
func (l *Live) listOnce(
	ctx context.Context, resource schema.GroupResource, namespace string,
) (_ map[ordering.ID]*unstructured.Unstructured, fresh bool, _ error) {
	objects, err := l.shared.Get(place{resource, namespace}, func() (map[ordering.ID]*unstructured.Unstructured, error) {
		fresh = true
		list := l.client.All
		if resource.Group == "" {
			list = l.client.AllMetadata
		}
		objects, err := list(ctx, resource, namespace)
		byID := make(map[ordering.ID]*unstructured.Unstructured, len(objects))
		for _, obj := range objects {
			obj.SetManagedFields(nil)
			byID[ordering.NewID(resource, obj.GetNamespace(), obj.GetName())] = obj
		}
		return byID, err
	})
	return objects, fresh, err
}

// Pools returns the NodePools of a HostedCluster, by name.
func (l *Live) Pools(ctx context.Context, cluster ordering.ID) ([]hypershift.Pool, error) {
	all, err := l.Objects(ctx, hypershift.NodePools, cluster.Namespace)
	return poolsAmong(all, cluster), err
}

func poolsAmong(all map[ordering.ID]*unstructured.Unstructured, cluster ordering.ID) []hypershift.Pool {
	var pools []hypershift.Pool
	for _, obj := range all {
		if pool := (hypershift.Pool{Unstructured: obj}); pool.ClusterName() == cluster.Name {
			pools = append(pools, pool)
		}
	}
	slices.SortFunc(pools, func(a, b hypershift.Pool) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return pools
}

// Clusters returns every HostedCluster, by control-plane namespace.
func (l *Live) Clusters(ctx context.Context) (map[string]hypershift.Cluster, error) {
	objects, err := l.Objects(ctx, hypershift.HostedClusters, "")
	clusters := make(map[string]hypershift.Cluster, len(objects))
	for _, obj := range objects {
		cluster := hypershift.Cluster{Unstructured: obj}
		clusters[cluster.ControlPlane()] = cluster
	}
	return clusters, err
}

// find looks an object up in the list of its resource, which all clusters share.
func (l *Live) find(ctx context.Context, id ordering.ID) (*unstructured.Unstructured, error) {
	objects, err := l.Objects(ctx, id.GroupResource, id.Namespace)
	return objects[id], err
}

// Owners returns whose each object outside a control plane is.
func (l *Live) Owners(ctx context.Context) (hosted.Owners, error) {
	clusters, err := l.Clusters(ctx)
	if err != nil {
		return nil, err
	}
	owners := hosted.Owners{}
	for _, controlPlane := range slices.Sorted(maps.Keys(clusters)) {
		r := l.newReader(ordering.IDOf(clusters[controlPlane].Unstructured))
		if err := r.readOutside(ctx, clusters[controlPlane].Unstructured); err != nil {
			return nil, err
		}
		if err := r.follow(ctx); err != nil {
			return nil, err
		}
		owners.Add(r.set.View(r.id))
	}
	return owners, nil
}
