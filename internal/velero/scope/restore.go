package scope

import (
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Restore judges hosted clusters for one Restore of one Backup. It is for the
// clusters that both are for.
type Restore struct {
	Own, Backup Selection
	backup      *velerov1.Backup
}

// NewRestore returns the scope of restore. For a preview, an empty Restore
// stands for one of the whole backup.
func NewRestore(restore *velerov1.Restore, backup *velerov1.Backup) Restore {
	return Restore{Own: OfRestore(restore), Backup: OfBackup(backup), backup: backup}
}

// IsNeighbour reports whether an archived cluster must be left alone. archived
// says that its control plane is known to be in the backup, whatever the
// Backup's filters suggest.
func (r Restore) IsNeighbour(shared, controlPlane string, archived bool) bool {
	if r.Own.Excludes(controlPlane) || r.Own.PassesOver(shared, controlPlane) {
		return true
	}
	return !archived && r.Backup.PassesOver(shared, controlPlane)
}

// IsNeighbourPlane is IsNeighbour where only the control plane is known.
func (r Restore) IsNeighbourPlane(controlPlane string, archived bool) bool {
	candidates := append(r.Own.SharedNamespacesOf(controlPlane), r.Backup.SharedNamespacesOf(controlPlane)...)
	return slices.ContainsFunc(candidates, func(shared string) bool { return r.IsNeighbour(shared, controlPlane, archived) })
}

// IsLiveNeighbour reports whether a live cluster is not one that the restore
// is for, so that what it refers to must not be overwritten. The archive is
// out of sight, so doubt counts as yes.
func (r Restore) IsLiveNeighbour(c hypershift.Cluster) bool {
	return !r.Own.Selects(c.GetNamespace()) && !r.Own.Names(c.ControlPlane()) ||
		!r.Own.SelectsLabels(c.GetLabels()) ||
		r.IsNeighbour(c.GetNamespace(), c.ControlPlane(), true) ||
		!r.BackupIsFor(c)
}

// BackupIsFor reports whether the backup, as far as its filters show, was for
// a cluster that is live now.
func (r Restore) BackupIsFor(c hypershift.Cluster) bool {
	if c.GetLabels()[velerov1.BackupNameLabel] == label.GetValidName(r.backup.Name) {
		return true
	}
	if !r.Backup.SelectsLabels(c.GetLabels()) {
		return false
	}
	if r.Backup.Names(c.ControlPlane()) {
		return true
	}
	started, created := r.backup.Status.StartTimestamp, c.GetCreationTimestamp()
	return r.Backup.Selects(c.GetNamespace()) && !r.Backup.Excludes(c.ControlPlane()) &&
		!r.Backup.PassesOver(c.GetNamespace(), c.ControlPlane()) && !started.Before(&created)
}
