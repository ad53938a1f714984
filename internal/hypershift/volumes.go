package hypershift

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// EtcdName is the name of the main etcd's StatefulSet, and its Pods' app label.
const EtcdName = "etcd"

// SnapshotReason says why a Pod or volume of etcd is left out.
const SnapshotReason = "etcd comes back from its snapshot"

// IsEtcdPod reports whether name is that of a member of the main etcd. A
// shard's members are not: no HCPEtcdBackup covers them.
func IsEtcdPod(name string) bool {
	ordinal, ok := strings.CutPrefix(name, EtcdName+"-")
	return ok && ordinal != "" && strings.Trim(ordinal, "0123456789") == ""
}

// IsEtcdClaim is IsEtcdPod for a member's PersistentVolumeClaim.
func IsEtcdClaim(name string) bool {
	pod, ok := strings.CutPrefix(name, "data-")
	return ok && IsEtcdPod(pod)
}

// ReadyEtcdPods counts the main etcd's ready members among a control plane's
// Pods. The EtcdAvailable condition has been seen True with all of them gone.
func ReadyEtcdPods(pods []*unstructured.Unstructured) int {
	ready := 0
	for _, pod := range pods {
		if IsEtcdPod(pod.GetName()) && pod.GetDeletionTimestamp() == nil && ConditionOf(pod, "Ready").True() {
			ready++
		}
	}
	return ready
}
