package restore

import (
	"context"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// checkNamed fails a restore that names a control plane which its backup lacks.
// Velero would restore nothing of it, and say Completed.
func (r *Run) checkNamed(ctx context.Context, op NamedOp) ([]string, error) {
	sc, err := r.scope(ctx)
	if err != nil {
		return nil, err
	}
	clusters, err := r.restored.Clusters(ctx)
	if err != nil {
		return nil, err
	}
	namespaces, err := r.restored.Objects(ctx, hypershift.Namespaces, "")
	if err != nil {
		return nil, err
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
			failures = append(failures, fmt.Sprintf("the restore names the control-plane namespace %s, which backup %s lacks; "+
				"run `check` on the backup to see which hosted clusters it holds", entry, r.restore.Spec.BackupName))
		case !controlPlane:
			ordinary = append(ordinary, entry)
		}
	}
	if len(ordinary) == len(entries) {
		failures = append(failures, fmt.Sprintf("no hosted cluster in %s was restored: the restore names %v, which reads as a control-plane namespace but is none; "+
			"name the clusters' control-plane namespaces too", op.Namespace, ordinary))
	}
	return failures, nil
}
