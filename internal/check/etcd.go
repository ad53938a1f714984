package check

import (
	"context"
	"errors"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

const (
	byName        = "check the backup by name, on a cluster whose Velero has it"
	anotherBackup = "use another backup: this one would start the cluster with an empty etcd, or not at all"
)

func (m *member) bySnapshot() bool {
	return m.record != nil && m.record.Method == hypershift.EtcdSnapshot
}

func (s *subject) checkEtcd(ctx context.Context) {
	var detail string
	switch {
	case !s.Cluster.EtcdManaged():
		detail = "unmanaged"
		s.add(report.EtcdNotChecked, s.id, "has an unmanaged etcd, which is in no Velero backup", "check that etcd's own backups")
	case s.bySnapshot():
		detail = s.checkEtcdSnapshot(ctx)
	default:
		detail = s.checkEtcdVolumes(ctx)
	}
	if s.Cluster.EtcdSharded() {
		s.add(report.EtcdNotChecked, s.id, "has etcd shards, and only the main etcd was checked", "see that the backup has the shards' volumes, with `velero backup describe --details`")
	}
	s.result.Looked(report.AreaEtcd, detail)
}

func (s *subject) checkEtcdSnapshot(ctx context.Context) (detail string) {
	url := s.record.SnapshotURL
	if url == "" {
		s.add(report.EtcdDataMissing, s.id, "was to have an etcd snapshot, but none was recorded: taking it failed", anotherBackup)
		return "no snapshot"
	}
	if s.snapshotIsShared() {
		return "a shared snapshot"
	}
	if folder := path.Join("/backups", s.record.Backup, hypershift.SnapshotFolder, s.controlPlane); !s.record.Upstream && !strings.HasSuffix(path.Dir(url), folder) {
		s.add(report.EtcdSnapshotUnusable, s.id, "its etcd snapshot "+url+" is not in its own folder, "+folder+", so a restore will refuse it", anotherBackup)
		return "snapshot out of place"
	}
	size, err := s.backup.source.SnapshotSize(ctx, url)
	switch {
	case errors.Is(err, catalog.ErrGone):
		s.add(report.EtcdSnapshotDeleted, s.id, "its etcd snapshot "+url+" is no longer in the store", anotherBackup)
		return "snapshot deleted"
	case errors.Is(err, catalog.ErrOutside):
		s.add(report.EtcdSnapshotUnusable, s.id, "has an etcd snapshot, but "+err.Error(), "restore from the storage location that the backup was written to")
		return "snapshot out of reach"
	case err == nil && size == 0:
		s.add(report.EtcdSnapshotUnusable, s.id, "its etcd snapshot "+url+" is empty", anotherBackup)
		return "snapshot empty"
	case errors.Is(err, catalog.ErrTarballOnly):
		detail = "snapshot recorded"
		s.add(report.EtcdNotChecked, s.id, "a file does not say whether its etcd snapshot "+url+" still exists", byName)
	case err != nil:
		detail = "snapshot recorded"
		s.add(report.EtcdNotChecked, s.id, "its etcd snapshot could not be looked up: "+err.Error(), "run this where the storage location's credential can be read and its store reached")
	default:
		detail = "snapshot of " + resource.NewQuantity(max(size>>10, 1)<<10, resource.BinarySI).String() + "B in the store"
	}
	s.snapshotURL = url
	if s.Cluster.EtcdMembers() > 1 {
		s.add(report.EtcdSplitBrainRisk, s.id, "has three etcd members; HyperShift without the fix for OCPBUGS-99534 restores a snapshot into three separate clusters",
			"after the restore, see that `etcdctl member list` in pod etcd-0 shows three members")
	}
	return detail
}

// snapshotIsShared finds what upstream's plugin does to a backup of several
// clusters: it takes one snapshot, of the first that the Backup names, and
// records it on all.
func (s *subject) snapshotIsShared() bool {
	owner := ""
	if backup := s.backup.source.Backup; backup != nil && s.record.Upstream {
		owner = scope.OfBackup(backup).FirstControlPlane()
	}
	if owner == s.controlPlane {
		return false
	}
	var others []string
	for _, other := range s.backup.members {
		if other != s.member && !other.neighbour && other.bySnapshot() && other.record.SnapshotURL == s.record.SnapshotURL {
			others = append(others, other.id.Namespace+"/"+other.id.Name)
		}
	}
	if len(others) == 0 {
		return false
	}
	s.add(report.EtcdSnapshotShared, s.id, "has the same etcd snapshot as "+report.Some(others)+", and it can be of only one of them",
		"use a backup of this cluster alone, or one taken with this plugin")
	return true
}
