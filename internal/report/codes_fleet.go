package report

// Findings of check --all and monitor.
var (
	BackupPassedOver = define("BackupPassedOver", Warning, AreaBackup)
	MetricNotChecked = define("MetricNotChecked", NotChecked, AreaBackup)
)
