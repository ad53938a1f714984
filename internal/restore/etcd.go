package restore

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// seedCluster sees to it that a HostedCluster's etcd gets the backup's data. An
// etcd that starts empty cannot be told from a sound one, so any doubt refuses
// the cluster.
func (r *Run) seedCluster(ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record) error {
	cluster := hypershift.Cluster{Unstructured: it.Unstructured}
	seeded := record != nil && record.Method.TakesSnapshot()
	kube.Unannotate(it, hypershift.FillAnnotation)
	var plane *unstructured.Unstructured
	if live == nil {
		var err error
		plane, err = r.client.Find(ctx, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.ID.Name))
		if err != nil {
			return err
		}
	}
	held := live != nil && hold.IsHeld(live)
	if refusals := hosted.SeedRefusals(it.ID, record, r.restore.Spec.BackupName, live, held, plane != nil); len(refusals) > 0 {
		return fmt.Errorf("%s; %s", refusals[0], refusals[0].Remedy)
	}
	var err error
	// HyperShift copies these fields to the HostedControlPlane, and may not change them.
	if existing := cmp.Or(live, plane); existing != nil {
		err = copyEtcdStorage(it, existing)
	} else {
		err = r.mapEtcdClass(ctx, it)
	}
	switch {
	case err != nil:
		return err
	case seeded && live == nil:
		return r.useSnapshot(ctx, it, record)
	case seeded:
		return r.seedLiveCluster(ctx, it, live, record)
	case live == nil || held:
		return r.useVolumes(ctx, it, live)
	}
	return nil
}

func (r *Run) seedLiveCluster(
	ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record,
) error {
	cluster := hypershift.Cluster{Unstructured: live}
	if _, unfilled := live.GetAnnotations()[hypershift.FillAnnotation]; unfilled {
		return r.fillAgain(ctx, it, live, record)
	}
	if !hold.IsHeld(live) {
		it.Log.Warnf("HostedCluster %s exists, so its etcd is not taken back to the snapshot; "+
			"for that, run `%s rollback %[1]s --backup %[3]s`, which keeps its nodes.",
			cluster.Key(), report.Program(), r.restore.Spec.BackupName)
	}
	return nil
}

// copyEtcdStorage gives an item the fields that can never change in its live twin.
func copyEtcdStorage(it *Item, from *unstructured.Unstructured) error {
	for _, path := range [][]string{hypershift.SnapshotURLPath, hypershift.EtcdClassPath} {
		if value, ok, _ := unstructured.NestedFieldNoCopy(from.Object, path...); ok {
			if err := unstructured.SetNestedField(it.Object, value, path...); err != nil {
				return err
			}
		}
	}
	return nil
}

// upstreamSnapshotOwner returns the control plane of which upstream's plugin took its
// one snapshot, or "" if nothing tells. It notes that snapshot on every cluster.
func (r *Run) upstreamSnapshotOwner(ctx context.Context) (string, error) {
	if owner, ok := hypershift.ParseName(config.Tidy(r.restore.Annotations[hypershift.SnapshotOwnerAnnotation])); ok {
		return hypershift.ControlPlaneNamespace(owner.Namespace, owner.Name), nil
	}
	s, err := r.scope(ctx)
	return s.Backup.FirstControlPlane(), err
}

// controlPlane copies its HostedCluster's etcd storage. A different one would
// make HyperShift's every update of the HostedControlPlane fail. Its hold keeps
// the control plane's operator from making anew a key that has not come back:
// HyperShift would pass the pause on only a moment later.
func (r *Run) controlPlane(ctx context.Context, it *Item) error {
	clusterID := it.owner()
	if err := r.refuseMapping(it.ID.Namespace, clusterID.Namespace); err != nil {
		return err
	}
	record, err := hypershift.RecordOf(it.Archived, r.restore.Spec.BackupName)
	if err != nil {
		return err
	}
	seeded := r.etcdMethod(it.ID.Namespace).TakesSnapshot() || record != nil && record.Method.TakesSnapshot()
	r.archived[it.ID.Namespace] = true
	hold.ForgetEarlierRestore(it.Unstructured)

	source, err := r.client.Find(ctx, it.ID)
	exists := source != nil
	if err == nil && !exists && clusterID.Name != "" {
		source, err = r.client.Find(ctx, clusterID)
	}
	if err != nil {
		return err
	}
	// A HostedCluster that is held has been given the snapshot, one way or the other.
	if seeded && !exists &&
		(source == nil || !hold.IsHeld(source) && hypershift.Cluster{Unstructured: source}.SnapshotURL() == "") {
		return fmt.Errorf("it would start with an empty etcd: the backup holds etcd as a snapshot, "+
			"and %s was not restored with it; "+
			"see the error for that, or include it in the restore", clusterID)
	}
	if source != nil {
		if err := copyEtcdStorage(it, source); err != nil {
			return err
		}
	}
	if was := r.archivedView(clusterID); was.Exists() {
		hypershift.KeepOldKey(it.Unstructured, hold.Before(was.Cluster.Unstructured))
	}
	return r.holdInPlace(ctx, it, clusterID)
}
