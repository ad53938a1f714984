package autorepair

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// Wanted reports whether a Restore is to wait for nodes. It takes an annotation
// that cannot be read for "true", which costs no node.
func Wanted(restore *velerov1.Restore, settings func() (config.Config, error)) (bool, error) {
	if value := restore.Annotations[hypershift.WaitForNodesAnnotation]; config.Tidy(value) != "" {
		on, err := config.ParseSwitch(value)
		return on || err != nil, nil
	}
	loaded, err := settings()
	return loaded.WaitForNodes, err
}

// AskedToWait is Wanted for the owner's Restore. One that is gone cannot have opted out.
func (o Owner) AskedToWait(ctx context.Context, c *kube.Client) (bool, error) {
	restore, err := o.restore(ctx, c)
	if restore == nil {
		return err == nil, err
	}
	return Wanted(restore, func() (config.Config, error) { return config.Load(ctx, c, o.Namespace) })
}

// Waiting reports whether the owner is a Restore that Velero will still poll,
// and that will therefore lift its own holds.
func (o Owner) Waiting(ctx context.Context, c *kube.Client) (bool, error) {
	restore, err := o.restore(ctx, c)
	return restore != nil && phase.IsRunning(restore.Status.Phase), err
}

// restore returns nil if the owner is no Restore, or one that is gone.
func (o Owner) restore(ctx context.Context, c *kube.Client) (*velerov1.Restore, error) {
	if o.Kind != ByRestore {
		return nil, nil
	}
	return hold.Owner{Namespace: o.Namespace, Name: o.Name, UID: o.UID}.Restore(ctx, c)
}
