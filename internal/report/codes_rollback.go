package report

// Findings of rollback.
var (
	RollbackRefused     = define("RollbackRefused", Error, AreaEtcd)
	RollbackMemberStuck = define("RollbackMemberStuck", Error, AreaEtcd)
	RollbackNotBumped   = define("RollbackNotBumped", Warning, AreaEtcd)
	RollbackLosesNode   = define("RollbackLosesNode", Warning, AreaNodes)
	RollbackGhostNode   = define("RollbackGhostNode", Info, AreaNodes)
)
