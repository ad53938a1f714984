package backup

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// spareVolumes is how to keep Velero from the volumes that we leave out.
const spareVolumes = "Give the Backup --include-resources hostedclusters, or select the HostedCluster by label: " +
	"the plugin then adds the rest without them."

func (r *Run) claim(ctx context.Context, it *Item) error {
	if err := r.skipRecreatedVolume(ctx, it); err != nil {
		return err
	}
	return r.checkClaimSnapshot(ctx, it)
}

// skipRecreatedVolume leaves out one of etcd's Pods or claims beside a snapshot, or
// a KubeVirt node's disk. A volume follows its claim: restored alone, a retained
// one would wait for the new claim of that name, and hand it stale data.
func (r *Run) skipRecreatedVolume(ctx context.Context, it *Item) error {
	subject := it.ID
	if it.ID.GroupResource == hypershift.PersistentVolumes {
		subject = hosted.ClaimOf(it.Unstructured)
	}
	cluster, ours, err := r.clusterIn(ctx, subject.Namespace, it.Log)
	if !ours {
		return err
	}
	if live.IsEtcdVolume(subject) {
		chosen, err := r.choose(ctx, cluster)
		if err != nil || !chosen.method.TakesSnapshot() {
			return err
		}
		r.leaveOutVolume(ctx, it, hypershift.SnapshotReason)
		if r.isSnapshotted(it) && r.first("etcd volumes "+subject.Namespace) {
			it.Log.Infof("HostedCluster %s: Velero has snapshotted etcd's volumes, "+
				"which are not needed beside etcd's own snapshot. %s",
				cluster.Key(), spareVolumes)
		}
		return nil
	}
	return r.skipKubeVirtVolume(ctx, it, cluster, subject)
}
