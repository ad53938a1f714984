package autorepair

import (
	"context"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// Waiting reports whether the owner is a Restore that Velero will still poll,
// and that will therefore lift its own holds.
func (o Owner) Waiting(ctx context.Context, c *kube.Client) (bool, error) {
	if o.Kind != ByRestore {
		return false, nil
	}
	var restore velerov1.Restore
	err := c.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: o.Name}, &restore)
	if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return false, fmt.Errorf("reading %s, which holds auto-repair: %w", o, err)
	}
	polled := []velerov1.RestorePhase{
		velerov1.RestorePhaseInProgress, velerov1.RestorePhaseWaitingForPluginOperations, velerov1.RestorePhaseWaitingForPluginOperationsPartiallyFailed,
	}
	return err == nil && restore.UID == o.UID && slices.Contains(polled, restore.Status.Phase), nil
}
