package hypershift

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// EtcdName is the name of the main etcd's StatefulSet, and its Pods' app label.
const EtcdName = "etcd"

// EtcdVolume is the name of the volume with a member's data, and so begins its claim's.
const EtcdVolume = "data"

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
	pod := EtcdPodOf(name)
	return pod != name && IsEtcdPod(pod)
}

// EtcdPodOf returns the name of the Pod that mounts one of etcd's claims.
func EtcdPodOf(claim string) string { return strings.TrimPrefix(claim, EtcdVolume+"-") }

// EtcdClaimOf names the claim of the etcd member that runs in a Pod.
func EtcdClaimOf(pod string) string { return EtcdVolume + "-" + pod }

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
