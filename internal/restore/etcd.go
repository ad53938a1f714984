package restore

import (
	"context"
	"errors"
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
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// seedCluster gives a HostedCluster the URL of its etcd snapshot, if the backup
// took one. The field can never be changed, so any doubt refuses the cluster.
func (r *Run) seedCluster(ctx context.Context, it *Item, live *unstructured.Unstructured, record *hypershift.Record) error {
	cluster := hypershift.Cluster{Unstructured: it.Unstructured}
	seeded := record != nil && record.Method == hypershift.EtcdSnapshot
	r.seeded[cluster.ControlPlane()] = seeded
	if live != nil {
		url := hypershift.Cluster{Unstructured: live}.SnapshotURL()
		if seeded && hold.IsHeld(live) && !strings.Contains(url, snapshotTail(record.SnapshotURL)) {
			return errors.New("an unfinished restore created it from other etcd data than this backup's, and that cannot be changed; " +
				"finish that restore, or run `verify --fix`, delete the cluster and restore again")
		}
		if seeded && !hold.IsHeld(live) {
			it.Log.Warnf("HostedCluster %s exists, so its etcd is not taken back to the snapshot; for that, delete the cluster first.", cluster.Key())
		}
		return setSnapshotURL(it, url)
	}
	plane, err := r.client.Find(ctx, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.ID.Name))
	switch {
	case err != nil:
		return err
	case plane != nil && seeded:
		return fmt.Errorf("HostedControlPlane %s/%s is left from before, and can never be given the etcd snapshot; delete it and etcd's claims, and restore again",
			cluster.ControlPlane(), it.ID.Name)
	case plane != nil: // HyperShift copies the field there, and may not change it
		return setSnapshotURL(it, hypershift.Cluster{Unstructured: plane}.SnapshotURL())
	case !seeded:
		if volumes := r.restore.Spec.RestorePVs; record != nil && record.Method == hypershift.VolumeSnapshot && volumes != nil && !*volumes {
			it.Log.Warnf("HostedCluster %s: the backup holds etcd as volumes, and restorePVs is false; unless they are a file-system backup, etcd starts empty.", cluster.Key())
		}
		return nil
	}
	signed, err := r.signSnapshot(ctx, cluster, record)
	if err != nil {
		return fmt.Errorf("it would start with an empty etcd: %w", err)
	}
	if cluster.EtcdMembers() > 1 {
		it.Log.Warnf("HostedCluster %s %s", cluster.Key(), hypershift.SplitBrainWarning)
	}
	it.Log.Infof("HostedCluster %s: etcd must fetch its snapshot by %s, when the signed URL expires", cluster.Key(), signed.Expires.UTC().Format(time.RFC3339))
	return setSnapshotURL(it, signed.URL)
}

// snapshotTail is what a snapshot's URL keeps under any endpoint or signature.
func snapshotTail(url string) string {
	return path.Join(path.Base(path.Dir(url)), path.Base(url))
}

func setSnapshotURL(it *Item, url string) error {
	if url == "" {
		return nil
	}
	return unstructured.SetNestedStringSlice(it.Object, []string{url}, hypershift.SnapshotURLPath...)
}

func (r *Run) signSnapshot(ctx context.Context, cluster hypershift.Cluster, record *hypershift.Record) (objectstore.Signed, error) {
	if record.SnapshotURL == "" {
		return objectstore.Signed{}, errors.New("the backup was to take an etcd snapshot, and that failed; use another backup")
	}
	if record.Upstream {
		if err := r.refuseOthersSnapshot(ctx, cluster); err != nil {
			return objectstore.Signed{}, err
		}
	}
	if err := r.refuseLeftoverClaims(ctx, cluster.ControlPlane()); err != nil {
		return objectstore.Signed{}, err
	}
	settings, err := r.settings(ctx)
	if err != nil {
		return objectstore.Signed{}, err
	}
	location, err := r.openLocation(ctx)
	if err != nil {
		return objectstore.Signed{}, err
	}
	signed, err := etcd.Sign(ctx, location, record, cluster.ControlPlane(), settings.SignedURLLifetime)
	if err != nil {
		return signed, fmt.Errorf("%w; mend that and restore again, or use another backup", err)
	}
	return signed, nil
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

func (r *Run) refuseOthersSnapshot(ctx context.Context, cluster hypershift.Cluster) error {
	subject, err := r.upstreamSubject(ctx)
	if err != nil || subject == "" || subject == cluster.ControlPlane() {
		return err
	}
	return fmt.Errorf("upstream's plugin took one etcd snapshot for this whole backup, of the first control plane that it names, %s; "+
		"use a backup of this cluster alone, or if the snapshot is this cluster's, annotate the Restore %s=%s",
		subject, hypershift.SnapshotOwnerAnnotation, cluster.Key())
}

// refuseLeftoverClaims lets pass only claims that this restore has created:
// they are empty, or hold this same backup's data.
func (r *Run) refuseLeftoverClaims(ctx context.Context, controlPlane string) error {
	claims, err := r.client.AllMetadata(ctx, hypershift.PersistentVolumeClaims, controlPlane)
	for _, claim := range claims {
		created := claim.GetCreationTimestamp()
		ours := claim.GetLabels()[velerov1.RestoreNameLabel] == label.GetValidName(r.restore.Name) && !created.Before(&r.restore.CreationTimestamp)
		if hypershift.IsEtcdClaim(claim.GetName()) && !ours {
			return fmt.Errorf("PersistentVolumeClaim %s/%s is left from before, and etcd ignores a snapshot when it finds data; delete etcd's claims and restore again",
				controlPlane, claim.GetName())
		}
	}
	return err
}

// controlPlane copies its HostedCluster's snapshot URL. A different one would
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
	seeded := r.seeded[it.ID.Namespace] || record != nil && record.Method == hypershift.EtcdSnapshot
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
	url := ""
	if source != nil {
		url = hypershift.Cluster{Unstructured: source}.SnapshotURL()
	}
	if seeded && !exists && url == "" {
		return fmt.Errorf("it would start with an empty etcd: the backup holds etcd as a snapshot, and %s was not restored with it; "+
			"see the error for that, or include it in the restore", clusterID)
	}
	return setSnapshotURL(it, url)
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
