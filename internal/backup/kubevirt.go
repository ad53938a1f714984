package backup

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (r *Run) skipKubeVirtVolume(ctx context.Context, it *Item, cluster hypershift.Cluster, subject ordering.ID, obj *unstructured.Unstructured) error {
	if cluster.Platform() != "KubeVirt" || subject.GroupResource == hypershift.Pods {
		return nil
	}
	boot, err := r.isBootImage(ctx, subject, obj)
	if boot {
		it.leaveOut(hypershift.BootImageReason)
	}
	return err
}

func (r *Run) isBootImage(ctx context.Context, id ordering.ID, obj *unstructured.Unstructured) (bool, error) {
	if obj == nil {
		claims, err := r.live.Objects(ctx, id.GroupResource, id.Namespace)
		if obj = claims[id]; obj == nil {
			return false, err
		}
	}
	owner := ordering.NewID(hypershift.DataVolumes, id.Namespace, hypershift.DataVolumeOf(obj))
	if hypershift.IsBootImage(obj) || owner.Name == "" {
		return hypershift.IsBootImage(obj), nil
	}
	dataVolumes, err := r.live.Objects(ctx, hypershift.DataVolumes, id.Namespace)
	return dataVolumes[owner] != nil && hypershift.IsBootImage(dataVolumes[owner]), err
}
