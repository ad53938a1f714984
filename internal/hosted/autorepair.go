package hosted

import (
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// AutoRepairRisk warns that a slow recovery costs nodes, unless the restore
// waits for them. kept is as for ReplacesNodes.
func AutoRepairRisk(cluster hypershift.Cluster, pools []hypershift.Pool, kept, waits bool) report.Findings {
	var names []string
	for _, pool := range pools {
		if pool.AutoRepairs() {
			names = append(names, pool.GetName())
		}
	}
	if waits || len(names) == 0 || ReplacesNodes(cluster, kept) {
		return nil
	}
	var findings report.Findings
	findings.On(report.AutoRepairRisk, ordering.IDOf(cluster.Unstructured),
		"has auto-repair on "+report.Some(names)+", which terminates healthy nodes that cannot reach the restored control plane within minutes, as when DNS is moved late",
		"do not set waitForNodes or the Restore's annotation "+hypershift.WaitForNodesAnnotation+
			" to false; the Restore then stays open until the nodes are back")
	return findings
}
