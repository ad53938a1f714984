package restore

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// service gives back the node ports that nodes dial, and lets any other change. Velero's own
// action, which runs before ours, drops most unless the Restore has preserveNodePorts.
func (r *Run) service(ctx context.Context, it *Item) error {
	dialled := hypershift.NodePorts(it.Archived)
	if len(dialled) == 0 && len(check.HeldNodePorts(it.Unstructured)) == 0 {
		return nil
	}
	switch hosted, err := r.isControlPlane(ctx, it.ID.Namespace); {
	case !hosted && len(dialled) == 0:
		return nil // an application's Service must not depend on the answer
	case !hosted:
		return err
	case len(dialled) == 0:
		return r.giveUpTakenPorts(ctx, it)
	}
	for _, port := range hypershift.Objects(it.Unstructured, "spec", "ports") {
		if nodePort, ok := dialled[hypershift.Int(port, "port")]; ok {
			port.Object["nodePort"] = nodePort
		}
	}
	return nil
}

// giveUpTakenPorts has the API server choose anew each node port that another Service holds.
// One that is free stays, as a new one could be what the nodes of a later cluster dial.
func (r *Run) giveUpTakenPorts(ctx context.Context, it *Item) error {
	services, err := r.services.Get(func() ([]*unstructured.Unstructured, error) {
		return r.client.All(ctx, hypershift.Services, "")
	})
	giveUp := func(holder *unstructured.Unstructured, path ...string) {
		port := hypershift.Int(holder, path...)
		for _, other := range services {
			if slices.Contains(check.HeldNodePorts(other), port) && ordering.IDOf(other) != it.ID {
				unstructured.RemoveNestedField(holder.Object, path...)
				it.Log.Warnf("%s gets a new node port, as %s has %d. No node dials it.", it.ID, ordering.IDOf(other), port)
			}
		}
	}
	giveUp(it.Unstructured, "spec", "healthCheckNodePort")
	for _, port := range hypershift.Objects(it.Unstructured, "spec", "ports") {
		giveUp(port, "nodePort")
	}
	return err
}
