package recovery

import (
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// backupOfCluster is a HostedCluster as one backup saw it.
type backupOfCluster struct {
	backup  *velerov1.Backup
	cluster *unstructured.Unstructured
}

func (s backupOfCluster) time() time.Time {
	return fence.DataTime(s.cluster, catalog.Started(s.backup))
}

// source returns the identity of the management cluster that took the backup,
// or "" if the backup does not say.
func (s backupOfCluster) source() string {
	if record, _ := hypershift.RecordOf(s.cluster, s.backup.Name); record != nil {
		return record.Source
	}
	return ""
}

// mayRun returns why another copy of the cluster may run, or "". here is the
// identity of the management cluster that would get this one.
func (s backupOfCluster) mayRun(here string) string {
	mark, _ := fence.Of(s.cluster)
	// A rollback's fence ends with the rollback.
	stopped := mark != nil && !mark.Stopped.IsZero() && mark.For != fence.Rollback
	switch {
	case stopped && mark.Move.Target != "" && mark.Move.Target != here:
		return fmt.Sprintf("was on its way to %s when it was last backed up (%s)", mark.Move.TargetName, s.backup.Name)
	case s.source() == here:
		return ""
	case stopped:
		return fmt.Sprintf("was fenced when it was last backed up (%s), but no backup shows whether it has been unfenced since", s.backup.Name)
	case s.source() == "":
		return fmt.Sprintf("was not fenced when it was last backed up, and that backup (%s) does not say on which management cluster", s.backup.Name)
	}
	return fmt.Sprintf("was not fenced when it was last backed up (%s), on another management cluster", s.backup.Name)
}

// lastBackupOf returns the cluster's newest backup, which tells where it last
// ran. That need not be the backup to restore: a newer one may be of no use, or
// have been passed over on request.
func (p *planner) lastBackupOf(ctx context.Context, id ordering.ID, chosen backupOfCluster) (backupOfCluster, error) {
	return p.newestBackupOf(ctx, id, chosen, time.Time{}, func(*velerov1.Backup, *hosted.View) bool { return true })
}

// viewIn returns a cluster as a backup has it, or nil if the backup is not for it.
func (p *planner) viewIn(ctx context.Context, backup *velerov1.Backup, id ordering.ID) (*hosted.View, error) {
	source, filter := p.Velero.Source(backup), scope.OfBackup(backup)
	controlPlane := hypershift.ControlPlaneNamespace(id.Namespace, id.Name)
	if !filter.Selects(id.Namespace) && !filter.Names(controlPlane) {
		return nil, nil
	}
	// The list is small, and spares most downloads of a tarball.
	listed, err := p.listed.Get(backup, func() ([]catalog.ListedCluster, error) { return source.HostedClusters(ctx) })
	if err == nil && !slices.ContainsFunc(listed, func(c catalog.ListedCluster) bool {
		return c.Wanted && c.Namespace == id.Namespace && c.Name == id.Name
	}) {
		return nil, nil
	}
	inventory, err := source.Open(ctx, false)
	if err != nil {
		return nil, err
	}
	if view := inventory.View(id, backup.Name); view.Exists() && hosted.Choose(inventory.Listed(backup.Name), scope.NewRestore(&velerov1.Restore{}, backup))[id] {
		return view, nil
	}
	return nil, nil
}

// newestBackupOf looks for a newer backup than known, which may be zero, among the
// backups that started after a time and that are usable.
func (p *planner) newestBackupOf(ctx context.Context, id ordering.ID, known backupOfCluster, after time.Time, usable func(*velerov1.Backup, *hosted.View) bool) (backupOfCluster, error) {
	newest := known
	for i := range p.backups {
		backup := &p.backups[i]
		if started := catalog.Started(backup); !started.After(after) || newest.backup != nil && !started.After(newest.time()) {
			break
		}
		if !phase.CanBeRestored(backup.Status.Phase) || known.backup != nil && backup.Name == known.backup.Name || p.Pool != "" && !p.allows(backup.Name, catalog.Started(backup)) {
			continue
		}
		view, err := p.viewIn(ctx, backup, id)
		if err != nil {
			return newest, err
		}
		if view == nil || !usable(backup, view) {
			continue
		}
		if seen := (backupOfCluster{backup, view.Cluster.Unstructured}); newest.backup == nil || seen.time().After(newest.time()) {
			newest = seen
		}
	}
	return newest, nil
}
