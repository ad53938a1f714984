package autorepair

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// leaseLife is how long kube-controller-manager believes a kubelet's last renewal.
const leaseLife = 50 * time.Second

// guestNodeOf finds a Machine's Node. A restored Machine has no status to name it.
func guestNodeOf(machine *unstructured.Unstructured, nodes []guest.Node) *guest.Node {
	providerID, name := hypershift.String(machine, "spec", "providerID"), hypershift.String(machine, "status",
		"nodeRef", "name")
	if i := slices.IndexFunc(nodes, func(node guest.Node) bool {
		return providerID != "" && node.Spec.ProviderID == providerID || node.Name == name
	}); i >= 0 {
		return &nodes[i]
	}
	return nil
}

// byLease judges a node by what its kubelet has written since a time. asked is the guest's time.
func byLease(node *guest.Node, since, asked time.Time) Node {
	var ready, pressure corev1.NodeCondition
	for _, c := range node.Status.Conditions {
		switch c.Type {
		case corev1.NodeReady:
			ready = c
		case corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure:
			if c.Status == corev1.ConditionTrue {
				pressure = c
			}
		}
	}
	switch {
	case ready.Status != corev1.ConditionTrue:
		return Node{State: NodeNotReady,
			Why: fmt.Sprintf("%.200s", cmp.Or(ready.Message, ready.Reason, "its Node is not Ready"))}
	case node.Renewed.Before(since.Truncate(time.Second)) || node.Renewed.IsZero():
		return Node{State: NodeUnconfirmed, Why: "its kubelet has not renewed its Lease since the control plane started"}
	case asked.Sub(node.Renewed) > leaseLife:
		return Node{
			State: NodeNotReady, Why: "its kubelet last renewed its Lease at " + node.Renewed.UTC().Format(time.RFC3339),
		}
	}
	return Node{State: NodeReady, Why: string(pressure.Type), ReadySince: later(since, ready.LastTransitionTime.Time)}
}
