package restore

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// Operation is work that Velero polls once every item is in, each time from a
// new process. So its fields hold all that a poll needs. After an error it is
// polled again.
type Operation interface {
	Poll(context.Context, *Run) (operation.Progress, error)
}

// ReleaseOp lifts the holds of a control plane's cluster.
type ReleaseOp struct{ ControlPlane string }

// IgnitedOp marks a token Secret as having served a node.
type IgnitedOp struct{ ControlPlane, Token string }

// NamedOp checks the control planes that a Restore names for a namespace of
// HostedClusters.
type NamedOp struct{ Namespace string }

// Poll implements Operation.
func (op IgnitedOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	return finished(r.markIgnited(ctx, op))
}

// Poll implements Operation.
func (op NamedOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	return finished(r.checkNamed(ctx, op))
}

func finished(failures []string, err error) (operation.Progress, error) {
	return operation.Finished("Done", failures...), err
}
