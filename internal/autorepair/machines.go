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

// readMachines costs one List for the Machines, one for their kind of infrastructure
// machine, and a look at the guest. The control plane counts as started no earlier than since.
func readMachines(ctx context.Context, c *kube.Client, controlPlane string, since, now time.Time) ([]Machine, error) {
	objects, err := c.All(ctx, hypershift.Machines, controlPlane)
	if err != nil {
		return nil, err
	}
	state, err := guest.Ask(ctx, c, controlPlane)
	if err != nil {
		return nil, err
	}
	state.Started = later(state.Started, since)
	var machines []Machine
	infra, listed := map[ordering.ID]*unstructured.Unstructured{}, map[schema.GroupResource]bool{{}: true}
	for _, obj := range objects {
		id := InfrastructureOf(obj)
		if !listed[id.GroupResource] {
			listed[id.GroupResource] = true
			all, err := c.All(ctx, id.GroupResource, controlPlane)
			if err != nil {
				return nil, err
			}
			for _, one := range all {
				infra[ordering.IDOf(one)] = one
			}
		}
		machines = append(machines, Machine{obj, NodeOf(obj, infra[id], state, now)})
	}
	return machines, nil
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
