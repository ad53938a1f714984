package report

// Findings of verify.
var (
	RestoreRunning          = define("RestoreRunning", Error, AreaHolds)
	HoldLeft                = define("HoldLeft", Error, AreaHolds)
	ShieldLeft              = define("ShieldLeft", Error, AreaHolds)
	PauseLeft               = define("PauseLeft", Error, AreaHolds)
	ClusterPaused           = define("ClusterPaused", Warning, AreaHolds)
	FixRefused              = define("FixRefused", Error, AreaHolds)
	EtcdNoQuorum            = define("EtcdNoQuorum", Error, AreaEtcd)
	EtcdMemberDown          = define("EtcdMemberDown", Warning, AreaEtcd)
	QuorumNotChecked        = define("QuorumNotChecked", NotChecked, AreaEtcd)
	ClusterMissing          = define("ClusterMissing", Error, AreaControlPlane)
	ControlPlaneUnavailable = define("ControlPlaneUnavailable", Error, AreaControlPlane)
	IgnitionNotReached      = define("IgnitionNotReached", Error, AreaIgnition)
	HealthCheckMissing      = define("HealthCheckMissing", Error, AreaAutoRepair)
	PoolNotRestored         = define("PoolNotRestored", Error, AreaNodes)
	ConfigHashChanged       = define("ConfigHashChanged", Error, AreaNodes)
	HashInputChanged        = define("HashInputChanged", Warning, AreaNodes)
	MachinesReplaced        = define("MachinesReplaced", Error, AreaNodes)
	MachinesAdded           = define("MachinesAdded", Warning, AreaNodes)
	NodesNotChecked         = define("NodesNotChecked", NotChecked, AreaNodes)
)
