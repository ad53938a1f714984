package backup

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// keepsKubeVirtNodes reports whether this backup takes a cluster's VMs and disks.
func (r *Run) keepsKubeVirtNodes(ctx context.Context, cluster hypershift.Cluster) (bool, error) {
	if !hosted.RunsNodeVMs(cluster) {
		return false, nil
	}
	settings, err := r.settings(ctx)
	snapshots := r.backup.Spec.SnapshotVolumes
	return settings.KeepKubeVirtNodes && (snapshots == nil || *snapshots), err
}

// reportKubeVirtNodes says, on a HostedCluster's item, that its nodes are left out.
func (r *Run) reportKubeVirtNodes(ctx context.Context, it *Item, cluster hypershift.Cluster, kept bool) {
	if !hosted.ReplacesNodes(cluster, kept) {
		return
	}
	if settings, _ := r.settings(ctx); settings.KeepKubeVirtNodes { // kept could not be known without them
		it.Log.Warnf("HostedCluster %s %s. keepKubeVirtNodes needs volume snapshots; remove snapshotVolumes: "+
			"false from the Backup.",
			cluster.Key(), hosted.ReplacedNodesNote)
		return
	}
	it.Log.Infof("HostedCluster %s %s. To keep them, set keepKubeVirtNodes.", cluster.Key(), hosted.ReplacedNodesNote)
}

// nodePart serves Machines, KubevirtMachines and VMs.
func (r *Run) nodePart(ctx context.Context, it *Item) error {
	if !hosted.IsNodePart(it.ID, it.Unstructured) {
		return nil
	}
	cluster, ours, err := r.clusterIn(ctx, it.ID.Namespace, it.Log)
	if !ours {
		return err
	}
	return r.keepOrLeaveOut(ctx, it, cluster)
}

// skipKubeVirtVolume is nodePart for a volume. subject is the item itself, or
// for a PersistentVolume its PVC.
func (r *Run) skipKubeVirtVolume(ctx context.Context, it *Item, cluster hypershift.Cluster, subject ordering.ID) error {
	if !hosted.RunsNodeVMs(cluster) {
		return nil
	}
	obj := it.Unstructured
	if subject != it.ID {
		claims, err := r.live.Objects(ctx, subject.GroupResource, subject.Namespace)
		if obj = claims[subject]; obj == nil {
			return err
		}
	}
	if !hosted.IsNodePart(subject, obj) {
		return nil
	}
	err := r.keepOrLeaveOut(ctx, it, cluster)
	if err == nil && it.ID.GroupResource == hypershift.PersistentVolumeClaims {
		r.warnOfDiskSnapshot(it, cluster)
	}
	return err
}

// keepOrLeaveOut marks what it keeps, since a restore skips any part that is not marked.
func (r *Run) keepOrLeaveOut(ctx context.Context, it *Item, cluster hypershift.Cluster) error {
	kept, err := r.keepsKubeVirtNodes(ctx, cluster)
	switch {
	case err != nil:
		it.Log.Errorf("HostedCluster %s: %v. %s will not be restored; take another backup.", cluster.Key(), err, it.ID)
	case hosted.ReplacesNodes(cluster, kept):
		r.leaveOutVolume(ctx, it, hypershift.ReplacedNodeReason)
	case it.ID.GroupResource == hypershift.PersistentVolumes: // a restore cannot tell whose it is, and takes it
	case kept:
		kube.Annotate(it, hypershift.KeptAnnotation, hypershift.KeptWithDisk)
	default:
		kube.Annotate(it, hypershift.KeptAnnotation, hypershift.KeptWithoutVM)
	}
	return nil
}

// warnOfDiskSnapshot speaks once for a cluster. Velero's own action has seen the
// PVC before ours, so its snapshot can no longer be prevented.
func (r *Run) warnOfDiskSnapshot(it *Item, cluster hypershift.Cluster) {
	taken := r.isSnapshotted(it)
	_, kept := it.GetAnnotations()[hypershift.KeptAnnotation]
	switch {
	case taken && !kept && r.first("discarded disks "+it.ID.Namespace):
		it.Log.Warnf("HostedCluster %s: Velero snapshots the disks of its KubeVirt nodes, such as PVC %s, "+
			"although they are left out. %s", cluster.Key(), it.ID.Name, spareVolumes)
	case kept && !taken && hypershift.String(it.Unstructured, "status", "phase") == "Bound" &&
		r.first("kept disks "+it.ID.Namespace):
		it.Log.Warnf("HostedCluster %s: keepKubeVirtNodes is set, but Velero took no CSI snapshot of PVC %s. "+
			"Unless a volume snapshotter plugin captures the nodes' disks, "+
			"a restore will refuse them; enable CSI snapshots for their StorageClass, "+
			"and remove any volume policy that skips them.",
			cluster.Key(), it.ID.Name)
	}
}
