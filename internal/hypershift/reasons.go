package hypershift

// Why a volume is left out of a backup or a restore.
const (
	BootImageReason = "HyperShift imports its boot image again"
	SnapshotReason  = "etcd comes back from its snapshot"
)
