package snapshot

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// protobufMagic starts a built-in object. A custom resource is JSON.
const protobufMagic = "k8s\x00"

// Guest is what etcd's data says of the cluster that it served. HyperShift
// encrypts none of this.
type Guest struct {
	// Version is the OpenShift release that it ran or was moving to, and
	// ClusterID its spec.clusterID. Both are "" without a ClusterVersion.
	Version, ClusterID string
	// Prefix is the API server's --etcd-prefix, or "" if there is no namespace.
	Prefix     string
	Nodes      []Node
	Namespaces int
	// Workloads are Deployments, StatefulSets, DaemonSets and CronJobs.
	Workloads int
}

// Node is one of the guest's Nodes.
type Node struct {
	Name string
	// ProviderID is "" if the Node has none, or cannot be decoded.
	ProviderID string
}

func (g *Guest) count(prefix string, resource, name, value []byte) {
	switch string(resource) {
	case "namespaces":
		g.Namespaces++
		g.Prefix = prefix
	case "deployments", "statefulsets", "daemonsets", "cronjobs":
		g.Workloads++
	case "minions":
		g.Nodes = append(g.Nodes, Node{Name: string(name), ProviderID: providerID(value)})
	case "config.openshift.io":
		if string(name) == "clusterversions/version" {
			g.Version = strings.Clone(gjson.GetBytes(value, "status.desired.version").Str)
			g.ClusterID = strings.Clone(gjson.GetBytes(value, "spec.clusterID").Str)
		}
	}
}

func providerID(value []byte) string {
	encoded, ok := bytes.CutPrefix(value, []byte(protobufMagic))
	var envelope runtime.Unknown
	var node corev1.Node
	if !ok || envelope.Unmarshal(encoded) != nil || node.Unmarshal(envelope.Raw) != nil {
		return ""
	}
	return node.Spec.ProviderID
}
