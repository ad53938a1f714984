package live

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// The places in Plan.Add. Pods precede their claims, or a volume that a Pod's
// file-system backup covers would be snapshotted too.
const (
	coreObject = iota
	// Velero's discovery may be too old to know a new CRD.
	customObject
	etcdPod
	etcdClaim
	otherPod
	otherClaim
	anyVolume
	// Other plugins act on many of these, and can fail: OpenShift's does on an
	// ImageStream, on many storage locations.
	dispensable
)

// neededGroups end the names of the API groups, other than the core one, whose
// objects HyperShift does not make again as they were.
var neededGroups = []string{
	hypershift.Group, hypershift.ClusterAPIGroup, "agent-install.openshift.io", "hive.openshift.io", "metal3.io",
	"kubevirt.io",
	"k-orc.cloud", "k8s.cni.cncf.io", "route.openshift.io", "policy",
}

func (p *Plan) rank(id ordering.ID) int {
	switch resource := id.GroupResource; {
	case resource == hypershift.Pods && IsEtcdVolume(id):
		return etcdPod
	case resource == hypershift.Pods && p.mountsClaim[id.Name]:
		return otherPod
	case IsEtcdVolume(id):
		return etcdClaim
	case resource == hypershift.PersistentVolumeClaims:
		return otherClaim
	case resource == hypershift.PersistentVolumes:
		return anyVolume
	case resource == hypershift.Namespaces, id.Group == hypershift.Group, id.Group == "" && vital(resource):
		return coreObject
	// A restore cannot start the Pods that fill etcd without their ServiceAccount.
	case resource.String() == "serviceaccounts" && strings.HasPrefix(id.Name, hypershift.EtcdName):
		return customObject
	case resource == hypershift.StatefulSets, resource == hypershift.Roles && id.Namespace != p.controlPlane,
		slices.ContainsFunc(neededGroups, func(group string) bool { return strings.HasSuffix(id.Group, group) }):
		return customObject
	}
	return dispensable
}

// findClaimUsers lists the Pods only where there is a claim that is not etcd's.
func (p *Plan) findClaimUsers(ctx context.Context, c *kube.Client, v *hosted.View) error {
	if len(v.List(hypershift.PersistentVolumeClaims)) == len(v.EtcdClaims()) {
		return nil
	}
	pods, err := c.All(ctx, hypershift.Pods, v.ControlPlane)
	for _, pod := range pods {
		p.mountsClaim[pod.GetName()] = len(ClaimVolumes(pod)) > 0
	}
	return err
}

// ClaimVolumes returns the names of a Pod's volumes that are PersistentVolumeClaims.
func ClaimVolumes(pod *unstructured.Unstructured) (names []string) {
	for _, volume := range hypershift.Objects(pod, "spec", "volumes") {
		if volume.Object["persistentVolumeClaim"] != nil {
			names = append(names, hypershift.String(volume, "name"))
		}
	}
	return names
}
