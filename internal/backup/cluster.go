package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// hostedCluster tags the archived copy, and adds the rest of the cluster.
func (r *Run) hostedCluster(ctx context.Context, it *Item) error {
	cluster := hypershift.Cluster{Unstructured: it.Unstructured}
	if Finalizing(r.backup) {
		return r.finalizeCluster(ctx, it, cluster)
	}
	ours, err := r.isFor(ctx, cluster, it.Log)
	if err != nil {
		return err
	}
	if !ours {
		it.Log.Infof("HostedCluster %s is a neighbour: this backup is not for it", cluster.Key())
		return nil
	}
	if hold.IsHeld(it) {
		it.Log.Warnf("HostedCluster %s is being restored, so this backup holds only what has come back so far; take another afterwards.", cluster.Key())
	}
	hold.Tag(it.Unstructured)
	if err := r.reportSettings(ctx, it.Log); err != nil {
		return err
	}
	method, err := r.method(ctx, cluster)
	if err != nil {
		return err
	}
	record := hypershift.Record{Backup: r.backup.Name, Method: method}
	// Written now as well, so that a failure below cannot hide the method.
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())

	filter, err := r.filters(ctx)
	if err != nil {
		return err
	}
	plan, err := r.live.Plan(ctx, cluster, filter, method.TakesSnapshot())
	if err != nil {
		return err
	}
	record.HashInputs = plan.HashInputs
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	it.add(plan.Add...)
	reportPlan(it, cluster, plan)

	err = r.captureEtcd(ctx, it, cluster, &record, plan) // last, as it may outlast ctx
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	// Velero drops an item when one of its additional items fails, but archives
	// an operation's items again at the end. So a bad volume costs no cluster.
	if plan.AddsVolumes && it.Operation == nil {
		it.Operation = KeepOp{it.ID.Namespace, it.ID.Name}
	}
	if it.Operation != nil {
		it.Again = []ordering.ID{it.ID}
		if !filter.Selects(it.ID, it.GetLabels()) { // its control plane asked for it, and would be dropped too
			it.Again = append(it.Again, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.ID.Name))
		}
	}
	return err
}

func reportPlan(it *Item, cluster hypershift.Cluster, plan *live.Plan) {
	for _, warning := range plan.Warnings {
		it.Log.Warnf("HostedCluster %s: %s.", cluster.Key(), warning)
	}
	for _, err := range plan.Errors {
		it.Log.Errorf("HostedCluster %s: %v. The backup lacks those objects; repair that API, or exclude the resource.", cluster.Key(), err)
	}
	it.Log.Infof("HostedCluster %s: adding %d objects that the backup's filters miss", cluster.Key(), len(plan.Add))
}

// finalizeCluster edits the fresh copy with which Velero replaces the first.
func (r *Run) finalizeCluster(ctx context.Context, it *Item, cluster hypershift.Cluster) error {
	hold.Tag(it.Unstructured)
	record, err := r.finalRecord(ctx, cluster)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrKeepFirstCopy, err)
	}
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	return nil
}

// ErrKeepFirstCopy is the one error that Velero is told of. While it finalizes,
// that leaves the archive's copy as it is, rather than without a record.
var ErrKeepFirstCopy = errors.New("keeping the copy of the HostedCluster that was archived first")

// controlPlane makes a backup that names only a control-plane namespace one of
// the whole cluster.
func (r *Run) controlPlane(ctx context.Context, it *Item) error {
	cluster, ours, err := r.clusterIn(ctx, it.ID.Namespace, it.Log)
	if err != nil || cluster.Unstructured == nil {
		return err
	}
	filter, err := r.filters(ctx)
	if err != nil {
		return err
	}
	id := ordering.IDOf(cluster.Unstructured)
	if how := filter.Exclusion(id, cluster.GetLabels()); how != "" && filter.Names(it.ID.Namespace) {
		it.Log.Warnf("The control plane in %s needs HostedCluster %s, but %s; remove the exclusion.", it.ID.Namespace, cluster.Key(), how)
	}
	if !ours {
		return nil
	}
	hold.ForgetEarlierRestore(it.Unstructured)
	if !filter.Selects(id, cluster.GetLabels()) && !Finalizing(r.backup) {
		it.add(id)
	}
	method, err := r.method(ctx, cluster)
	if err != nil {
		return err
	}
	kube.Annotate(it, hypershift.RecordAnnotation, hypershift.Record{Backup: r.backup.Name, Method: method}.Encode())
	return nil
}
