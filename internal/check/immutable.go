package check

import (
	"cmp"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// immutableFields lists the fields of spec that HyperShift's CRDs guard with
// "self == oldSelf". A dry-run patch would ask the server, but needs the right
// to write.
func immutableFields(resource schema.GroupResource) []string {
	switch resource {
	case hypershift.NodePools:
		return strings.Fields("arch clusterName management.upgradeType platform.type platform.azure.subnetID")
	case hypershift.HostedClusters:
		return strings.Fields(`clusterID infraID issuerURL fips capabilities controllerAvailabilityPolicy olmCatalogPlacement
			configuration.ingress.domain dns.baseDomain dns.baseDomainPrefix dns.privateZoneID dns.publicZoneID
			etcd.managementType etcd.managed.storage.persistentVolume
			networking.allocateNodeCIDRs networking.apiServer.advertiseAddress networking.apiServer.port
			networking.clusterNetwork networking.machineNetwork networking.serviceNetwork
			operatorConfiguration.clusterNetworkOperator.disableMultiNetwork
			operatorConfiguration.clusterNetworkOperator.ovnKubernetesConfig.ipv6
			operatorConfiguration.clusterNetworkOperator.ovnKubernetesConfig.mtu
			operatorConfiguration.clusterNetworkOperator.ovnKubernetesConfig.v4InternalSubnet
			operatorConfiguration.clusterNetworkOperator.ovnKubernetesConfig.v6InternalSubnet
			platform.type platform.azure.location platform.azure.resourceGroup platform.azure.securityGroupID
			platform.azure.subnetID platform.azure.subscriptionID platform.azure.vnetID platform.azure.private.privateLink.natSubnetID
			platform.gcp.networkConfig.network platform.gcp.networkConfig.privateServiceConnectSubnet
			platform.gcp.project platform.gcp.region platform.gcp.workloadIdentity
			platform.kubevirt.baseDomainPassthrough platform.kubevirt.credentials platform.kubevirt.generateID platform.kubevirt.storageDriver`)
	}
	return nil
}

// immutableConflicts names the fields in which a live object can never become
// the archived one.
func (s *subject) immutableConflicts(id ordering.ID, live *unstructured.Unstructured) []string {
	var fields []string
	if id.GroupResource == hypershift.Secrets &&
		cmp.Or(s.Facts(id).SecretType, "Opaque") != hypershift.String(live, "type") {
		fields = append(fields, "type")
	}
	if id.Group == "" && fieldAt(live, "immutable") == true {
		if !s.Facts(id).Immutable {
			return append(fields, "immutable")
		}
		fields = append(fields, s.Facts(id).ChangedFields(live)...)
	}
	if saved := s.Object(id); saved != nil {
		fields = append(fields, immutableDifferences(id.GroupResource, saved, live)...)
	}
	return fields
}

func fieldAt(obj *unstructured.Unstructured, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	return value
}

func immutableDifferences(resource schema.GroupResource, saved, live *unstructured.Unstructured) (fields []string) {
	for _, path := range immutableFields(resource) {
		// Such a rule applies only where both sides have the field.
		if was, is := fieldAt(saved, "spec."+path), fieldAt(live, "spec."+path); was != nil && is != nil &&
			!reflect.DeepEqual(was, is) {
			fields = append(fields, "spec."+path)
		}
	}
	return fields
}
