package restore

import (
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Velero shows an action one item at a time, Secrets long before HostedClusters.
// To tell whose an item is before the first write, a restore reads its backup
// as check does.

// Archive is a backup's files.
type Archive interface {
	HostedClusters(context.Context) ([]catalog.ListedCluster, error)
	Open(ctx context.Context, contents bool) (*archived.Inventory, error)
	WhyReadOnly(context.Context) error
}

// Download returns a backup as Velero serves it, whatever its storage provider.
func Download(c *kube.Client, backup *velerov1.Backup) Archive { return catalog.InPlugin(c, backup) }

// contents is what the backup holds of hosted clusters. It is empty until the
// backup has been read.
type contents struct {
	*archived.Inventory
	// clusters has every HostedCluster by control plane, and chosen those that
	// the restore is for.
	clusters map[string]ordering.ID
	chosen   map[ordering.ID]bool
	owners   hosted.Owners
	// namespaces are those of the chosen clusters.
	namespaces map[string]bool
}

// downloadTimeout leaves the item that began the download time for its own requests.
const downloadTimeout = 4 * time.Minute

// download sets r.contents. It tries once, as Archive retries what can pass: a
// restore that refused a cluster's first items must refuse its last ones too.
func (r *Run) download(ctx context.Context, backup *velerov1.Backup) error {
	if r.contents.Inventory != nil || r.refusal != nil {
		return r.refusal
	}
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	files := r.Open(r.client, backup)
	inv, err := files.Open(ctx, true)
	if err != nil {
		r.refusal = fmt.Errorf("backup %s cannot be read, so none of its hosted clusters is restored: %w. "+
			"Let Velero's Pod read storage location %s and restore again, or use another backup",
			backup.Name, err, backup.Spec.StorageLocation)
		return r.refusal
	}
	if err := files.WhyReadOnly(ctx); err != nil {
		r.refusal = fmt.Errorf("storage location %s may only be read, so no hosted cluster is restored. %w; %s",
			backup.Spec.StorageLocation, err, catalog.ReadOnlyRemedy)
		return r.refusal
	}
	listed := inv.Listed(backup.Name)
	chosen := hosted.Choose(listed, scope.NewRestore(r.restore, backup))
	r.contents = contents{inv, map[string]ordering.ID{}, chosen, hosted.Owners{}, map[string]bool{}}
	for _, cluster := range listed {
		view := inv.View(cluster.ID, backup.Name)
		r.contents.clusters[view.ControlPlane] = cluster.ID
		r.contents.owners.Add(view)
		for _, namespace := range view.Namespaces() {
			r.contents.namespaces[namespace] = r.contents.namespaces[namespace] || chosen[cluster.ID]
		}
	}
	return nil
}

// downloadIfHosted is download for an item that may be an application's, whose
// restore must be neither slowed, warned nor refused. It goes by Velero's short
// list of the backup's objects, or else by the target's namespaces.
func (r *Run) downloadIfHosted(ctx context.Context, it *Item) error {
	backup, err := r.backup(ctx)
	if err != nil || r.contents.Inventory != nil {
		return nil // without the Backup, planeOf refuses every cluster
	}
	clusters, _ := r.listed.Get(func() ([]catalog.ListedCluster, error) {
		clusters, err := r.Open(r.client, backup).HostedClusters(ctx)
		if r.unlisted = err != nil; r.unlisted {
			r.Log.Infof("Cannot tell whether backup %s has hosted clusters: %v", backup.Name, err)
		}
		return clusters, nil
	})
	filter := scope.OfRestore(r.restore)
	selected := func(c catalog.ListedCluster) bool {
		return it.isHost() || filter.Selects(c.Namespace) ||
			filter.Selects(hypershift.ControlPlaneNamespace(c.Namespace, c.Name))
	}
	if slices.ContainsFunc(clusters, selected) || r.unlisted && r.comesWithControlPlane(ctx, it) {
		return r.download(ctx, backup)
	}
	return nil
}

// comesWithControlPlane reports whether the target shows that an item may be a
// hosted cluster's. Velero creates a backup's Namespaces first, with their labels.
func (r *Run) comesWithControlPlane(ctx context.Context, it *Item) bool {
	s, err := r.scope(ctx)
	namespaces, _ := r.live.Objects(ctx, hypershift.Namespaces, "") // an application must not depend on the list
	for id, namespace := range namespaces {
		if err != nil || !hasControlPlaneLabel(namespace) {
			continue
		}
		fits := func(shared ...string) bool {
			backedUp := s.Backup.Names(id.Name) || slices.ContainsFunc(shared, s.Backup.Names) ||
				it.isHost() && s.Backup.Selects(id.Name)
			return slices.Contains(shared, it.ID.Namespace) || backedUp && s.Own.Selects(id.Name)
		}
		// The name rules most out, with no request. A live cluster settles what it leaves open.
		if fits(scope.Namespaces{}.SharedNamespacesOf(id.Name)...) {
			if clusters, _ := r.liveClusters(ctx); clusters[id.Name].Unstructured == nil ||
				fits(clusters[id.Name].GetNamespace()) {
				return true
			}
		}
	}
	return false
}

// archivedView returns a cluster as the backup has it. That must have been read.
func (r *Run) archivedView(id ordering.ID) *hosted.View {
	return r.contents.View(id, r.restore.Spec.BackupName)
}

// etcdMethod returns how the backup holds a control plane's etcd, or "" if it lacks the HostedCluster.
func (r *Run) etcdMethod(controlPlane string) hypershift.Method {
	if id, archived := r.contents.clusters[controlPlane]; archived {
		return r.archivedView(id).Method()
	}
	return ""
}
