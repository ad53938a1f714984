package hypershift

// Why a volume is left out of a backup or a restore.
const (
	BootImageReason = "HyperShift imports its boot image again"
	SnapshotReason  = "etcd comes back from its snapshot"
)

// SplitBrainWarning completes "HostedCluster NAME ...".
const SplitBrainWarning = "has a three-member etcd. HyperShift without the fix for OCPBUGS-99534 restores a snapshot into three separate " +
	"one-member clusters, and still reports EtcdAvailable; after a restore, check that `etcdctl member list` shows three members."
