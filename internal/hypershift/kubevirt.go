package hypershift

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The resources of a KubeVirt node.
var (
	KubevirtMachines = schema.GroupResource{Group: InfrastructureGroup, Resource: "kubevirtmachines"}
	VirtualMachines  = schema.GroupResource{Group: "kubevirt.io", Resource: "virtualmachines"}
)

// ReplacedNodeReason says why a part of a node is not backed up, or not restored.
const ReplacedNodeReason = "KubeVirt nodes are replaced, unless the backup was taken with keepKubeVirtNodes"

// RootDiskSuffix follows a VM's name in that of its root disk.
const RootDiskSuffix = "-rhcos"

// IsNodeDisk reports whether a DataVolume or PVC is a node's root disk or an
// image cache. HyperShift labels both DataVolumes alike, but CDI does not always
// copy the label, so a PVC that has an owner is also known by its name.
func IsNodeDisk(obj metav1.Object) bool {
	if value, ok := obj.GetLabels()[BootImageLabel]; ok {
		return value != "false"
	}
	for _, owner := range obj.GetOwnerReferences() {
		// CDI may delete a finished DataVolume, and hand its PVC to the VM.
		if owner.Kind == "DataVolume" || owner.Kind == "VirtualMachine" {
			return strings.HasSuffix(obj.GetName(), RootDiskSuffix) ||
				strings.HasPrefix(obj.GetName(), "kv-boot-image-cache")
		}
	}
	return false
}
