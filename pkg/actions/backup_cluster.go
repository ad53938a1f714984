package actions

import (
	"context"
	"errors"
	"fmt"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// hostedCluster tags the archived copy, and adds the rest of the cluster.
func (r *backupRun) hostedCluster(ctx context.Context, it *backupItem) error {
	cluster := hypershift.Cluster{Unstructured: it.Unstructured}
	if finalizing(r.backup) {
		return r.finalizeCluster(ctx, it, cluster)
	}
	ours, err := r.isFor(ctx, cluster, it.log)
	if err != nil {
		return err
	}
	if !ours {
		it.log.Infof("HostedCluster %s is a neighbour: this backup is not for it", cluster.Key())
		return nil
	}
	if hold.IsHeld(it) {
		it.log.Warnf("HostedCluster %s is being restored, so this backup holds only what has come back so far; take another afterwards.", cluster.Key())
	}
	tag(it.Unstructured)
	if err := r.reportSettings(ctx, it.log); err != nil {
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
	plan, err := r.live.Plan(ctx, cluster, filter, method == hypershift.EtcdSnapshot)
	if err != nil {
		return err
	}
	record.HashInputs = plan.HashInputs
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	it.add(plan.Add...)
	reportPlan(it, cluster, plan)

	err = r.captureEtcd(ctx, it, cluster, method, plan)
	// Velero drops an item when one of its additional items fails, but archives
	// an operation's items again at the end. So a bad volume costs no cluster.
	if plan.AddsVolumes && len(it.steps) == 0 {
		it.steps = []step{{stepKeep, it.id.Namespace, it.id.Name}}
	}
	if len(it.steps) > 0 {
		it.again = []ordering.ID{it.id}
		if !filter.Selects(it.id, it.GetLabels()) { // its control plane asked for it, and would be dropped too
			it.again = append(it.again, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.id.Name))
		}
	}
	return err
}

func reportPlan(it *backupItem, cluster hypershift.Cluster, plan *live.Plan) {
	for _, warning := range plan.Warnings {
		it.log.Warnf("HostedCluster %s: %s.", cluster.Key(), warning)
	}
	for _, err := range plan.Errors {
		it.log.Errorf("HostedCluster %s: %v. The backup lacks those objects; repair that API, or exclude the resource.", cluster.Key(), err)
	}
	it.log.Infof("HostedCluster %s: adding %d objects that the backup's filters miss", cluster.Key(), len(plan.Add))
}

// finalizeCluster edits the fresh copy with which Velero replaces the first.
func (r *backupRun) finalizeCluster(ctx context.Context, it *backupItem, cluster hypershift.Cluster) error {
	tag(it.Unstructured)
	record, err := r.finalRecord(ctx, cluster)
	if err != nil {
		return fmt.Errorf("%w: %w", errKeepFirstCopy, err)
	}
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	return nil
}

// errKeepFirstCopy is the one error that Velero is told of. While it finalizes,
// that leaves the archive's copy as it is, rather than without a record.
var errKeepFirstCopy = errors.New("keeping the copy of the HostedCluster that was archived first")

// controlPlane makes a backup that names only a control-plane namespace one of
// the whole cluster.
func (r *backupRun) controlPlane(ctx context.Context, it *backupItem) error {
	cluster, ours, err := r.clusterIn(ctx, it.id.Namespace, it.log)
	if err != nil || cluster.Unstructured == nil {
		return err
	}
	filter, err := r.filters(ctx)
	if err != nil {
		return err
	}
	id := ordering.IDOf(cluster.Unstructured)
	if how := filter.Exclusion(id, cluster.GetLabels()); how != "" && filter.Names(it.id.Namespace) {
		it.log.Warnf("The control plane in %s needs HostedCluster %s, but %s; remove the exclusion.", it.id.Namespace, cluster.Key(), how)
	}
	if !ours {
		return nil
	}
	forgetEarlierRestore(it.Unstructured)
	if !filter.Selects(id, cluster.GetLabels()) && !finalizing(r.backup) {
		it.add(id)
	}
	method, err := r.method(ctx, cluster)
	if err != nil {
		return err
	}
	kube.Annotate(it, hypershift.RecordAnnotation, hypershift.Record{Backup: r.backup.Name, Method: method}.Encode())
	return nil
}

// tag marks a HostedCluster as restored, at backup and at restore alike, so
// that either alone is enough.
func tag(cluster *unstructured.Unstructured) {
	hold.Undo(cluster)
	forgetEarlierRestore(cluster)
	kube.Annotate(cluster, hypershift.RestoredAnnotation, "true")
}

// forgetEarlierRestore drops what only an earlier backup or restore needed. A
// signed URL stays in the live spec for ever, long after it has expired.
func forgetEarlierRestore(obj *unstructured.Unstructured) {
	unstructured.RemoveNestedField(obj.Object, hypershift.SnapshotURLPath...)
	kube.Unannotate(obj, hypershift.RecordAnnotation, hypershift.UpstreamSnapshotAnnotation, velerov1.MustIncludeAdditionalItemAnnotation)
}
