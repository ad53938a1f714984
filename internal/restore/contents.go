package restore

import (
	"context"
	"maps"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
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
func Download(c *kube.Client, backup *velerov1.Backup) Archive { return catalog.InPlugin(c, backup) }

// contents is what the backup holds of hosted clusters.
type contents struct {
	*archived.Inventory
	// clusters has every HostedCluster by control plane, and chosen those that
	// the restore is for.
	clusters map[string]ordering.ID
	chosen   map[ordering.ID]bool
	owners   hosted.Owners
}

// downloadTimeout leaves the item that began the download time for its own requests.
const downloadTimeout = 4 * time.Minute

// download sets r.contents, once. If the backup cannot be read that stays nil,
// and the filters must do.
func (r *Run) download(ctx context.Context, backup *velerov1.Backup) {
	if r.Open == nil || r.contents != nil || r.unreadable != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	source := r.Open(r.client, backup)
	inv, err := archived.Load(func(visit archive.Visitor) (archive.Summary, error) { return source.Read(ctx, visit) }, archived.Options{Contents: true})
	if r.unreadable = err; err != nil {
		r.Log.Warnf("Cannot read backup %s, so its filters alone must tell hosted clusters from their neighbours: %v", backup.Name, err)
		return
	}
	listed := inv.Listed(backup.Name)
	r.contents = &contents{Inventory: inv, clusters: map[string]ordering.ID{}, chosen: hosted.Choose(listed, scope.NewRestore(r.restore, backup)), owners: hosted.Owners{}}
	for _, cluster := range listed {
		view := inv.View(cluster.ID, backup.Name)
		r.contents.clusters[view.ControlPlane] = cluster.ID
		r.contents.owners.Add(view)
	}
}

// downloadIfHosted is download for an item that may be an application's, whose
// restore must be neither slowed nor warned. It goes by Velero's short list of
// the backup's objects.
func (r *Run) downloadIfHosted(ctx context.Context, it *Item) {
	backup, err := r.backup(ctx)
	if err != nil || r.Open == nil || r.contents != nil || r.unreadable != nil {
		return
	}
	clusters, _ := r.listed.Get(func() ([]catalog.ListedCluster, error) {
		clusters, err := r.Open(r.client, backup).HostedClusters(ctx)
		if err != nil {
			r.Log.Infof("Cannot tell whether backup %s has hosted clusters: %v", backup.Name, err)
		}
		return clusters, nil
	})
	filter := scope.OfRestore(r.restore)
	isHost := it.ID.Group == hypershift.Agents.Group || it.ID.GroupResource == hypershift.BareMetalHosts
	if slices.ContainsFunc(clusters, func(c catalog.ListedCluster) bool {
		return isHost || filter.Selects(c.Namespace) || filter.Selects(hypershift.ControlPlaneNamespace(c.Namespace, c.Name))
	}) {
		r.download(ctx, backup)
	}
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

// note keeps for archivedView what must do where the backup cannot be read.
func (r *Run) note(it *Item, controlPlane string) {
	if r.contents != nil {
		return
	}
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
	case hypershift.Services:
		if controlPlane != "" && hypershift.IsDialled(it.Archived) {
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

// expectations returns what the release holds a cluster against. live is its
// HostedCluster, if it has one. A restore that cannot read the backup knows only
// the items that it has passed, so it keeps what an earlier try has noted.
func (r *Run) expectations(cluster ordering.ID, live *unstructured.Unstructured) hold.Digests {
	digests := hold.Digests{}
	if r.contents == nil && live != nil && live.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(r.restore.Spec.BackupName) {
		if earlier, _ := hold.Of(live); earlier != nil {
			maps.Copy(digests, earlier.Digests)
		}
	}
	for id, digest := range r.archivedView(cluster).Expectations() {
		digests.Add(id, digest)
	}
	return digests
}
