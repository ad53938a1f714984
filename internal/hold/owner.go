package hold

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// Owner is the Restore that placed a hold.
type Owner struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// Restore returns nil if the owner is gone. A newer Restore of its name is another one.
func (o Owner) Restore(ctx context.Context, c *kube.Client) (*velerov1.Restore, error) {
	restore, err := kube.Find[velerov1.Restore](ctx, c, o.Namespace, o.Name)
	if restore == nil || restore.UID != o.UID {
		return nil, err
	}
	return restore, nil
}

// Running returns a Restore, other than except, that holds part of the cluster
// and whose release Velero will still poll, or nil.
func (held Held) Running(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, phase.IsRunning)
}

// Creating is Running for a Restore that is still creating objects. One restore
// waits for another only that long, or two would wait for each other.
func (held Held) Creating(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, func(p velerov1.RestorePhase) bool { return p == velerov1.RestorePhaseInProgress })
}

func (held Held) ownerIn(
	ctx context.Context, c *kube.Client, except Owner, counts func(velerov1.RestorePhase) bool,
) (*Owner, error) {
	asked := map[Owner]bool{except: true}
	for _, o := range held {
		owner := o.Hold.Restore
		if asked[owner] {
			continue
		}
		asked[owner] = true
		restore, err := owner.Restore(ctx, c)
		if err != nil {
			return nil, err
		}
		if restore != nil && counts(restore.Status.Phase) {
			return &owner, nil
		}
	}
	return nil, nil
}
