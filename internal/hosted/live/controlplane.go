package live

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// transient is what a control plane makes anew, or must not get back.
var transient = []schema.GroupResource{
	{Resource: "events"},
	{Group: "events.k8s.io", Resource: "events"},
	{Group: "coordination.k8s.io", Resource: "leases"},
	{Group: "discovery.k8s.io", Resource: "endpointslices"},
	{Group: "kubevirt.io", Resource: "virtualmachineinstancemigrations"},
	hypershift.VirtualMachineInstances,
	hypershift.EtcdBackups,
	// Velero adds the snapshots that it takes, and cannot restore any other.
	hypershift.VolumeSnapshots,
	// OpenShift serves RBAC a second time under this group.
	{Group: "authorization.openshift.io", Resource: "roles"},
	{Group: "authorization.openshift.io", Resource: "rolebindings"},
}

// examined is listed even where Velero takes all of it, to find what is missing
// or carries the exclusion label.
var examined = []schema.GroupResource{
	hypershift.Secrets, hypershift.ConfigMaps, hypershift.PersistentVolumeClaims, hypershift.DataVolumes,
	hypershift.HostedControlPlanes, hypershift.Machines, hypershift.MachineSets, hypershift.MachineDeployments,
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

// addControlPlane adds what is in the control-plane namespace, but for the
// resources that Velero takes whole: each List is a request, and adds nothing.
func (l *Live) addControlPlane(ctx context.Context, m *Members, controlPlane string, f *Filter) error {
	for _, r := range f.resources {
		resource := r.GroupResource
		settled := f.surelyLists(resource, controlPlane) && !f.ByLabel()
		if !r.Namespaced || slices.Contains(transient, resource) || settled && !slices.Contains(examined, resource) {
			continue
		}
		list := l.client.AllMetadata
		if resource == hypershift.PersistentVolumeClaims {
			list = l.client.All
		}
		objects, err := list(ctx, resource, controlPlane)
		if err != nil {
			if ctx.Err() != nil {
				return err
			}
			m.unlisted = append(m.unlisted, err)
		}
		for _, obj := range objects {
			id := ordering.NewID(resource, controlPlane, obj.GetName())
			if resource == hypershift.PersistentVolumeClaims {
				m.add(id, obj)
			} else {
				// Without edges: an old token must not draw in another cluster's pool.
				m.Objects[id] = obj
				m.graph.Add(id)
			}
		}
	}
	return nil
}

// isBootImage reports whether a member is a KubeVirt boot image or its claim.
func (m *Members) isBootImage(id ordering.ID, obj *unstructured.Unstructured) bool {
	if id.GroupResource != hypershift.DataVolumes && id.GroupResource != hypershift.PersistentVolumeClaims {
		return false
	}
	owner := m.Objects[ordering.NewID(hypershift.DataVolumes, id.Namespace, hypershift.DataVolumeOf(obj))]
	return hypershift.IsBootImage(obj) || owner != nil && hypershift.IsBootImage(owner)
}

// IsEtcdVolume reports whether an object in a control-plane namespace is a Pod
// or claim that an etcd snapshot makes needless.
func IsEtcdVolume(id ordering.ID) bool {
	return id.GroupResource == hypershift.Pods && hypershift.IsEtcdPod(id.Name) ||
		id.GroupResource == hypershift.PersistentVolumeClaims && hypershift.IsEtcdClaim(id.Name)
}
