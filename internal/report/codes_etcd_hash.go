package report

// Findings of verify's comparison of etcd's members.
var (
	EtcdSplit          = define("EtcdSplit", Error, AreaEtcd)
	EtcdDiverged       = define("EtcdDiverged", Error, AreaEtcd)
	EtcdHashNotChecked = define("EtcdHashNotChecked", NotChecked, AreaEtcd)
)
