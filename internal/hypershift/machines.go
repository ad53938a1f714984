package hypershift

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// MachinesHad returns how many Machines a MachineSet or MachineDeployment both
// had and wanted. Velero archives none that is being deleted, and then only the
// ready ones are sure. An object that has no status is taken at its word.
func MachinesHad(scaler *unstructured.Unstructured) int {
	n := Int(scaler, "spec", "replicas")
	_, counted, _ := unstructured.NestedFieldNoCopy(scaler.Object, "status", "replicas")
	if counted || Int(scaler, "status", "observedGeneration") > 0 {
		n = min(n, Int(scaler, "status", "replicas"))
	}
	for _, condition := range append(Objects(scaler, "status", "conditions"), Objects(scaler, "status", "v1beta2", "conditions")...) {
		if strings.Contains(String(condition, "message"), "Deleting: ") ||
			String(condition, "type") == "Remediating" && String(condition, "status") == "True" {
			n = min(n, Int(scaler, "status", "readyReplicas"))
		}
	}
	return int(n)
}

// IsOfClusterAPI reports whether a resource is one of Cluster API or of a provider.
func IsOfClusterAPI(resource schema.GroupResource) bool {
	return strings.HasSuffix(resource.Group, ClusterAPIGroup) || resource.Group == AgentProviderGroup
}

// IsMachine reports whether each object of a resource stands for one instance or host.
func IsMachine(resource schema.GroupResource) bool {
	return IsOfClusterAPI(resource) && strings.HasSuffix(resource.Resource, "machines")
}
