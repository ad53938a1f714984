package hypershift

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// ControlPlaneNamespace returns the namespace of a HostedCluster's control plane.
func ControlPlaneNamespace(namespace, name string) string {
	return namespace + "-" + strings.ReplaceAll(name, ".", "-")
}

// SnapshotURLPath leads to the one-item list that seeds etcd, in a
// HostedCluster and in a HostedControlPlane.
var SnapshotURLPath = []string{"spec", "etcd", "managed", "storage", "restoreSnapshotURL"}

// EtcdClassPath leads to the storage class of etcd's volumes, in a HostedCluster
// and in a HostedControlPlane.
var EtcdClassPath = []string{"spec", "etcd", "managed", "storage", "persistentVolume", "storageClassName"}

// Cluster is a view of a HostedCluster. Its etcd methods also read a
// HostedControlPlane, which has the same fields.
type Cluster struct{ *unstructured.Unstructured }

// Key returns "<namespace>/<name>".
func (c Cluster) Key() string { return c.GetNamespace() + "/" + c.GetName() }

// ControlPlane returns the control-plane namespace.
func (c Cluster) ControlPlane() string { return ControlPlaneNamespace(c.GetNamespace(), c.GetName()) }

// Platform returns spec.platform.type.
func (c Cluster) Platform() string { return String(c.Unstructured, "spec", "platform", "type") }

// AgentNamespace returns where an Agent cluster's hosts are, else "".
func (c Cluster) AgentNamespace() string {
	return String(c.Unstructured, "spec", "platform", "agent", "agentNamespace")
}

// Started reports whether the cluster has had a control plane. Its history gets
// a Partial entry on the first reconcile, even if it is paused.
func (c Cluster) Started() bool {
	return String(c.Unstructured, "status", "kubeconfig", "name") != "" ||
		slices.ContainsFunc(Objects(c.Unstructured, "status", "version", "history"),
			func(entry *unstructured.Unstructured) bool { return String(entry, "state") == "Completed" })
}

// EtcdManaged reports whether HyperShift runs the cluster's etcd.
func (c Cluster) EtcdManaged() bool {
	return String(c.Unstructured, "spec", "etcd", "managementType") != "Unmanaged"
}

// EtcdSharded reports whether some resources live in further etcd clusters.
func (c Cluster) EtcdSharded() bool {
	return len(Objects(c.Unstructured, "spec", "etcd", "managed", "shards")) > 0
}

// EtcdMembers returns how many members the main etcd is meant to have.
func (c Cluster) EtcdMembers() int {
	if String(c.Unstructured, "spec", "controllerAvailabilityPolicy") == "SingleReplica" {
		return 1
	}
	return 3
}

// EtcdQuorum returns how many members etcd needs to serve.
func (c Cluster) EtcdQuorum() int { return c.EtcdMembers()/2 + 1 }

// SnapshotURL returns the URL that seeds etcd, or "". It is signed: never log it.
func (c Cluster) SnapshotURL() string {
	urls, _, _ := unstructured.NestedStringSlice(c.Object, SnapshotURLPath...)
	if len(urls) == 0 {
		return ""
	}
	return urls[0]
}
