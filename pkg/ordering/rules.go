package ordering

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func namespaceID(name string) ID { return NewID(hypershift.Namespaces, "", name) }

func clusterEdges(id ID, obj *unstructured.Unstructured) []Edge {
	controlPlane := hypershift.ControlPlaneNamespace(id.Namespace, id.Name)
	starting := !hypershift.Cluster{Unstructured: obj}.Started()
	edges := []Edge{
		{From: id, To: namespaceID(controlPlane), Relation: Contains, Reason: "control-plane namespace",
			Optional: starting},
		{From: id, To: NewID(hypershift.HostedControlPlanes, controlPlane, id.Name),
			Relation: Includes, Reason: "control plane", Optional: starting},
	}
	if hosts := (hypershift.Cluster{Unstructured: obj}).AgentNamespace(); hosts != "" {
		// Up to 4.22 HyperShift's command line makes this Role, and not its operator.
		edges = append(edges, Edge{From: id, To: NewID(hypershift.Roles, hosts, "capi-provider-role"),
			Relation: Includes, Reason: "spec.platform.agent.agentNamespace", Optional: true})
	}
	// Status names these Secrets, but a cluster that was just restored has none.
	for _, known := range []struct{ status, suffix string }{
		{"kubeconfig", "-admin-kubeconfig"},
		{"customKubeconfig", "-custom-admin-kubeconfig"},
		{"kubeadminPassword", "-kubeadmin-password"},
	} {
		if hypershift.String(obj, "status", known.status, "name") == "" {
			edges = append(edges, Edge{
				From: id, To: NewID(hypershift.Secrets, id.Namespace, id.Name+known.suffix), Relation: Needs,
				Reason: "status." + known.status, Optional: true, FeedsHash: known.status == "kubeconfig",
			})
		}
	}
	return edges
}

func controlPlaneEdges(id ID, obj *unstructured.Unstructured) []Edge {
	cluster, ok := hypershift.ParseName(obj.GetAnnotations()[hypershift.ClusterAnnotation])
	if !ok {
		// It has its cluster's name, and its namespace ends in that name.
		cluster.Name = id.Name
		if cluster.Namespace, ok = strings.CutSuffix(id.Namespace, hypershift.ControlPlaneNamespace("", id.Name)); !ok {
			return nil
		}
	}
	to := NewID(hypershift.HostedClusters, cluster.Namespace, cluster.Name)
	return []Edge{{From: id, To: to, Relation: Needs, Reason: hypershift.ClusterAnnotation}}
}

func poolEdges(id ID, obj *unstructured.Unstructured) []Edge {
	pool := hypershift.Pool{Unstructured: obj}
	if pool.ClusterName() == "" {
		return nil
	}
	// A pool does not need its HostedCluster: without it the pool is inert,
	// which is what lets it be restored early.
	edges := []Edge{{From: NewID(hypershift.HostedClusters, id.Namespace, pool.ClusterName()),
		To: id, Relation: Includes, Reason: "spec.clusterName"}}
	for _, config := range append(hypershift.Objects(obj, "spec", "config"), hypershift.Objects(obj, "spec", "tuningConfig")...) {
		edges = append(edges, Edge{
			From: edges[0].From, To: NewID(hypershift.ConfigMaps, id.Namespace, hypershift.String(config, "name")),
			Relation: Needs,
			Reason:   "config of NodePool " + id.Name, Optional: true, // the pool's own edge says that it must exist
		})
	}
	for _, name := range []string{pool.TokenName(), pool.UserDataName()} {
		edges = append(edges, Edge{
			From: id, To: NewID(hypershift.Secrets, pool.ControlPlane(), name), Relation: Includes,
			// In mid-rollout the annotation names Secrets that are on their way out.
			Reason: hypershift.ConfigVersionAnnotation, Optional: updating(obj),
		})
	}
	if scaler, ok := pool.Scaler(); ok {
		edges = append(edges, Edge{From: id, To: NewID(scaler, pool.ControlPlane(), id.Name),
			Relation: Includes, Reason: "status.replicas", Optional: pool.Nodes() == 0})
	}
	for i, network := range hypershift.Objects(obj, "spec", "platform", "kubevirt", "additionalNetworks") {
		namespace, name, qualified := strings.Cut(hypershift.String(network, "name"), "/")
		if !qualified {
			namespace, name = pool.ControlPlane(), namespace
		}
		edges = append(edges, Edge{
			From: id, To: NewID(hypershift.NetworkAttachments, namespace, name), Relation: Includes,
			// With external infrastructure the network is in another cluster.
			Reason: fmt.Sprintf("spec.platform.kubevirt.additionalNetworks[%d]", i), Optional: true,
		})
	}
	return edges
}

func updating(pool *unstructured.Unstructured) bool {
	return hypershift.ConditionOf(pool, "UpdatingConfig").True() || hypershift.ConditionOf(pool, "UpdatingVersion").True()
}

func secretEdges(id ID, obj *unstructured.Unstructured) []Edge {
	claimed, _ := hypershift.PoolOfSecret(obj)
	if claimed == "" || hypershift.IsKarpenters(obj) {
		return nil
	}
	pool, ok := hypershift.ParseName(claimed)
	if !ok {
		return nil
	}
	return []Edge{{
		From: id, To: NewID(hypershift.NodePools, pool.Namespace, pool.Name), Relation: Needs,
		Reason: hypershift.NodePoolAnnotation,
	}}
}

// machineEdges puts the Cluster last: Cluster API acts on machines once it
// exists, and would make up for those that are still to come.
func machineEdges(id ID, obj *unstructured.Unstructured) []Edge {
	cluster := NewID(hypershift.Clusters, id.Namespace, hypershift.String(obj, "spec", "clusterName"))
	return []Edge{{From: cluster, To: id, Relation: Needs, Reason: "spec.clusterName"}}
}

func claimEdges(id ID, obj *unstructured.Unstructured) []Edge {
	volume := NewID(hypershift.PersistentVolumes, "", hypershift.String(obj, "spec", "volumeName"))
	return []Edge{{From: id, To: volume, Relation: Includes, Reason: "spec.volumeName", Optional: true}}
}

func agentEdges(id ID, obj *unstructured.Unstructured) []Edge {
	labels := obj.GetLabels()
	return []Edge{
		{From: namespaceID(hypershift.BoundTo(obj)), To: id, Relation: Includes, Reason: "spec.clusterDeploymentName"},
		{From: id, To: NewID(hypershift.InfraEnvs, id.Namespace, labels[hypershift.InfraEnvLabel]),
			Relation: Includes, Reason: hypershift.InfraEnvLabel},
		{From: id, To: NewID(hypershift.BareMetalHosts, id.Namespace, labels[hypershift.AgentHostLabel]),
			Relation: Includes, Reason: hypershift.AgentHostLabel, Optional: true},
	}
}
