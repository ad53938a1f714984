package hosted

import (
	"fmt"
	"path"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// SeedRefusals returns why what is on a target keeps a cluster's etcd from
// starting on a backup's data. live is its HostedCluster there, or nil.
func SeedRefusals(
	id ordering.ID, record *hypershift.Record, backup string, live *unstructured.Unstructured, held, hasPlane bool,
) (f report.Findings) {
	snapshot := record != nil && record.Method.TakesSnapshot()
	if live == nil {
		if snapshot && hasPlane {
			f.On(report.ImmutableConflict, ordering.NewID(hypershift.HostedControlPlanes,
				hypershift.ControlPlaneNamespace(id.Namespace, id.Name), id.Name),
				"is left from before, and can never be given the etcd snapshot",
				"delete it and etcd's PersistentVolumeClaims, and restore again. That destroys etcd's present data, "+
					"and if it is annotated "+
					hypershift.Group+"/cleanup-cloud-resources, the guest's volumes and load balancers too")
		}
		return f
	}
	switch earlier, unfilled := live.GetAnnotations()[hypershift.FillAnnotation]; {
	case unfilled && record != nil && record.Method == hypershift.NoEtcd:
		f.On(report.ImmutableConflict, id, "awaits etcd's data: an unfinished restore of backup "+earlier+
			" is to fill its members, and this backup has none", "restore one that has")
	case !unfilled && snapshot && held && !hasSnapshot(hypershift.Cluster{Unstructured: live}, record, backup):
		f.On(report.ImmutableConflict, id, "was created by an unfinished restore, from other etcd data than this backup's",
			fmt.Sprintf("finish that restore, and then run `%s rollback %s/%s --backup %s`. Do not delete the cluster: "+
				"that destroys its machines",
				report.Program(), id.Namespace, id.Name, backup))
	}
	return f
}

// hasSnapshot reports whether the restore that created a cluster used a backup's snapshot.
func hasSnapshot(live hypershift.Cluster, record *hypershift.Record, backup string) bool {
	if url := live.SnapshotURL(); url != "" {
		// This much of a snapshot's URL stays under any endpoint or signature.
		return strings.Contains(url, path.Join(path.Base(path.Dir(record.SnapshotURL)), path.Base(record.SnapshotURL)))
	}
	return live.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(backup)
}
