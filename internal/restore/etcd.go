package restore

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// seedCluster sees to it that a HostedCluster's etcd gets the backup's snapshot,
// if there is one. An etcd that starts empty cannot be told from a sound one, so
// any doubt refuses the cluster.
func (r *Run) seedCluster(ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record) error {
	cluster := hypershift.Cluster{Unstructured: it.Unstructured}
	seeded := record != nil && record.Method.TakesSnapshot()
	r.seeded[cluster.ControlPlane()] = seeded
	kube.Unannotate(it, hypershift.FillAnnotation)
	if live != nil {
		return r.seedLiveCluster(ctx, it, live, record)
	}
	plane, err := r.client.Find(ctx, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.ID.Name))
	switch {
	case err != nil:
		return err
	case plane != nil && seeded:
		return fmt.Errorf("HostedControlPlane %s/%s is left from before, and can never be given the etcd snapshot; delete it and etcd's PersistentVolumeClaims, and restore again. "+
			"That destroys etcd's present data, and if it is annotated %s/cleanup-cloud-resources, the guest's volumes and load balancers too",
			cluster.ControlPlane(), it.ID.Name, hypershift.Group)
	case plane != nil: // HyperShift copies these fields there, and may not change them
		return copyEtcdStorage(it, plane)
	}
	if err := r.mapEtcdClass(ctx, it); err != nil {
		return err
	}
	if seeded {
		return r.useSnapshot(ctx, it, record)
	}
	return nil
}

func (r *Run) seedLiveCluster(ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record) error {
	cluster := hypershift.Cluster{Unstructured: live}
	seeded, rollback := r.seeded[cluster.ControlPlane()], fmt.Sprintf("`%s rollback %s --backup %s`", report.Program(), cluster.Key(), r.restore.Spec.BackupName)
	if err := copyEtcdStorage(it, live); err != nil {
		return err
	}
	earlier, unfilled := live.GetAnnotations()[hypershift.FillAnnotation]
	switch {
	case unfilled && seeded:
		return r.fillAgain(ctx, it, live, record)
	case unfilled:
		return fmt.Errorf("an unfinished restore of backup %s is to fill its etcd from a snapshot, and this backup has none; restore one that has", earlier)
	case !seeded:
	case !hold.IsHeld(live):
		it.Log.Warnf("HostedCluster %s exists, so its etcd is not taken back to the snapshot; for that, run %s, which keeps its nodes.", cluster.Key(), rollback)
	case !r.hasThisSnapshot(cluster, record):
		return fmt.Errorf("an unfinished restore created it from other etcd data than this backup's; finish that restore, and then run %s. "+
			"Do not delete the cluster: that destroys its machines", rollback)
	}
	return nil
}

// hasThisSnapshot reports whether the restore that created a cluster used the same one.
func (r *Run) hasThisSnapshot(live hypershift.Cluster, record *hypershift.Record) bool {
	if url := live.SnapshotURL(); url != "" {
		return strings.Contains(url, snapshotTail(record.SnapshotURL))
	}
	return live.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(r.restore.Spec.BackupName)
}

// snapshotTail is what a snapshot's URL keeps under any endpoint or signature.
func snapshotTail(url string) string {
	return path.Join(path.Base(path.Dir(url)), path.Base(url))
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

func (r *Run) openLocation(ctx context.Context) (*objectstore.Location, error) {
	backup, err := r.backup(ctx)
	if err != nil {
		return nil, err
	}
	return r.location.Get(func() (*objectstore.Location, error) { return etcd.OpenLocation(ctx, r.client, backup) })
}

// upstreamSubject returns the control plane of which upstream's plugin took its
// one snapshot, or "" if nothing tells. It notes that snapshot on every cluster.
func (r *Run) upstreamSubject(ctx context.Context) (string, error) {
	if owner, ok := hypershift.ParseName(config.Tidy(r.restore.Annotations[hypershift.SnapshotOwnerAnnotation])); ok {
		return hypershift.ControlPlaneNamespace(owner.Namespace, owner.Name), nil
	}
	s, err := r.scope(ctx)
	return s.Backup.FirstControlPlane(), err
}

// controlPlane copies its HostedCluster's etcd storage. A different one would
// make HyperShift's every update of the HostedControlPlane fail.
func (r *Run) controlPlane(ctx context.Context, it *Item) error {
	var clusterID ordering.ID
	for _, edge := range ordering.Edges(it.ID, it.Unstructured) {
		clusterID = edge.To
	}
	if err := r.refuseMapping(it.ID.Namespace, clusterID.Namespace); err != nil {
		return err
	}
	record, err := hypershift.RecordOf(it.Archived, r.restore.Spec.BackupName)
	if err != nil {
		return err
	}
	seeded := r.seeded[it.ID.Namespace] || record != nil && record.Method.TakesSnapshot()
	r.seeded[it.ID.Namespace], r.archived[it.ID.Namespace] = seeded, true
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
	if seeded && !exists && (source == nil || !hold.IsHeld(source) && hypershift.Cluster{Unstructured: source}.SnapshotURL() == "") {
		return fmt.Errorf("it would start with an empty etcd: the backup holds etcd as a snapshot, and %s was not restored with it; "+
			"see the error for that, or include it in the restore", clusterID)
	}
	if source == nil {
		return nil
	}
	return copyEtcdStorage(it, source)
}

// isSeeded reports whether a control plane's etcd comes from a snapshot. Its
// volumes come by before its HostedCluster, so the store may have to tell.
func (r *Run) isSeeded(ctx context.Context, it *Item, controlPlane string) (bool, error) {
	if seeded, known := r.seeded[controlPlane]; known {
		return seeded, nil
	}
	subject, err := r.upstreamSubject(ctx)
	if err != nil {
		return false, err
	}
	if hosted, err := r.isControlPlane(ctx, controlPlane); err != nil || !hosted && subject != controlPlane {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	location, err := r.openLocation(ctx)
	if err == nil {
		r.seeded[controlPlane], err = etcd.HasSnapshot(ctx, location, r.restore.Spec.BackupName, controlPlane, subject == controlPlane)
	}
	if err != nil {
		// Most stores that we cannot read cannot hold a snapshot either.
		it.Log.Infof("Taking it that the backup holds no etcd snapshot for %s: %v", controlPlane, err)
		r.seeded[controlPlane] = false
	}
	return r.seeded[controlPlane], nil
}
