package backup

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

const noSnapshot = "HostedCluster %s: no etcd snapshot was taken, so this backup cannot restore it: %v."

// captureEtcd takes or starts a cluster's snapshot, or begins to watch the copy of its volumes.
func (r *Run) captureEtcd(
	ctx context.Context, it *Item, cluster hypershift.Cluster, record *hypershift.Record, plan *live.Plan,
) error {
	settings, err := r.settings(ctx)
	if err != nil || settings.Method == hypershift.NoEtcd {
		return err
	}
	if !cluster.EtcdManaged() {
		it.Log.Warnf("HostedCluster %s has an unmanaged etcd, whose data is not in this backup; back it up where it runs.",
			cluster.Key())
		return nil
	}
	// With MayFail, finalizing would write the record again without knowing this.
	if record.Method.TakesSnapshot() && !plan.Archive.Started() && len(plan.EtcdClaims) == 0 && !plan.MayFail {
		it.Log.Infof("HostedCluster %s has never started, so it has no etcd to take a snapshot of", cluster.Key())
		record.Method = hypershift.NoEtcd
		return nil
	}
	if record.Method == hypershift.DirectSnapshot {
		if err := r.takeSnapshot(ctx, it.Log, cluster, settings, record); err != nil {
			it.Log.Errorf(noSnapshot, cluster.Key(), err)
		}
		return nil
	}
	if cluster.EtcdSharded() {
		it.Log.Warnf("HostedCluster %s has a sharded etcd. Only the main etcd is checked, "+
			"and an etcd snapshot does not include the shards; make sure that the shards' volumes are backed up.",
			cluster.Key())
	}
	pods, err := r.client.All(ctx, hypershift.Pods, cluster.ControlPlane(),
		client.MatchingLabels{"app": hypershift.EtcdName})
	if err != nil {
		return err
	}
	if record.Method == hypershift.VolumeSnapshot {
		logFindings(it.Log, cluster, hosted.QuorumFindings(cluster, hypershift.ReadyEtcdPods(pods), len(plan.EtcdClaims)))
		findings := plan.Archive.MissingVolumes()
		for i := range findings {
			findings[i] = withMethodHint(findings[i])
		}
		if logFindings(it.Log, cluster, findings); plan.Archive.Started() && len(findings.Errors()) == 0 {
			it.Operation = VolumesOp{it.ID.Namespace, it.ID.Name}
		}
		return nil
	}
	if err := r.startSnapshot(ctx, it.Log, cluster, settings); err != nil {
		it.Log.Errorf(noSnapshot, cluster.Key(), err)
		return nil
	}
	it.Operation = SnapshotOp{cluster.ControlPlane(), settings.OperatorNamespace}
	return nil
}

func (r *Run) startSnapshot(
	ctx context.Context, log logrus.FieldLogger, cluster hypershift.Cluster, settings config.Config,
) error {
	direct, err := r.directSnapshot(ctx, cluster)
	if err != nil {
		return err
	}
	location, op := direct.Location, SnapshotOp{cluster.ControlPlane(), settings.OperatorNamespace}
	if location.Endpoint != "" && r.first("endpoint") {
		log.Warnf("BackupStorageLocation %s has a custom endpoint, which HCPEtcdBackup cannot be given; "+
			"unless HyperShift's upload reaches the same store by other means, use the method %s.",
			location.Name, hypershift.DirectSnapshot)
	}
	if err := op.request(r).Start(ctx, cluster, location); err != nil {
		return err
	}
	// The snapshot is worth having even so: the location can be fixed later.
	if err := direct.TrySigning(ctx, settings.SignedURLLifetime); err != nil {
		log.Errorf("HostedCluster %s: a restore could not hand its etcd snapshot to HyperShift: %v.", cluster.Key(), err)
	}
	return nil
}

// finalRecord is the record of a cluster whose operation is over. The request
// outranks the settings, which may have changed since. Without a request, only
// the copy that was archived first is sure to have the method that was used.
func (r *Run) finalRecord(ctx context.Context, cluster hypershift.Cluster) (record hypershift.Record, err error) {
	record.Backup = r.backup.Name
	chosen, err := r.choose(ctx, cluster)
	if err != nil {
		return record, err
	}
	record.Method = chosen.method
	settings, err := r.settings(ctx)
	if err != nil {
		return record, err
	}
	state, err := SnapshotOp{ControlPlane: cluster.ControlPlane()}.request(r).State(ctx)
	switch started := r.backup.Status.StartTimestamp; {
	case err != nil:
	case state.Requested:
		record.Method, record.SnapshotURL = hypershift.EtcdSnapshot, state.URL
	case started != nil && settings.Changed.After(started.Time):
		err = errors.New("the plugin's settings changed during the backup")
	case record.Method == hypershift.DirectSnapshot:
		err = r.findSnapshot(ctx, cluster, &record)
	}
	return record, err
}
