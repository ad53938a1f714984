package restore

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// service gives back the node ports that nodes dial. Velero's own action, which
// runs before ours, drops them unless the Restore has preserveNodePorts.
func (r *Run) service(ctx context.Context, it *Item) error {
	nodePorts := hypershift.NodePorts(it.Archived)
	if len(nodePorts) == 0 {
		return nil
	}
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	for _, port := range hypershift.Objects(it.Unstructured, "spec", "ports") {
		if nodePort, ok := nodePorts[hypershift.Int(port, "port")]; ok {
			port.Object["nodePort"] = nodePort
		}
	}
	return nil
}
