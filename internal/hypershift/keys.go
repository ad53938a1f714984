package hypershift

import (
	"strings"
)

// Annotations and labels of HyperShift and its providers.
const (
	RestoredAnnotation        = Group + "/restored-from-backup"
	IgnitionReachedAnnotation = Group + "/ignition-reached"
	TokenExpiryAnnotation     = Group + "/ignition-token-expiration-timestamp"
	// NodePoolAnnotation is "<namespace>/<name>". As a label it is the name alone.
	NodePoolAnnotation = Group + "/nodePool"
	// ClusterAnnotation names an object's HostedCluster, "<namespace>/<name>".
	ClusterAnnotation = Group + "/cluster"
	// ConfigVersionAnnotation is the config hash that names a pool's current Secrets.
	ConfigVersionAnnotation = Group + "/nodePoolCurrentConfigVersion"
	// UpstreamSnapshotAnnotation is written by openshift/hypershift-oadp-plugin.
	UpstreamSnapshotAnnotation = Group + "/etcd-snapshot-url"
	ClusterAPIPausedAnnotation = ClusterAPIGroup + "/paused"

	// RestartAnnotation, on a HostedCluster, restarts its control plane whenever it changes.
	RestartAnnotation = Group + "/restart-date"
	// ReferencedPrefix, on a Secret or ConfigMap, precedes the name of each HostedCluster that uses it.
	ReferencedPrefix = "referenced-resource." + Group + "/"

	// ControlPlaneLabel is "true" on a control-plane Namespace, and that
	// namespace's name on its Pods.
	ControlPlaneLabel = Group + "/hosted-control-plane"
	KarpenterLabel    = Group + "/managed-by-karpenter"
	BootImageLabel    = Group + "/is-kubevirt-rhcos"
	CoreIgnitionLabel = Group + "/core-ignition-config"
	TunedConfigLabel  = Group + "/nto-generated-machine-config"

	AgentMachineLabel = "agentMachineRef"
	AgentHostLabel    = "agent-install.openshift.io/bmh"
	InfraEnvLabel     = "infraenvs.agent-install.openshift.io"
)

// OIDCFinalizers say that a HostedCluster's OIDC documents are uploaded. HyperShift
// then uploads them no more, and deletes them with the cluster.
var OIDCFinalizers = []string{AWSOIDCFinalizer, GCPOIDCFinalizer}

// The OIDCFinalizers.
const (
	AWSOIDCFinalizer = "hypershift.io/aws-oidc-discovery"
	GCPOIDCFinalizer = "hypershift.io/gcp-oidc-discovery"
)

// Keys of this plugin. They are stored in backups and on live objects, so
// none may change its name or meaning.
const (
	Prefix = "hcp-dr.github.io/"

	// RecordAnnotation holds a Record, in the archive only.
	RecordAnnotation = Prefix + "backup"
	// SkippedAnnotation says why an archived object must not be restored. It
	// shows only where Velero is too old to leave the object out.
	SkippedAnnotation = Prefix + "skipped"
	// ShieldAnnotation holds a Secret's NodePoolAnnotation during a restore.
	ShieldAnnotation = Prefix + "nodePool"
	HoldAnnotation   = Prefix + "hold"
	// HeldLabel is the control-plane namespace of a held object's cluster.
	HeldLabel = Prefix + "held"

	// FencedLabel is on a fenced HostedCluster, for a Schedule's selector to leave it out.
	FencedLabel = Prefix + "fenced"
	// ProtectLabel marks a Schedule that the command protect wrote, and EveryAnnotation has its --every.
	ProtectLabel    = Prefix + "protect"
	EveryAnnotation = Prefix + "every"

	// RepairedAnnotation, on a signer, is the digest of what the command repair put back.
	RepairedAnnotation = Prefix + "repaired"

	// MethodAnnotation, on a Backup or Schedule, overrides the etcd method.
	MethodAnnotation = Prefix + "etcd-backup-method"
	// AllowNewNodesAnnotation, on a Restore, releases clusters whose nodes
	// would be replaced.
	AllowNewNodesAnnotation = Prefix + "allow-new-nodes"
	// AllowNewHostsAnnotation, on a Restore, gives up the Machines whose Agents are no longer bound to their cluster.
	AllowNewHostsAnnotation = Prefix + "allow-new-hosts"
	// ClustersAnnotation, on a Restore, lists the only HostedClusters that it is
	// for, as "<namespace>/<name>" with commas between.
	ClustersAnnotation = Prefix + "hosted-clusters"
	// SnapshotOwnerAnnotation, on a Restore, names the HostedCluster that the
	// one etcd snapshot in a backup by upstream's plugin was taken of.
	SnapshotOwnerAnnotation = Prefix + "etcd-snapshot-of"
)

// Keys of this plugin that concern nodes. None may change its name or meaning.
const (
	// WaitForNodesAnnotation, on a Restore, overrides the setting waitForNodes.
	WaitForNodesAnnotation = Prefix + "wait-for-nodes"
	// AutoRepairAnnotation says who paused a MachineHealthCheck, and when.
	AutoRepairAnnotation = Prefix + "auto-repair-hold"
	// LostAnnotation, on a NodePool, names the Machines that came back from a backup
	// without their instances, with commas between.
	LostAnnotation = Prefix + "lost-machines"
	// KeptAnnotation, in the archive only, marks a part of a KubeVirt node that
	// is to be restored.
	KeptAnnotation = Prefix + "kubevirt-node-kept"
)

// The values of KeptAnnotation.
const (
	// KeptWithDisk is for a node whose root disk is in the backup.
	KeptWithDisk = "with-disk"
	// KeptWithoutVM is for a node whose VM runs on external infrastructure.
	KeptWithoutVM = "external"
)

// Keys that last only while etcd's volumes are being filled.
const (
	// FillAnnotation, on a HostedCluster, says that its members are still to be
	// filled. It holds the backup's name.
	FillAnnotation = Prefix + "etcd-fill"
	// FillLabel is on the Pods that fill, on their Secret, and on a StatefulSet
	// or PersistentVolumeClaim that was made for them.
	FillLabel = Prefix + "etcd-fill"

	// FillName names the Secret that has a fill's state.
	FillName = "etcd-fill"
	// AwaitsFilesAnnotation, on one of etcd's claims, says that Velero has yet to
	// finish copying a file-system backup into it.
	AwaitsFilesAnnotation = Prefix + "etcd-awaits-files"
)

// OnlyObjectsAnnotation lists, on a Restore, the only objects to restore, one a
// line, each as "<resource> <namespace>/<name>". Velero's own filters cannot
// pick objects by name.
const OnlyObjectsAnnotation = Prefix + "only-objects"

// ListObjects returns the value of OnlyObjectsAnnotation.
func ListObjects(objects []string) string { return strings.Join(objects, "\n") }

// ListedObjects is the reverse of ListObjects.
func ListedObjects(value string) []string { return strings.Split(value, "\n") }
