package hosted

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// A KubeVirt node is a Machine, a KubevirtMachine, a VM and a root disk. They
// come back together or not at all: without the disk, the rest make a blank VM
// under the old name, which the guest's machine approver refuses.

// ReplacedNodesNote follows the name of a cluster for which ReplacesNodes holds.
const ReplacedNodesNote = "has KubeVirt nodes, which a restore replaces: " +
	"their Machines, VMs and root disks do not come back, and each MachineSet makes new ones"

// RunsNodeVMs reports whether a cluster's nodes are VMs in its control-plane
// namespace. VMs anywhere else outlive it, like any cloud's instances.
func RunsNodeVMs(cluster hypershift.Cluster) bool {
	credential := func(path ...string) string {
		return hypershift.String(cluster.Unstructured,
			append([]string{"spec", "platform", "kubevirt", "credentials"}, path...)...)
	}
	namespace := credential("infraNamespace")
	return cluster.Platform() == "KubeVirt" && credential("infraKubeConfigSecret", "name") == "" &&
		(namespace == "" || namespace == cluster.ControlPlane())
}

// ReplacesNodes reports whether a cluster is whole without any IsNodePart. kept
// is what the backup recorded, so false for one that has no record.
func ReplacesNodes(cluster hypershift.Cluster, kept bool) bool { return !kept && RunsNodeVMs(cluster) }

// IsNodePart reports whether an object in a control-plane namespace is part of a
// KubeVirt node, or the image cache that root disks are cloned from. In a cluster
// that RunsNodeVMs, its metadata is enough.
func IsNodePart(id ordering.ID, obj *unstructured.Unstructured) bool {
	labels := obj.GetLabels()
	_, ofCluster := labels[hypershift.ClusterAPIGroup+"/cluster-name"]
	switch id.GroupResource {
	case hypershift.Machines:
		kind := hypershift.String(obj, "spec", "infrastructureRef", "kind")
		return kind == "" || kind == "KubevirtMachine"
	case hypershift.KubevirtMachines:
		return true
	case hypershift.VirtualMachines, hypershift.VirtualMachineInstances:
		return ofCluster
	case hypershift.Pods: // Velero takes the disks that a Pod mounts along with it
		return ofCluster && labels["kubevirt.io"] == "virt-launcher" || labels["app"] == "containerized-data-importer"
	case hypershift.DataVolumes, hypershift.PersistentVolumeClaims:
		return hypershift.IsNodeDisk(obj)
	}
	return false
}

// RootDisk names the PVC of the VM and KubevirtMachine that have this name.
func RootDisk(controlPlane, name string) ordering.ID {
	return ordering.NewID(hypershift.PersistentVolumeClaims, controlPlane, name+hypershift.RootDiskSuffix)
}

// KubeVirtFindings says what a restore does to a cluster's KubeVirt nodes. vms
// names the KubevirtMachines of the Machines that had an instance, and has tells
// what is in the backup.
func KubeVirtFindings(cluster hypershift.Cluster, kept bool, vms []string, has func(ordering.ID) bool) report.Findings {
	var findings report.Findings
	if ReplacesNodes(cluster, kept) {
		findings.On(report.KubeVirtNodesReplaced, ordering.IDOf(cluster.Unstructured), ReplacedNodesNote,
			"to keep the nodes, set keepKubeVirtNodes and take a backup with volume snapshots")
	} else if RunsNodeVMs(cluster) {
		for _, vm := range vms {
			if disk := RootDisk(cluster.ControlPlane(), vm); !has(disk) {
				findings.On(report.NodeDiskMissing, disk,
					"is not in the backup, so the node that boots from it cannot come back",
					"use another backup, or restore with "+hypershift.AllowNewNodesAnnotation+
						"=true, which replaces that node")
			}
		}
	}
	return findings
}
