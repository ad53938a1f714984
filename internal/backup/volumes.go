package backup

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// spareVolumes is how to keep Velero from the volumes that we leave out.
const spareVolumes = "Give the Backup --include-resources hostedclusters, or select the HostedCluster by label: the plugin then adds the rest without them."

func (r *Run) claim(ctx context.Context, it *Item) error {
	if err := r.skipRecreatedVolume(ctx, it); err != nil {
		return err
	}
	return r.checkClaimSnapshot(ctx, it)
}

// volume follows its claim. Restored alone, a retained volume would wait for
// the new claim of that name, and hand it stale data.
func (r *Run) volume(ctx context.Context, it *Item) error {
	return r.skipVolumeOf(ctx, it, hosted.ClaimOf(it.Unstructured), nil)
}

// skipRecreatedVolume serves the resources that are judged by themselves.
func (r *Run) skipRecreatedVolume(ctx context.Context, it *Item) error {
	return r.skipVolumeOf(ctx, it, it.ID, it.Unstructured)
}

// skipVolumeOf leaves the item out if subject is one of etcd's Pods or
// claims beside a snapshot, or a boot image. obj is subject's object, if at hand.
func (r *Run) skipVolumeOf(ctx context.Context, it *Item, subject ordering.ID, obj *unstructured.Unstructured) error {
	cluster, ours, err := r.clusterIn(ctx, subject.Namespace, it.Log)
	if !ours {
		return err
	}
	if live.IsEtcdVolume(subject) {
		method, err := r.method(ctx, cluster)
		if err != nil || !method.TakesSnapshot() {
			return err
		}
		r.leaveOutVolume(ctx, it, hypershift.SnapshotReason)
		if r.isSnapshotted(it) && r.first("etcd volumes "+subject.Namespace) {
			it.Log.Infof("HostedCluster %s: Velero has snapshotted etcd's volumes, which are not needed beside etcd's own snapshot. %s", cluster.Key(), spareVolumes)
		}
		return nil
	}
	return r.skipKubeVirtVolume(ctx, it, cluster, subject, obj)
}
