package report

// The areas that need etcd's data.
const (
	AreaGuest     Area = "guest"
	AreaRehearsal Area = "rehearsal"
)

// Findings about etcd's data, then those of rehearse.
var (
	EtcdDataNotInBucket    = define("EtcdDataNotInBucket", Warning, AreaEtcd)
	VolumeDataMissing      = define("VolumeDataMissing", Error, AreaSnapshot)
	VolumeRepositoryLocked = define("VolumeRepositoryLocked", Error, AreaSnapshot)
	EtcdMemberDamaged      = define("EtcdMemberDamaged", Warning, AreaSnapshot)
	GuestIsAnotherCluster  = define("GuestIsAnotherCluster", Error, AreaGuest)
	MachineWithoutNode     = define("MachineWithoutNode", Warning, AreaGuest)
	NodeWithoutMachine     = define("NodeWithoutMachine", Warning, AreaGuest)

	RehearsalFailed        = define("RehearsalFailed", Error, AreaRehearsal)
	RehearsalUnreadable    = define("RehearsalUnreadable", Error, AreaRehearsal)
	RehearsalCommandFailed = define("RehearsalCommandFailed", Error, AreaRehearsal)
	RehearsalOtherVersion  = define("RehearsalOtherVersion", Warning, AreaRehearsal)
	RehearsalPartial       = define("RehearsalPartial", Info, AreaRehearsal)
)
