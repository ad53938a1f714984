package restore

import (
	"context"
	"errors"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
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
	Read(context.Context, archive.Visitor) (archive.Summary, error)
}

// Download returns a backup as Velero serves it, whatever its storage provider.
func Download(c *kube.Client, backup *velerov1.Backup) Archive {
	return (&catalog.Velero{Client: c, Namespace: backup.Namespace, StallTimeout: 30 * time.Second}).Source(backup)
}

// contents is what the backup holds of hosted clusters.
type contents struct {
	*archived.Inventory
	// clusters has every HostedCluster by control plane, and chosen those that
	// the restore is for.
	clusters map[string]ordering.ID
	chosen   map[ordering.ID]bool
	owners   hosted.Owners
}

// readContents returns nil if the backup cannot be read, and then the filters
// must do. Unless sure that the backup has a hosted cluster, it asks Velero's
// short list of the objects first.
func (r *Run) readContents(ctx context.Context, sure bool) (*contents, error) {
	backup, err := r.backup(ctx)
	if err != nil || r.Open == nil {
		return nil, err
	}
	source := r.Open(r.client, backup)
	if !sure && !r.read {
		listed, _ := r.listed.Get(func() (bool, error) {
			clusters, err := source.HostedClusters(ctx)
			if r.read = errors.Is(err, catalog.ErrNoAccess); r.read {
				r.cannotRead(r.Log.Infof, err) // it may be an application's, which gets no warning
			}
			return len(clusters) > 0, nil
		})
		if !listed {
			return nil, nil
		}
	}
	if r.read {
		return r.contents, nil
	}
	r.read = true
	inv, err := archived.Load(func(visit archive.Visitor) (archive.Summary, error) { return source.Read(ctx, visit) }, archived.Options{Contents: true})
	if err != nil {
		r.cannotRead(r.Log.Warnf, err)
		return nil, nil
	}
	listed := inv.Listed(backup.Name)
	r.contents = &contents{Inventory: inv, clusters: map[string]ordering.ID{}, chosen: hosted.Choose(listed, scope.NewRestore(r.restore, backup)), owners: hosted.Owners{}}
	for _, cluster := range listed {
		view := inv.View(cluster.ID, backup.Name)
		r.contents.clusters[view.ControlPlane] = cluster.ID
		r.contents.owners.Add(view)
	}
	return r.contents, nil
}

func (r *Run) cannotRead(log func(string, ...any), err error) {
	r.unreadable = err
	log("Cannot read backup %s, so its filters alone must tell hosted clusters from their neighbours: %v", r.restore.Spec.BackupName, err)
}

// archivedView returns a cluster as the backup has it or, if that cannot be
// read, as far as its items have come by.
func (r *Run) archivedView(id ordering.ID) *hosted.View {
	if r.contents != nil {
		return r.contents.View(id, r.restore.Spec.BackupName)
	}
	view := r.seen.View(id)
	if view.Exists() {
		view.Record, _ = hypershift.RecordOf(view.Cluster, r.restore.Spec.BackupName)
	}
	return view
}

// note remembers what later items, and the release, are compared with.
func (r *Run) note(it *Item, controlPlane string) {
	switch resource := it.ID.GroupResource; resource {
	case hypershift.HostedClusters, hypershift.HostedControlPlanes, hypershift.NodePools:
		r.seen.Objects[it.ID] = it.Archived
		for _, edge := range ordering.Edges(it.ID, it.Archived) {
			r.hashed[edge.To] = r.hashed[edge.To] || edge.FeedsHash
		}
	case hypershift.PersistentVolumeClaims:
		if controlPlane != "" && hypershift.IsEtcdClaim(it.ID.Name) {
			r.seen.Objects[it.ID] = it.Archived
		}
	case hypershift.Secrets, hypershift.ConfigMaps:
		signer := slices.ContainsFunc(hosted.Signers, func(s hosted.Signer) bool { return s.Name == it.ID.Name })
		exact := resource == hypershift.Secrets && (signer || hypershift.String(it.Archived, "data", archived.EncryptionKey) != "") ||
			resource == hypershift.ConfigMaps && (r.hashed[it.ID] || controlPlane != "" && hypershift.FeedsConfigHash(it.Archived))
		if exact {
			outline := &unstructured.Unstructured{}
			outline.SetLabels(it.Archived.GetLabels())
			r.seen.Objects[it.ID], r.seen.Contents[it.ID] = outline, hosted.Content{Digest: hosted.DigestOf(it.Archived)}
		}
	}
}

// digests returns what a cluster's keys and config must come to. Velero has
// passed them all before it comes to the HostedCluster.
func (r *Run) digests(cluster ordering.ID) hold.Digests {
	view, digests := r.seen.View(cluster), hold.Digests{}
	for _, id := range view.Exact() {
		if digest := view.Content(id).Digest; digest != "" {
			digests.Add(id, digest)
		}
	}
	return digests
}
