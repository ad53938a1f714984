package hold

import (
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// holder is the one field that keeps a resource's controller away.
type holder struct {
	pause.Field
	// value returns what a hold that ends at the given time writes.
	value func(previous *string, end time.Time) string
	// renewable says that controllers, not people, change the field.
	renewable bool
}

// pauses lists the resources that can be held, in the order of their release.
// HyperShift would pause the HostedControlPlane and the Cluster again while their
// HostedCluster is held. The shields go last, when the janitor has nothing left
// to object to.
var pauses = []struct {
	resource schema.GroupResource
	holder
}{
	{hypershift.AgentMachines, pausedAnnotation},
	{hypershift.AgentClusters, pausedAnnotation},
	{hypershift.MachineSets, renewable(pausedAnnotation)},
	{hypershift.MachineDeployments, renewable(pausedAnnotation)},
	{hypershift.NodePools, pausedUntil},
	{hypershift.HostedClusters, pausedUntil},
	{hypershift.HostedControlPlanes, renewable(pausedUntil)},
	{hypershift.Clusters, pausedField},
	{hypershift.Secrets, shield},
}

func renewable(p holder) holder {
	p.renewable = true
	return p
}

// InEffect reads spec.pausedUntil as HyperShift does: a boolean, or a time.
func InEffect(obj *unstructured.Unstructured, at time.Time) bool {
	return lastsBeyond(hypershift.PausedUntil(obj), at)
}

func lastsBeyond(pausedUntil string, at time.Time) bool {
	forever, _ := strconv.ParseBool(pausedUntil)
	until, _ := time.Parse(time.RFC3339, pausedUntil)
	return forever || until.After(at)
}

func pauseOf(obj *unstructured.Unstructured) holder {
	resource := ordering.IDOf(obj).GroupResource
	for _, p := range pauses {
		if p.resource == resource {
			return p.holder
		}
	}
	return pausedAnnotation
}

func always(*string, time.Time) string { return "true" }

// pausedUntil gets the time at which the hold ends. A user's pause that lasts
// longer stays: ours lapsing must not end theirs.
var pausedUntil = holder{
	Field: pause.Until,
	value: func(previous *string, end time.Time) string {
		if previous != nil && lastsBeyond(*previous, end) {
			return *previous
		}
		return end.UTC().Format(time.RFC3339)
	},
}

// pausedField has no end of its own, but HyperShift clears it once the
// HostedCluster's pause is over.
var pausedField = holder{Field: pause.Cluster, value: always, renewable: true}

// pausedAnnotation is all that the Agent provider honours.
var pausedAnnotation = holder{Field: pause.ClusterAPI, value: always}

// shield parks the annotation without which the janitor ignores a Secret.
var shield = holder{value: always, renewable: true, Field: pause.Field{
	Get: func(obj *unstructured.Unstructured) *string {
		if pause.Annotation(hypershift.ShieldAnnotation).Get(obj) == nil {
			return nil
		}
		return new("true")
	},
	Set: func(obj *unstructured.Unstructured, value *string) {
		from, to := pause.Annotation(hypershift.NodePoolAnnotation), pause.Annotation(hypershift.ShieldAnnotation)
		if value == nil {
			from, to = to, from
		}
		if pool := from.Get(obj); pool != nil {
			from.Set(obj, nil)
			to.Set(obj, pool)
		}
	},
}}
