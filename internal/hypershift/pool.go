package hypershift

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Pool is a view of a NodePool.
type Pool struct{ *unstructured.Unstructured }

// ClusterName returns the name of the pool's HostedCluster.
func (p Pool) ClusterName() string { return String(p.Unstructured, "spec", "clusterName") }

// ControlPlane returns the control-plane namespace of the pool's cluster.
func (p Pool) ControlPlane() string { return ControlPlaneNamespace(p.GetNamespace(), p.ClusterName()) }

// Ignited reports whether a node of the pool has fetched its ignition.
func (p Pool) Ignited() bool { return ConditionOf(p.Unstructured, "ReachedIgnitionEndpoint").True() }

// Nodes returns how many of the pool's nodes are available.
func (p Pool) Nodes() int64 { return Int(p.Unstructured, "status", "replicas") }

// WantsNodes reports whether the pool has nodes, or is meant to.
func (p Pool) WantsNodes() bool {
	return p.Nodes()+Int(p.Unstructured, "spec", "replicas")+Int(p.Unstructured, "spec", "autoScaling", "min") > 0
}

// Version returns status.version. HyperShift takes a pool without one for a
// new pool, which can give it another config hash.
func (p Pool) Version() string { return String(p.Unstructured, "status", "version") }

// TokenName returns the name of the current token Secret, or "" before the
// pool's first rollout has ended.
func (p Pool) TokenName() string { return p.secretName("token") }

// UserDataName is TokenName for the user-data Secret.
func (p Pool) UserDataName() string { return p.secretName("user-data") }

func (p Pool) secretName(prefix string) string {
	hash := p.GetAnnotations()[ConfigVersionAnnotation]
	if hash == "" {
		return ""
	}
	return prefix + "-" + p.GetName() + "-" + hash
}

// Scaler returns the Cluster API resource that keeps the pool's size, in an
// object named as the pool. It reports false on platforms that have none.
func (p Pool) Scaler() (schema.GroupResource, bool) {
	switch String(p.Unstructured, "spec", "platform", "type") {
	case "None", "IBMCloud":
		return schema.GroupResource{}, false
	}
	if String(p.Unstructured, "spec", "management", "upgradeType") == "InPlace" {
		return MachineSets, true
	}
	return MachineDeployments, true
}

// PoolOfSecret returns the NodePool, as written, that a token or user-data
// Secret claims, shielded or not. It reports false for every Secret that
// HyperShift's janitor ignores.
func PoolOfSecret(secret metav1.Object) (string, bool) {
	if name := secret.GetName(); !strings.HasPrefix(name, "token") && !strings.HasPrefix(name, "user-data") {
		return "", false
	}
	annotations := secret.GetAnnotations()
	if pool, ok := annotations[NodePoolAnnotation]; ok {
		return pool, true
	}
	pool, ok := annotations[ShieldAnnotation]
	return pool, ok
}

// IsKarpenters reports whether a Secret's NodePool exists only in the memory
// of Karpenter's operator.
func IsKarpenters(secret metav1.Object) bool { return secret.GetLabels()[KarpenterLabel] == "true" }

// FeedsConfigHash reports whether a ConfigMap in a control-plane namespace is
// part of some pool's config hash.
func FeedsConfigHash(configMap metav1.Object) bool {
	labels := configMap.GetLabels()
	return labels[CoreIgnitionLabel] == "true" || labels[TunedConfigLabel] == "true"
}

// AutoRepairs reports whether HyperShift gives the pool a MachineHealthCheck,
// named as the pool, once it has ignited.
func (p Pool) AutoRepairs() bool {
	asked, _, _ := unstructured.NestedBool(p.Object, "spec", "management", "autoRepair")
	_, scaled := p.Scaler()
	return asked && scaled
}

// LostMachines reads LostAnnotation.
func (p Pool) LostMachines() []string {
	return strings.FieldsFunc(p.GetAnnotations()[LostAnnotation], func(r rune) bool { return r == ',' })
}
