package autorepair

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Machine is a live Machine, and what is known of its node.
type Machine struct {
	*unstructured.Unstructured
	Node Node
}

// InfrastructureOf names a Machine's infrastructure machine. The ID is zero if
// the Machine names none.
func InfrastructureOf(machine *unstructured.Unstructured) ordering.ID {
	for _, edge := range ordering.Edges(ordering.IDOf(machine), machine) {
		if edge.From.GroupResource == hypershift.Machines && strings.HasSuffix(edge.To.Resource, "machines") {
			return edge.To
		}
	}
	return ordering.ID{}
}

// readMachines lists a control plane's Machines, and judges them.
func readMachines(ctx context.Context, c *kube.Client, controlPlane string, since, now time.Time) ([]Machine, error) {
	objects, err := c.All(ctx, hypershift.Machines, controlPlane)
	if err != nil {
		return nil, err
	}
	machines, _, err := Reading{ControlPlane: controlPlane, Machines: objects, Since: since, Now: now}.Judge(ctx, c)
	return machines, err
}

// Reading is the Machines of a control plane, which counts as started no earlier than Since.
type Reading struct {
	ControlPlane string
	Machines     []*unstructured.Unstructured
	// Kinds are resources of infrastructure machines to read, besides those that the Machines name.
	Kinds      []schema.GroupResource
	Since, Now time.Time
}

// Judge costs one List for each kind of infrastructure machine, which it returns too, and a look at the guest.
func (r Reading) Judge(
	ctx context.Context, c *kube.Client,
) (machines []Machine, infra map[ordering.ID]*unstructured.Unstructured, err error) {
	for _, obj := range r.Machines {
		r.Kinds = append(r.Kinds, InfrastructureOf(obj).GroupResource)
	}
	infra = map[ordering.ID]*unstructured.Unstructured{}
	for resource := range sets.New(r.Kinds...).Delete(schema.GroupResource{}) {
		all, err := c.All(ctx, resource, r.ControlPlane)
		if err != nil {
			return nil, nil, err
		}
		for _, one := range all {
			infra[ordering.IDOf(one)] = one
		}
	}
	state, err := guest.Ask(ctx, c, r.ControlPlane)
	state.Started = later(state.Started, r.Since)
	for _, obj := range r.Machines {
		machines = append(machines, Machine{obj, NodeOf(obj, infra[InfrastructureOf(obj)], state, r.Now)})
	}
	return machines, infra, err
}

// Covered returns the Machines that a MachineHealthCheck may replace, or for a
// placeholder those of its pool.
func Covered(check *unstructured.Unstructured, machines []Machine) []Machine {
	field, _, _ := unstructured.NestedMap(check.Object, "spec", "selector")
	var spec metav1.LabelSelector
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(field, &spec) // the API server has checked its shape
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		return nil // nor can Cluster API select any with it
	}
	var covered []Machine
	for _, machine := range machines {
		pool := machine.GetAnnotations()[hypershift.NodePoolAnnotation]
		if selector.Matches(labels.Set(machine.GetLabels())) ||
			IsPlaceholder(check) && pool == check.GetAnnotations()[hypershift.NodePoolAnnotation] {
			covered = append(covered, machine)
		}
	}
	return covered
}
