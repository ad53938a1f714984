// Package hypershift names HyperShift's resources and keys, and reads its
// objects. It is pure: no client, no clock, and no request.
package hypershift

import "k8s.io/apimachinery/pkg/runtime/schema"

// API groups.
const (
	Group           = "hypershift.openshift.io"
	ClusterAPIGroup = "cluster.x-k8s.io"
	// InfrastructureGroup holds every platform's machines but Agent's.
	InfrastructureGroup = "infrastructure.cluster.x-k8s.io"
	AgentProviderGroup  = "capi-provider.agent-install.openshift.io"
)

// Resources, always with their group: Velero resolves a bare name such as
// "clusters" by discovery priority, or not at all before its CRD exists.
var (
	HostedClusters      = schema.GroupResource{Group: Group, Resource: "hostedclusters"}
	HostedControlPlanes = schema.GroupResource{Group: Group, Resource: "hostedcontrolplanes"}
	NodePools           = schema.GroupResource{Group: Group, Resource: "nodepools"}
	EtcdBackups         = schema.GroupResource{Group: Group, Resource: "hcpetcdbackups"}

	Clusters            = schema.GroupResource{Group: ClusterAPIGroup, Resource: "clusters"}
	Machines            = schema.GroupResource{Group: ClusterAPIGroup, Resource: "machines"}
	MachineSets         = schema.GroupResource{Group: ClusterAPIGroup, Resource: "machinesets"}
	MachineDeployments  = schema.GroupResource{Group: ClusterAPIGroup, Resource: "machinedeployments"}
	MachineHealthChecks = schema.GroupResource{Group: ClusterAPIGroup, Resource: "machinehealthchecks"}

	AgentClusters      = schema.GroupResource{Group: AgentProviderGroup, Resource: "agentclusters"}
	AgentMachines      = schema.GroupResource{Group: AgentProviderGroup, Resource: "agentmachines"}
	Agents             = schema.GroupResource{Group: "agent-install.openshift.io", Resource: "agents"}
	InfraEnvs          = schema.GroupResource{Group: "agent-install.openshift.io", Resource: "infraenvs"}
	NMStateConfigs     = schema.GroupResource{Group: "agent-install.openshift.io", Resource: "nmstateconfigs"}
	BareMetalHosts     = schema.GroupResource{Group: "metal3.io", Resource: "baremetalhosts"}
	ClusterDeployments = schema.GroupResource{Group: "hive.openshift.io", Resource: "clusterdeployments"}

	DataVolumes             = schema.GroupResource{Group: "cdi.kubevirt.io", Resource: "datavolumes"}
	VirtualMachineInstances = schema.GroupResource{Group: "kubevirt.io", Resource: "virtualmachineinstances"}
	NetworkAttachments      = schema.GroupResource{Group: "k8s.cni.cncf.io", Resource: "network-attachment-definitions"}

	Namespaces             = schema.GroupResource{Resource: "namespaces"}
	Secrets                = schema.GroupResource{Resource: "secrets"}
	ConfigMaps             = schema.GroupResource{Resource: "configmaps"}
	Pods                   = schema.GroupResource{Resource: "pods"}
	Services               = schema.GroupResource{Resource: "services"}
	PersistentVolumeClaims = schema.GroupResource{Resource: "persistentvolumeclaims"}
	PersistentVolumes      = schema.GroupResource{Resource: "persistentvolumes"}
	Deployments            = schema.GroupResource{Group: "apps", Resource: "deployments"}
	Leases                 = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	Jobs                   = schema.GroupResource{Group: "batch", Resource: "jobs"}
	Roles                  = schema.GroupResource{Group: "rbac.authorization.k8s.io", Resource: "roles"}
	StorageClasses         = schema.GroupResource{Group: "storage.k8s.io", Resource: "storageclasses"}
	StatefulSets           = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	PodDisruptionBudgets   = schema.GroupResource{Group: "policy", Resource: "poddisruptionbudgets"}
	VolumeSnapshots        = schema.GroupResource{Group: "snapshot.storage.k8s.io", Resource: "volumesnapshots"}
	VolumeSnapshotContents = schema.GroupResource{Group: "snapshot.storage.k8s.io", Resource: "volumesnapshotcontents"}
)

// OneShot says, for each resource whose objects do their work once, what one
// would do again if it came back without its status.
var OneShot = map[schema.GroupResource]string{
	EtcdBackups: "take a new snapshot",
	Jobs:        "run again, and HyperShift's etcd-recovery deletes a member's volume",
	{Group: "certificates." + Group, Resource: "certificaterevocationrequests"}: "revoke the certificates again",
	{Group: "kubevirt.io", Resource: "virtualmachineinstancemigrations"}:        "migrate the VM again",
}
