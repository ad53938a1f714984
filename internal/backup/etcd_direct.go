package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// takeSnapshot does the method directSnapshot, and notes the result in record.
func (r *Run) takeSnapshot(
	ctx context.Context, log logrus.FieldLogger, cluster hypershift.Cluster, settings config.Config,
	record *hypershift.Record,
) error {
	if cluster.EtcdSharded() {
		return fmt.Errorf("%w; use the method %s", errSharded, hypershift.VolumeSnapshot)
	}
	direct, err := r.directSnapshot(ctx, cluster)
	if err != nil {
		return err
	}
	// The snapshot is worth having even so: the location can be fixed later.
	if err := direct.TrySigning(ctx, settings.SignedURLLifetime); err != nil {
		log.Errorf("HostedCluster %s: a restore could not hand its snapshot to etcd: %v.", cluster.Key(), err)
	}
	if hypershift.String(cluster.Unstructured, "spec", "etcd", "managed", "backup", "platform") != "" {
		log.Warnf("HostedCluster %s: the key in spec.etcd.managed.backup is used only by the method %s. "+
			"This snapshot uses the encryption settings of BackupStorageLocation %s; set the key there.",
			cluster.Key(), hypershift.EtcdSnapshot, direct.Location.Name)
	}
	// Velero sets no deadline, and ours for one item is too short for this.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settings.SnapshotTimeout)
	defer cancel()
	start := time.Now()
	snapshot, err := direct.Take(ctx)
	if err != nil && time.Since(start) >= settings.SnapshotTimeout-time.Second { // etcd may see the deadline first
		return fmt.Errorf("it took longer than %s (%w); raise snapshotTimeout", settings.SnapshotTimeout, err)
	}
	if err != nil {
		return err
	}
	record.SnapshotURL, record.Snapshot = direct.URL(), snapshot
	log.Infof("HostedCluster %s: stored %d bytes of etcd %s, at revision %d, in %s",
		cluster.Key(), snapshot.Size, snapshot.EtcdVersion, snapshot.Revision, time.Since(start).Round(time.Millisecond))
	if snapshot.Members == 1 && cluster.EtcdMembers() > 1 {
		log.Errorf("HostedCluster %s: the etcd member that gave the snapshot knows no other member, "+
			"so the snapshot lacks whatever was written to the others; run `verify` on the cluster.", cluster.Key())
	}
	return nil
}

// findSnapshot notes in record what takeSnapshot noted in an earlier process.
func (r *Run) findSnapshot(ctx context.Context, cluster hypershift.Cluster, record *hypershift.Record) error {
	direct, err := r.directSnapshot(ctx, cluster)
	if err != nil {
		return err
	}
	snapshot, err := direct.Stored(ctx)
	if err == nil {
		record.SnapshotURL, record.Snapshot = direct.URL(), snapshot
	}
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil
	}
	return err
}

func (r *Run) directSnapshot(ctx context.Context, cluster hypershift.Cluster) (etcd.Direct, error) {
	location, err := r.location.Get(func() (*objectstore.Location, error) {
		return etcd.OpenLocation(ctx, r.client, r.backup)
	})
	return etcd.Direct{Client: r.client, Location: location, Backup: r.backup, ControlPlane: cluster.ControlPlane()}, err
}
