package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
)

// Operation is work that Velero polls, each time from a new process. So its
// fields hold all that a poll needs.
type Operation interface {
	Poll(context.Context, *Run) (operation.Progress, error)
	Cancel(context.Context, *Run) error
}

// SnapshotOp awaits a control plane's HCPEtcdBackup, whose credential is in
// the operator's namespace.
type SnapshotOp struct{ ControlPlane, OperatorNamespace string }

// Poll implements Operation.
func (op SnapshotOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	state, err := op.request(r).Poll(ctx)
	progress := operation.Progress{Done: err == nil && state.Done, Note: state.Note}
	if state.Failure != "" {
		progress.Failures = []string{fmt.Sprintf("no etcd snapshot of the control plane in %s, "+
			"so this backup cannot restore it: %s; "+
			"fix the cause and take another backup", op.ControlPlane, state.Failure)}
	}
	return progress, err
}

func (op SnapshotOp) request(r *Run) etcd.Request {
	return etcd.Request{
		Client: r.client, Backup: r.backup, ControlPlane: op.ControlPlane, OperatorNamespace: op.OperatorNamespace,
	}
}

// Cancel implements Operation.
func (op SnapshotOp) Cancel(ctx context.Context, r *Run) error {
	return op.request(r).Cancel(ctx)
}

// KeepOp does nothing. It exists so that a HostedCluster can be an item that
// Velero archives again while it finalizes.
type KeepOp struct{ Namespace, Name string }

// Poll implements Operation.
func (KeepOp) Poll(context.Context, *Run) (operation.Progress, error) {
	return operation.Finished("Nothing to wait for"), nil
}

// Cancel implements Operation.
func (KeepOp) Cancel(context.Context, *Run) error { return nil }

// CleanUp removes what a backup that is being deleted created for a cluster.
func (r *Run) CleanUp(ctx context.Context, cluster hypershift.Cluster) error {
	record, err := hypershift.RecordOf(cluster, r.backup.Name)
	if record == nil {
		return err
	}
	settings, err := r.settings(ctx)
	if err != nil {
		return err
	}
	if record.Method == hypershift.EtcdSnapshot {
		err = SnapshotOp{cluster.ControlPlane(), settings.OperatorNamespace}.Cancel(ctx, r)
	}
	// A backup that died with the server has no archive, so its own deletion never comes here.
	return errors.Join(err, etcd.Sweep(ctx, r.client, settings.OperatorNamespace))
}
