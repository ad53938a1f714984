package hold

import (
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// pause is the one field that keeps a resource's controller away. A nil value
// is an absent field.
type pause struct {
	get func(*unstructured.Unstructured) *string
	set func(*unstructured.Unstructured, *string)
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
	pause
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

func renewable(p pause) pause {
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

func pauseOf(obj *unstructured.Unstructured) pause {
	resource := ordering.IDOf(obj).GroupResource
	for _, p := range pauses {
		if p.resource == resource {
			return p.pause
		}
	}
	return pausedAnnotation
}

func (p pause) reads(obj *unstructured.Unstructured, value string) bool {
	current := p.get(obj)
	return current != nil && *current == value
}

func present(value string, ok bool) *string {
	if !ok {
		return nil
	}
	return &value
}

func annotation(obj *unstructured.Unstructured, key string) *string {
	value, ok := obj.GetAnnotations()[key]
	return present(value, ok)
}

func always(*string, time.Time) string { return "true" }

// pausedUntil gets the time at which the hold ends. A user's pause that lasts
// longer stays: ours lapsing must not end theirs.
var pausedUntil = pause{
	get: func(obj *unstructured.Unstructured) *string {
		value, ok, _ := unstructured.NestedString(obj.Object, "spec", "pausedUntil")
		return present(value, ok)
	},
	set: func(obj *unstructured.Unstructured, value *string) {
		if value == nil {
			unstructured.RemoveNestedField(obj.Object, "spec", "pausedUntil")
			return
		}
		_ = unstructured.SetNestedField(obj.Object, *value, "spec", "pausedUntil") // fails only if spec is no object
	},
	value: func(previous *string, end time.Time) string {
		if previous != nil && lastsBeyond(*previous, end) {
			return *previous
		}
		return end.UTC().Format(time.RFC3339)
	},
}

// pausedField has no end of its own, but HyperShift clears it once the
// HostedCluster's pause is over.
var pausedField = pause{
	get: func(obj *unstructured.Unstructured) *string {
		value, ok, _ := unstructured.NestedBool(obj.Object, "spec", "paused")
		return present(strconv.FormatBool(value), ok)
	},
	set: func(obj *unstructured.Unstructured, value *string) {
		if value == nil {
			unstructured.RemoveNestedField(obj.Object, "spec", "paused")
			return
		}
		_ = unstructured.SetNestedField(obj.Object, *value == "true", "spec", "paused") // as above
	},
	value:     always,
	renewable: true,
}

// pausedAnnotation is all that the Agent provider honours.
var pausedAnnotation = pause{
	get: func(obj *unstructured.Unstructured) *string {
		return annotation(obj, hypershift.ClusterAPIPausedAnnotation)
	},
	set: func(obj *unstructured.Unstructured, value *string) {
		if value == nil {
			kube.Unannotate(obj, hypershift.ClusterAPIPausedAnnotation)
			return
		}
		kube.Annotate(obj, hypershift.ClusterAPIPausedAnnotation, *value)
	},
	value: always,
}

// shield parks the annotation without which the janitor ignores a Secret.
var shield = pause{
	get: func(obj *unstructured.Unstructured) *string {
		return present("true", annotation(obj, hypershift.ShieldAnnotation) != nil)
	},
	set: func(obj *unstructured.Unstructured, value *string) {
		from, to := hypershift.NodePoolAnnotation, hypershift.ShieldAnnotation
		if value == nil {
			from, to = to, from
		}
		if pool := annotation(obj, from); pool != nil {
			kube.Unannotate(obj, from)
			kube.Annotate(obj, to, *pool)
		}
	},
	value:     always,
	renewable: true,
}
