package verify

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// stoppers are the annotations of a HostedCluster that keep parts of its control
// plane from running.
var stoppers = map[string]string{
	hypershift.Group + "/disable-machine-management": "Cluster API, the autoscaler and the machine approver do not run",
	hypershift.Group + "/debug-deployments":          "the components that it names stay at zero replicas",
}

// checkOthersPauses reports the pauses that are neither a restore's nor copied
// from one. --fix leaves them, since someone may want them. It returns how many
// there are.
func (s *state) checkOthersPauses() int {
	before := len(s.result.Findings)
	for _, obj := range s.clusterAndPools() {
		if hold.InEffect(obj, s.now) && !hold.IsHeld(obj) {
			s.add(report.ClusterPaused, ordering.IDOf(obj),
				"has spec.pausedUntil "+hypershift.PausedUntil(obj)+", which no restore set; its status may be out of date",
				"remove it when you want HyperShift to resume")
		}
	}
	for _, id := range s.Members {
		if obj := s.Object(id); hypershift.IsOfClusterAPI(id.GroupResource) {
			s.checkClusterAPIPause(id, obj)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(stoppers)) {
		if s.Exists() && s.Cluster.GetAnnotations()[key] != "" {
			s.add(report.ObjectPaused, s.ID, "has the annotation "+key+", so "+stoppers[key], "remove that annotation")
		}
	}
	return len(s.result.Findings) - before
}

func (s *state) checkClusterAPIPause(id ordering.ID, obj *unstructured.Unstructured) {
	if obj == nil || hold.IsHeld(obj) {
		return
	}
	// HyperShift annotates a paused pool's scaler, and Cluster API passes that on
	// to its sets. Whether or not the pool still is paused, that has its own finding.
	pool, known := s.Pool(hosted.PoolOf(obj))
	scaler := known && s.Scaler(pool) != nil && autorepair.Paused(s.Scaler(pool))
	copied := scaler && (id.GroupResource == hypershift.MachineDeployments || id.GroupResource == hypershift.MachineSets)
	if autorepair.Paused(obj) && !copied {
		s.add(report.ObjectPaused, id, "has the annotation "+hypershift.ClusterAPIPausedAnnotation+
			", so its controller ignores it, and its status is out of date",
			"if whoever set it is done, run "+unpauseCommand(id))
	}
	switch paused, _, _ := unstructured.NestedBool(obj.Object, "spec", "paused"); {
	case paused && id.GroupResource == hypershift.MachineDeployments:
		s.add(report.ObjectPaused, id, "has spec.paused, so no change to its pool is rolled out",
			"if whoever set it is done, remove it; a rollout that was waiting then replaces nodes")
	case paused && s.Exists() && hold.InEffect(s.Cluster.Unstructured, s.now) && !s.Held:
		s.add(report.ObjectPaused, id,
			"is paused with its HostedCluster, so Cluster API neither repairs nodes nor reports on them",
			"remove spec.pausedUntil from the HostedCluster")
	}
}

func unpauseCommand(id ordering.ID) string {
	return "`kubectl -n " + id.Namespace + " annotate " + id.GroupResource.String() + " " + id.Name + " " +
		hypershift.ClusterAPIPausedAnnotation + "-`"
}
