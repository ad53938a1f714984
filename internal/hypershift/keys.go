package hypershift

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

	// MethodAnnotation, on a Backup or Schedule, overrides the etcd method.
	MethodAnnotation = Prefix + "etcd-backup-method"
	// AllowNewNodesAnnotation, on a Restore, releases clusters whose nodes
	// would be replaced.
	AllowNewNodesAnnotation = Prefix + "allow-new-nodes"
	// ClustersAnnotation, on a Restore, lists the only HostedClusters that it is
	// for, as "<namespace>/<name>" with commas between.
	ClustersAnnotation = Prefix + "hosted-clusters"
	// SnapshotOwnerAnnotation, on a Restore, names the HostedCluster that the
	// one etcd snapshot in a backup by upstream's plugin was taken of.
	SnapshotOwnerAnnotation = Prefix + "etcd-snapshot-of"
)
