package release

import (
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// followers are the resources to which HyperShift copies a pause.
var followers = []schema.GroupResource{
	hypershift.HostedControlPlanes, hypershift.Clusters, hypershift.MachineDeployments, hypershift.MachineSets,
}

// Pause is one that HyperShift copied from a NodePool or HostedCluster that has
// it no more. HyperShift lifts it only in a full reconcile, which a cluster that
// is blocked or being deleted never gets.
type Pause struct {
	Object *unstructured.Unstructured
	// Owner is "its NodePool" or "its HostedCluster", and Change what Lift does.
	Owner, Change string
	Lift          func(*unstructured.Unstructured)
}

// StalePauses returns the pauses of a live cluster that nothing stands behind.
func StalePauses(v *hosted.View, now time.Time) []Pause {
	if v.Fenced {
		return nil
	}
	free := func(owner *unstructured.Unstructured) bool { return !hold.IsHeld(owner) && !hold.InEffect(owner, now) }
	var pauses []Pause
	for _, scaler := range append(v.All(hypershift.MachineDeployments), v.All(hypershift.MachineSets)...) {
		if pause.ClusterAPI.Get(scaler) == nil || hold.IsHeld(scaler) || hosted.PoolOf(scaler) != scaler.GetName() {
			continue
		}
		pool, exists := v.Pool(scaler.GetName())
		going := scaler.GetDeletionTimestamp() != nil || v.Exists() && v.Cluster.GetDeletionTimestamp() != nil
		if exists && free(pool.Unstructured) || !exists && going {
			pauses = append(pauses, stale(scaler, "its NodePool", pause.ClusterAPI, nil))
		}
	}
	if !v.Exists() || hold.IsHeld(v.Cluster) {
		return pauses
	}
	wanted := hypershift.PausedUntil(v.Cluster.Unstructured)
	for _, plane := range v.All(hypershift.HostedControlPlanes) {
		if copied := hypershift.PausedUntil(plane); copied != "" && copied != wanted && !hold.IsHeld(plane) {
			pauses = append(pauses, stale(plane, "its HostedCluster", pause.Until, pause.Until.Get(v.Cluster.Unstructured)))
		}
	}
	for _, cluster := range v.All(hypershift.Clusters) {
		if pause.Cluster.Reads(cluster, new("true")) && !hold.IsHeld(cluster) && free(v.Cluster.Unstructured) {
			pauses = append(pauses, stale(cluster, "its HostedCluster", pause.Cluster, nil))
		}
	}
	return pauses
}

// stale describes a copied pause. Lifting it leaves alone any edit that was made since it was read.
func stale(obj *unstructured.Unstructured, owner string, field pause.Field, wanted *string) Pause {
	copied := field.Get(obj)
	return Pause{obj, owner, "remove " + field.Name, func(obj *unstructured.Unstructured) {
		field.PutBack(obj, copied, wanted)
	}}
}

// Preview returns what Apply would, and changes nothing.
func (p Plan) Preview(now time.Time) []Pause {
	released := map[ordering.ID]bool{}
	for _, o := range p.Release {
		released[o.ID()] = true
	}
	view := p.cluster.Set.Map(func(id ordering.ID, obj *unstructured.Unstructured) *unstructured.Unstructured {
		if released[id] {
			obj = obj.DeepCopy()
			hold.Lift(obj)
		}
		return obj
	}).View(p.cluster.ID)
	view.Fenced = p.cluster.Fenced
	return StalePauses(view, now)
}
