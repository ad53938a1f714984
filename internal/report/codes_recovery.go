package report

// Findings about a fence, and about what manages a cluster from outside.
var (
	ClusterFenced            = define("ClusterFenced", Warning, AreaHolds)
	FenceInPlace             = define("FenceInPlace", Error, AreaHolds)
	FenceBroken              = define("FenceBroken", Error, AreaHolds)
	ManagedClusterMissing    = define("ManagedClusterMissing", Warning, AreaControlPlane)
	ManagedClusterNotChecked = define("ManagedClusterNotChecked", NotChecked, AreaControlPlane)
)

// Findings of protect and backup.
var (
	LocationUnusable      = define("LocationUnusable", Error, AreaBackup)
	EtcdCannotReachBucket = define("EtcdCannotReachBucket", Error, AreaEtcd)
	ScheduleNameTaken     = define("ScheduleNameTaken", Error, AreaBackup)
	OtherScheduleCovers   = define("OtherScheduleCovers", Info, AreaBackup)
	BucketHoldsKeys       = define("BucketHoldsKeys", Info, AreaBackup)
	NotProtected          = define("NotProtected", Warning, AreaBackup)
)

// Findings of the commands that write to a hosted cluster.
var (
	ClusterExists      = define("ClusterExists", Error, AreaRecovery)
	SourceMayRun       = define("SourceMayRun", Error, AreaRecovery)
	TargetMayRun       = define("TargetMayRun", Error, AreaRecovery)
	OtherWorkUnderWay  = define("OtherWorkUnderWay", Error, AreaRecovery)
	ClusterLocked      = define("ClusterLocked", Error, AreaRecovery)
	PlanChanged        = define("PlanChanged", Error, AreaRecovery)
	DeletedUnderFence  = define("DeletedUnderFence", Error, AreaRecovery)
	DeletionFinishes   = define("DeletionFinishes", Warning, AreaRecovery)
	PluginMissing      = define("PluginMissing", Error, AreaRecovery)
	BucketReadOnly     = define("BucketReadOnly", Error, AreaRecovery)
	RestoreFailed      = define("RestoreFailed", Error, AreaRecovery)
	StageFailed        = define("StageFailed", Error, AreaRecovery)
	TimedOut           = define("TimedOut", Error, AreaRecovery)
	PoolCannotReturn   = define("PoolCannotReturn", Error, AreaRecovery)
	PoolNodesChange    = define("PoolNodesChange", Warning, AreaRecovery)
	TargetIsSource     = define("TargetIsSource", Error, AreaRecovery)
	BucketNotShared    = define("BucketNotShared", Error, AreaRecovery)
	ClusterCannotMove  = define("ClusterCannotMove", Error, AreaRecovery)
	FinalBackupUnsound = define("FinalBackupUnsound", Error, AreaRecovery)

	RetireRefused = define("RetireRefused", Error, AreaRecovery)
	CopyAbandoned = define("CopyAbandoned", Warning, AreaRecovery)

	RepairRefused       = define("RepairRefused", Error, AreaRecovery)
	RepairReplacesNodes = define("RepairReplacesNodes", Error, AreaRecovery)
	RepairHasSideEffect = define("RepairHasSideEffect", Warning, AreaRecovery)

	UndeleteRefused    = define("UndeleteRefused", Error, AreaRecovery)
	UndeleteUnfinished = define("UndeleteUnfinished", Error, AreaRecovery)
	GuestNotRead       = define("GuestNotRead", Error, AreaRecovery)
	GuestRefused       = define("GuestRefused", Error, AreaRecovery)
	NotRecoverable     = define("NotRecoverable", Error, AreaRecovery)
	HeldBack           = define("HeldBack", Error, AreaRecovery)
	GoneAgain          = define("GoneAgain", Error, AreaRecovery)
	VolumeLost         = define("VolumeLost", Error, AreaRecovery)
	VolumeEmpty        = define("VolumeEmpty", Warning, AreaRecovery)
	VolumeNotChecked   = define("VolumeNotChecked", Warning, AreaRecovery)
	AddressChanged     = define("AddressChanged", Warning, AreaRecovery)
	OwnerGone          = define("OwnerGone", Warning, AreaRecovery)
	MadeMeanwhile      = define("MadeMeanwhile", Warning, AreaRecovery)
	SecretNotShown     = define("SecretNotShown", Info, AreaRecovery)

	RollbackRefused     = define("RollbackRefused", Error, AreaEtcd)
	RollbackMemberStuck = define("RollbackMemberStuck", Error, AreaEtcd)
	RollbackNotBumped   = define("RollbackNotBumped", Warning, AreaEtcd)
	RollbackLosesNode   = define("RollbackLosesNode", Warning, AreaNodes)
	RollbackGhostNode   = define("RollbackGhostNode", Info, AreaNodes)
)
