package backup

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

const noSnapshot = "HostedCluster %s: no etcd snapshot was taken, so this backup cannot restore it: %v."

// captureEtcd takes or starts a cluster's snapshot, or begins to watch the copy of its volumes.
func (r *Run) captureEtcd(ctx context.Context, it *Item, cluster hypershift.Cluster, record *hypershift.Record, plan *live.Plan) error {
	settings, err := r.settings(ctx)
	if err != nil || settings.Method == hypershift.NoEtcd {
		return err
	}
	if !cluster.EtcdManaged() {
		it.Log.Warnf("HostedCluster %s has an unmanaged etcd, whose data is not in this backup; back it up where it runs.", cluster.Key())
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
		it.Log.Warnf("HostedCluster %s has a sharded etcd. Only the main etcd is checked, and an etcd snapshot covers no shard; make sure that the shards' volumes are backed up.", cluster.Key())
	}
	pods, err := r.client.All(ctx, hypershift.Pods, cluster.ControlPlane(), client.MatchingLabels{"app": hypershift.EtcdName})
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
	op := SnapshotOp{cluster.ControlPlane(), settings.OperatorNamespace}
	if err := r.startSnapshot(ctx, it.Log, cluster, op); err != nil {
		it.Log.Errorf(noSnapshot, cluster.Key(), err)
		return nil
	}
	it.Operation = op
	return nil
}

func (r *Run) startSnapshot(ctx context.Context, log logrus.FieldLogger, cluster hypershift.Cluster, op SnapshotOp) error {
	settings, err := r.settings(ctx)
	if err != nil {
		return err
	}
	location, err := r.openLocation(ctx)
	if err != nil {
		return err
	}
	if location.Endpoint != "" && r.first("endpoint") {
		log.Warnf("BackupStorageLocation %s has a custom endpoint, for which HCPEtcdBackup has no field; unless HyperShift's upload reaches the same store by other means, use the method %s.",
			location.Name, hypershift.DirectSnapshot)
	}
	if err := snapshotRequest(r.client, r.backup, op).Start(ctx, cluster, location); err != nil {
		return err
	}
	// The snapshot is worth having even so: the location can be fixed later.
	if err := etcd.TrySigning(ctx, location, r.backup.Name, cluster.ControlPlane(), settings.SignedURLLifetime); err != nil {
		log.Errorf("HostedCluster %s: a restore could not hand its etcd snapshot to HyperShift: %v.", cluster.Key(), err)
	}
	return nil
}

func snapshotRequest(c *kube.Client, backup *velerov1.Backup, op SnapshotOp) etcd.Request {
	return etcd.Request{Client: c, Backup: backup, ControlPlane: op.ControlPlane, OperatorNamespace: op.OperatorNamespace}
}

func pollSnapshot(ctx context.Context, request etcd.Request) (operation.Progress, error) {
	state, err := request.Poll(ctx)
	switch {
	case err != nil || !state.Done:
		return operation.Pending(state.Note), err
	case state.Failure != "":
		return operation.Finished(state.Note, "no etcd snapshot of the control plane in "+request.ControlPlane+", so this backup cannot restore it: "+state.Failure+"; fix the cause and take another backup"), nil
	}
	return operation.Finished(state.Note), nil
}

// finalRecord is the record of a cluster whose operation is over. The request
// outranks the settings, which may have changed since. Without a request, only
// the copy that was archived first is sure to have the method that was used.
func (r *Run) finalRecord(ctx context.Context, cluster hypershift.Cluster) (record hypershift.Record, err error) {
	record.Backup = r.backup.Name
	if record.Method, err = r.method(ctx, cluster); err != nil {
		return record, err
	}
	settings, err := r.settings(ctx)
	if err != nil {
		return record, err
	}
	state, err := snapshotRequest(r.client, r.backup, SnapshotOp{ControlPlane: cluster.ControlPlane()}).State(ctx)
	switch started := r.backup.Status.StartTimestamp; {
	case err != nil:
		return record, err
	case state.Requested:
		record.Method, record.SnapshotURL = hypershift.EtcdSnapshot, state.URL
	case started != nil && settings.Changed.After(started.Time):
		return record, errors.New("the plugin's settings changed during the backup")
	case record.Method == hypershift.DirectSnapshot:
		if err := r.findSnapshot(ctx, cluster, &record); err != nil {
			return record, err
		}
	}
	return record, nil
}
