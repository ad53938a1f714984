package live

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// transient is what a control plane makes anew.
var transient = []schema.GroupResource{
	{Resource: "events"},
	{Group: "events.k8s.io", Resource: "events"},
	hypershift.Leases,
	{Group: "discovery.k8s.io", Resource: "endpointslices"},
	hypershift.VirtualMachineInstances,
	// Velero adds the snapshots that it takes, and cannot restore any other.
	hypershift.VolumeSnapshots,
	// HyperShift makes the stream of its catalogs again, and the others are views of it.
	{Group: "image.openshift.io", Resource: "imagestreams"},
	{Group: "image.openshift.io", Resource: "imagestreamtags"},
	{Group: "image.openshift.io", Resource: "imagetags"},
	// OpenShift serves RBAC a second time under this group.
	{Group: "authorization.openshift.io", Resource: "roles"},
	{Group: "authorization.openshift.io", Resource: "rolebindings"},
}

// vital reports whether a cluster comes back changed without a resource. Its
// operators make the workloads again; etcd's claims are judged elsewhere.
func vital(resource schema.GroupResource) bool {
	switch resource.Group {
	case "apps", "batch", "rbac.authorization.k8s.io", "networking.k8s.io", "monitoring.coreos.com":
		return false
	case "":
		return resource == hypershift.Secrets || resource == hypershift.ConfigMaps || resource == hypershift.Services
	}
	return true
}

// readRest adds, by name and labels, the rest of the control-plane namespace, but
// for the resources that Velero takes whole: each List is a request, and adds nothing.
func (r *reader) readRest(ctx context.Context, f *Filter) error {
	var rest []schema.GroupResource
	for _, served := range f.resources {
		resource := served.GroupResource
		_, oneShot := hypershift.OneShot[resource]
		settled := f.isSureToList(resource, r.controlPlane) && !f.ByLabel() && resource != hypershift.DataVolumes
		if served.Namespaced && !r.listed[resource] && !oneShot && !slices.Contains(transient, resource) && !settled {
			rest = append(rest, resource)
		}
	}
	return r.eachListed(ctx, rest, func(schema.GroupResource) bool { return false },
		func(id ordering.ID, obj *unstructured.Unstructured) { r.set.Objects[id] = obj })
}

// IsEtcdVolume reports whether an object in a control-plane namespace is a Pod
// or claim that an etcd snapshot makes needless.
func IsEtcdVolume(id ordering.ID) bool {
	return id.GroupResource == hypershift.Pods && hypershift.IsEtcdPod(id.Name) ||
		id.GroupResource == hypershift.PersistentVolumeClaims && hypershift.IsEtcdClaim(id.Name)
}
