package report

// Findings of check about what a restore does to nodes.
var (
	AutoRepairRisk        = define("AutoRepairRisk", Warning, AreaTarget)
	KubeVirtNodesReplaced = define("KubeVirtNodesReplaced", Warning, AreaRisks)
	NodeDiskMissing       = define("NodeDiskMissing", Error, AreaObjects)
	NodeDisksNotChecked   = define("NodeDisksNotChecked", NotChecked, AreaObjects)
)
