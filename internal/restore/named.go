package restore

import (
	"context"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// NamedOp fails a restore that names a control plane which its backup lacks, for a
// namespace of HostedClusters. Velero would restore nothing of it, and say Completed.
type NamedOp struct{ Namespace string }

// Poll implements Operation.
func (op NamedOp) Poll(ctx context.Context, r *Run) (operation.Progress, error) {
	sc, err := r.scope(ctx)
	if err != nil {
		return operation.Progress{}, err
	}
	clusters, err := r.restored.Clusters(ctx)
	if err != nil {
		return operation.Progress{}, err
	}
	namespaces, err := r.restored.Objects(ctx, hypershift.Namespaces, "")
	if err != nil {
		return operation.Progress{}, err
	}
	var failures, ordinary []string
	entries := sc.Own.ControlPlanesOf(op.Namespace)
	for _, entry := range entries {
		var exists, controlPlane, restored bool
		for id, namespace := range namespaces {
			if !scope.Matches(entry, id.Name) {
				continue
			}
			cluster, hosted := clusters[id.Name]
			exists, controlPlane = true, controlPlane || hosted || hasControlPlaneLabel(namespace) || r.archived[id.Name]
			restored = restored || !hosted || r.archived[id.Name] || sc.BackupIsFor(cluster)
		}
		switch {
		case !exists || !restored:
			failures = append(failures,
				fmt.Sprintf("the restore names the control-plane namespace %s, which backup %s lacks; "+
					"run `check` on the backup to see which hosted clusters it holds", entry, r.restore.Spec.BackupName))
		case !controlPlane:
			ordinary = append(ordinary, entry)
		}
	}
	if len(ordinary) == len(entries) {
		failures = append(failures, fmt.Sprintf("no hosted cluster in %s was restored: "+
			"the restore names %v, which looks like a control-plane namespace but is not one; "+
			"name the clusters' control-plane namespaces too", op.Namespace, ordinary))
	}
	return operation.Finished("Done", failures...), nil
}
