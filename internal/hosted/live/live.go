// Package live finds all that belongs to a live hosted cluster, and which of
// it a Backup's own filters miss.
package live

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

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
func (l *Live) Objects(ctx context.Context, resource schema.GroupResource, namespace string) (map[ordering.ID]*unstructured.Unstructured, error) {
	return l.shared.Get(place{resource, namespace}, func() (map[ordering.ID]*unstructured.Unstructured, error) {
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

// Members is the objects of one hosted cluster.
type Members struct {
	Objects map[ordering.ID]*unstructured.Unstructured
	graph   ordering.Graph
	// unread are edge targets that may yet have to be looked up.
	unread []ordering.ID
	// unlisted are the errors of resources that could not be listed.
	unlisted []error
}

func (m *Members) add(id ordering.ID, obj *unstructured.Unstructured, extra ...ordering.Edge) {
	edges := append(ordering.Edges(id, obj), extra...)
	m.Objects[id] = obj
	m.graph.Add(id, edges...)
	for _, edge := range edges {
		m.unread = append(m.unread, edge.To)
	}
}

// Outside returns the objects of a cluster that are not in its control-plane
// namespace, which are the ones that it can share with a neighbour.
func (l *Live) Outside(ctx context.Context, cluster hypershift.Cluster) (*Members, error) {
	m := &Members{Objects: map[ordering.ID]*unstructured.Unstructured{}}
	root := ordering.IDOf(cluster.Unstructured)
	var namespaces []ordering.Edge
	for reason, name := range map[string]string{"metadata.namespace": root.Namespace, "spec.platform.agent.agentNamespace": cluster.AgentNamespace()} {
		if name != "" {
			namespaces = append(namespaces, ordering.Edge{From: root, To: ordering.NewID(hypershift.Namespaces, "", name), Relation: ordering.Includes, Reason: reason})
		}
	}
	m.add(root, cluster.Unstructured, namespaces...)
	pools, err := l.Objects(ctx, hypershift.NodePools, root.Namespace)
	if err != nil {
		return nil, err
	}
	for id, pool := range pools {
		if (hypershift.Pool{Unstructured: pool}).ClusterName() == root.Name {
			m.add(id, pool)
		}
	}
	if cluster.AgentNamespace() == "" {
		return m, l.follow(ctx, m, cluster.ControlPlane())
	}
	return m, l.addHosts(ctx, m, cluster)
}

// follow adds what the members refer to outside the control plane.
func (l *Live) follow(ctx context.Context, m *Members, controlPlane string) error {
	for ; len(m.unread) > 0; m.unread = m.unread[1:] {
		id := m.unread[0]
		if m.graph.Has(id) || id.Namespace == controlPlane {
			continue
		}
		objects, err := l.Objects(ctx, id.GroupResource, id.Namespace)
		if err != nil {
			return err
		}
		if obj := objects[id]; obj != nil {
			m.add(id, obj)
		}
	}
	return nil
}

// addHosts adds an Agent cluster's hosts, from a namespace that it may share.
func (l *Live) addHosts(ctx context.Context, m *Members, cluster hypershift.Cluster) error {
	agents, err := l.Objects(ctx, hypershift.Agents, cluster.AgentNamespace())
	if err != nil {
		return err
	}
	var othersMACs []string
	for id, agent := range agents {
		if hypershift.BoundTo(agent) == cluster.ControlPlane() {
			m.add(id, agent)
		} else {
			othersMACs = append(othersMACs, hypershift.MACs(agent)...)
		}
	}
	if err := l.follow(ctx, m, cluster.ControlPlane()); err != nil {
		return err
	}
	configs, err := l.Objects(ctx, hypershift.NMStateConfigs, cluster.AgentNamespace())
	if err != nil {
		return err
	}
	// An InfraEnv selects the network configs of all its hosts, a neighbour's
	// too. Only a hardware address says whose one is.
	for id, config := range configs {
		if slices.ContainsFunc(hypershift.MACs(config), func(mac string) bool { return slices.Contains(othersMACs, mac) }) {
			continue
		}
		for envID, env := range m.Objects {
			if envID.GroupResource == hypershift.InfraEnvs && hypershift.SelectsNetworkConfig(env, config) {
				m.add(id, config, ordering.Edge{From: envID, To: id, Relation: ordering.Includes, Reason: "spec.nmStateConfigLabelSelector"})
				break
			}
		}
	}
	return nil
}
