package stored

import (
	"slices"
	"strconv"
	"strings"
)

// BoundByController marks a binding that Kubernetes made, and may undo.
const BoundByController = "pv.kubernetes.io/bound-by-controller"

var (
	claimVolumeName           = path{2, 3}
	volumeClaim, volumePolicy = path{2, 4}, path{2, 5}
	// mountedClaims starts at a Pod's spec, and claimTemplates at a StatefulSet.
	mountedClaims, claimTemplates = path{1, 2, 10, 1}, path{2, 4, 1, 1}
)

// podSpecs leads, in each kind of workload, to the spec of its Pods.
var podSpecs = map[string]path{
	"Pod": {2}, "ReplicationController": {2, 3, 2}, "DeploymentConfig.apps.openshift.io": {2, 8, 2},
	"Deployment.apps": {2, 3, 2}, "ReplicaSet.apps": {2, 3, 2}, "StatefulSet.apps": {2, 3, 2}, "DaemonSet.apps": {2, 2, 2},
	job: jobTemplate.to(2), "CronJob.batch": path{2, 5}.to(jobTemplate...).to(2),
}

// Mounts reports whether the object is a workload whose Pods use a claim of this name.
func (o *Object) Mounts(claim string) bool {
	spec, isWorkload := podSpecs[o.Kind.GroupKind().String()]
	if !isWorkload {
		return false
	}
	if slices.ContainsFunc(spec.to(mountedClaims...).all(o.message), func(name []byte) bool {
		return string(name) == claim
	}) {
		return true
	}
	return o.Is("StatefulSet.apps") && slices.ContainsFunc(claimTemplates.all(o.message), func(template []byte) bool {
		ordinal, ours := strings.CutPrefix(claim, string(template)+"-"+o.Name+"-")
		_, err := strconv.Atoi(ordinal)
		return ours && err == nil
	})
}

// VolumeName returns the PersistentVolume that a claim was bound to, or "".
func (o *Object) VolumeName() string {
	if !o.Is(Claim) {
		return ""
	}
	return claimVolumeName.text(o.message)
}

// IsRetained reports whether a PersistentVolume's disk outlives its claim.
func (o *Object) IsRetained() bool { return o.Is(Volume) && volumePolicy.text(o.message) == "Retain" }

// AskForNewVolume makes a claim one that has never been bound.
func (o *Object) AskForNewVolume() {
	o.cut(claimVolumeName)
	o.unannotate("volume.kubernetes.io/selected-node", "volume.kubernetes.io/storage-provisioner",
		"volume.beta.kubernetes.io/storage-provisioner")
}
