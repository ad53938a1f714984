package restore

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func (r *Run) dataVolume(ctx context.Context, it *Item) error {
	if it.skipIfMarked() || !hypershift.IsBootImage(it) && !hypershift.ClaimsBootImage(it.Archived) {
		return nil
	}
	hosted, err := r.isControlPlane(ctx, it.ID.Namespace)
	if hosted {
		it.skip(hypershift.BootImageReason)
	}
	return err
}
