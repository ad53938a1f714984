package restore

import (
	"context"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// archivedEtcd is what the backup's tarball says of each cluster's etcd. Velero
// shows a plugin the StatefulSet only after the HostedCluster, whose
// restoreSnapshotURL is by then fixed for good, or not at all if it is filtered out.
type archivedEtcd struct {
	objects map[ordering.ID]*unstructured.Unstructured
}

func (r *Run) readArchivedEtcd(ctx context.Context) (*archivedEtcd, error) {
	location, err := r.openLocation(ctx)
	if err != nil {
		return nil, err
	}
	name := r.restore.Spec.BackupName
	tarball, err := location.Get(ctx, path.Join(location.BackupFolder(name), name+".tar.gz"))
	if err != nil {
		return nil, err
	}
	defer tarball.Close()
	a := &archivedEtcd{objects: map[ordering.ID]*unstructured.Unstructured{}}
	if _, err := archive.Read(tarball, archive.DefaultLimits(), a.visit); err != nil {
		return nil, fmt.Errorf("reading the tarball of backup %s: %w", name, err)
	}
	return a, nil
}

func (a *archivedEtcd) visit(item archive.Item) {
	id := archived.IDOf(item.Key)
	if id.GroupResource != hypershift.HostedClusters && id.GroupResource != hypershift.HostedControlPlanes && !slices.Contains(fill.TemplateIDs(id.Namespace), id) {
		return
	}
	if obj := (&unstructured.Unstructured{}); obj.UnmarshalJSON(item.JSON) == nil {
		obj.SetManagedFields(nil)
		if id.Group == hypershift.Group {
			obj.Object = map[string]any{"metadata": obj.Object["metadata"]}
		}
		a.objects[id] = obj
	}
}

func (a *archivedEtcd) templateOf(cluster hypershift.Cluster) (*fill.Template, error) {
	for _, id := range fill.TemplateIDs(cluster.ControlPlane()) {
		if obj := a.objects[id]; obj != nil {
			return fill.TemplateOf(cluster, obj)
		}
	}
	return nil, nil
}

// sharers returns the other clusters, with a control plane in the backup, on
// which upstream's plugin has noted the same snapshot.
func (a *archivedEtcd) sharers(cluster hypershift.Cluster, url string) []string {
	var others []string
	for id, obj := range a.objects {
		other := hypershift.Cluster{Unstructured: obj}
		if id.GroupResource == hypershift.HostedClusters && other.Key() != cluster.Key() && obj.GetAnnotations()[hypershift.UpstreamSnapshotAnnotation] == url &&
			a.objects[ordering.NewID(hypershift.HostedControlPlanes, other.ControlPlane(), id.Name)] != nil {
			others = append(others, other.Key())
		}
	}
	slices.Sort(others)
	return others
}
