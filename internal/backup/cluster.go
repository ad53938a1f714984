package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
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
		it.Log.Warnf("HostedCluster %s is being restored, so this backup holds only what has come back so far; "+
			"take another afterwards.", cluster.Key())
	}
	// The plan must see the hold, with the status that it keeps.
	cluster = hypershift.Cluster{Unstructured: it.DeepCopy()}
	tag(it)
	if err := r.reportSettings(ctx, it.Log); err != nil {
		return err
	}
	chosen, err := r.choose(ctx, cluster)
	if err != nil {
		return err
	}
	chosen.report(it.Log, cluster)
	record := hypershift.Record{Backup: r.backup.Name, Method: chosen.method}
	// Written now as well, so that a failure below cannot hide the method.
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())

	filter, err := r.filters(ctx)
	if err != nil {
		return err
	}
	if err := r.describe(ctx, cluster, &record); err != nil {
		return err
	}
	plan, err := r.live.Plan(ctx, cluster, filter, &record)
	if err == nil && len(plan.Archive.MissingObjects().Errors()) > 0 {
		// What clusters share was listed for the first of them, perhaps hours ago.
		plan, err = live.NewLive(r.client).Plan(ctx, cluster, filter, &record)
	}
	if err != nil {
		return err
	}
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	it.add(plan.Add...)
	reportPlan(it, cluster, plan)
	r.reportKubeVirtNodes(ctx, it, cluster, record.KeptKubeVirtNodes)

	err = r.captureEtcd(ctx, it, cluster, &record, plan) // last, as it may outlast ctx
	kube.Annotate(it, hypershift.RecordAnnotation, record.Encode())
	// Velero drops an item when one of its additional items fails, but archives an
	// operation's items again at the end. So no such item costs the cluster. A
	// snapshot that failed would then pass for a choice of volumes.
	_, again := it.Operation.(SnapshotOp)
	if plan.MayFail && (record.Method != hypershift.DirectSnapshot || record.Snapshot != nil) {
		again, it.Operation = true, cmp.Or[Operation](it.Operation, KeepOp{it.ID.Namespace, it.ID.Name})
	}
	if again {
		it.Again = []ordering.ID{it.ID}
		if !filter.Selects(it.ID, it.GetLabels()) { // its control plane asked for it, and would be dropped too
			it.Again = append(it.Again, ordering.NewID(hypershift.HostedControlPlanes, cluster.ControlPlane(), it.ID.Name))
		}
	}
	return err
}

func tag(it *Item) {
	hold.Tag(it.Unstructured)
	kube.Unannotate(it, hypershift.FillAnnotation)
}

// describe adds to a record where and how the backup was taken.
func (r *Run) describe(ctx context.Context, cluster hypershift.Cluster, record *hypershift.Record) (err error) {
	if record.KeptKubeVirtNodes, err = r.keepsKubeVirtNodes(ctx, cluster); err != nil {
		return err
	}
	namespaces, err := r.live.Objects(ctx, hypershift.Namespaces, "")
	if system := namespaces[hosted.NamespaceID(metav1.NamespaceSystem)]; system != nil {
		record.Source = string(system.GetUID())
	}
	return err
}

// logFindings makes the backup PartiallyFailed by what would keep its restore held.
func logFindings(log logrus.FieldLogger, cluster hypershift.Cluster, findings report.Findings) {
	for _, finding := range findings.Sorted() {
		switch finding.Severity {
		case report.Error:
			log.Error(notRestorable(cluster, finding))
		case report.Warning:
			log.Warnf("HostedCluster %s: %s. Remedy: %s.", cluster.Key(), finding, finding.Remedy)
		}
	}
}

func notRestorable(cluster hypershift.Cluster, finding report.Finding) string {
	return fmt.Sprintf("HostedCluster %s cannot be restored from this backup: %s. Remedy: %s.",
		cluster.Key(), finding, finding.Remedy)
}

func reportPlan(it *Item, cluster hypershift.Cluster, plan *live.Plan) {
	for _, exclusion := range plan.Exclusions {
		it.Log.Warnf("HostedCluster %s: %s.", cluster.Key(), exclusion)
	}
	logFindings(it.Log, cluster, plan.Archive.MissingObjects().Errors())
	for _, err := range plan.Errors {
		it.Log.Errorf("HostedCluster %s: %v. The backup lacks those objects; repair that API, or exclude the resource.",
			cluster.Key(), err)
	}
	it.Log.Infof("HostedCluster %s: adding %d objects that the backup's filters miss", cluster.Key(), len(plan.Add))
}

// finalizeCluster edits the fresh copy with which Velero replaces the first.
func (r *Run) finalizeCluster(ctx context.Context, it *Item, cluster hypershift.Cluster) error {
	cluster.Unstructured = it.DeepCopy()
	tag(it)
	record, err := r.finalRecord(ctx, cluster)
	if err == nil {
		err = r.describe(ctx, cluster, &record)
	}
	var filter *live.Filter
	if err == nil {
		filter, err = r.filters(ctx)
	}
	if err == nil {
		err = r.live.Note(ctx, cluster, filter, &record)
	}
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
		it.Log.Warnf("The control plane in %s needs HostedCluster %s, but %s; remove the exclusion.",
			it.ID.Namespace, cluster.Key(), how)
	}
	if !ours {
		return nil
	}
	hold.ForgetEarlierRestore(it.Unstructured)
	if !filter.Selects(id, cluster.GetLabels()) && !Finalizing(r.backup) {
		it.add(id)
	}
	chosen, err := r.choose(ctx, cluster)
	if err != nil {
		return err
	}
	kube.Annotate(it, hypershift.RecordAnnotation, hypershift.Record{Backup: r.backup.Name, Method: chosen.method}.Encode())
	return nil
}
