package recovery

import (
	"context"
	"fmt"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// sighting is a HostedCluster as one backup saw it.
type sighting struct {
	backup  *velerov1.Backup
	cluster *unstructured.Unstructured
}

func (s sighting) time() time.Time { return fence.DataTime(s.cluster, catalog.Started(s.backup)) }

// source returns the identity of the management cluster that took the backup,
// or "" if the backup does not say.
func (s sighting) source() string {
	if record, _ := hypershift.RecordOf(s.cluster, s.backup.Name); record != nil {
		return record.Source
	}
	return ""
}

// mayRun returns why another copy of the cluster may run, or "". here is the
// identity of the management cluster that would get this one.
func (s sighting) mayRun(here string) string {
	mark, _ := fence.Of(s.cluster)
	// A rollback's fence ends with the rollback.
	stopped := mark != nil && !mark.Stopped.IsZero() && mark.For != fence.Rollback
	switch {
	case stopped && mark.Move.Target != "" && mark.Move.Target != here:
		return fmt.Sprintf("was on its way to %s when it was last backed up (%s)", mark.Move.TargetName, s.backup.Name)
	case stopped || s.source() == here:
		return ""
	case s.source() == "":
		return fmt.Sprintf("was not fenced when it was last backed up, and that backup (%s) does not say on which management cluster", s.backup.Name)
	}
	return fmt.Sprintf("was not fenced when it was last backed up (%s), on another management cluster", s.backup.Name)
}

// lastSighting returns the cluster's newest sighting, which tells where it last
// ran. That need not be the backup to restore: a newer one may be of no use, or
// have been passed over on request.
func (p *planner) lastSighting(ctx context.Context, id ordering.ID, chosen sighting) (sighting, error) {
	return p.newestSighting(id, chosen, func(backup *velerov1.Backup) (*unstructured.Unstructured, error) {
		return p.archivedCluster(ctx, backup, id)
	})
}

func (p *planner) archivedCluster(ctx context.Context, backup *velerov1.Backup, id ordering.ID) (*unstructured.Unstructured, error) {
	clusters, err := p.archivedClusters.Get(backup, func() (objects, error) {
		return p.readObjects(ctx, backup, func(id ordering.ID) bool { return id.GroupResource == hypershift.HostedClusters })
	})
	return clusters[id], err
}

// newestSighting looks for a newer sighting than known, which may be zero. read
// returns a backup's HostedCluster, or nil to pass the backup over.
func (p *planner) newestSighting(id ordering.ID, known sighting, read func(*velerov1.Backup) (*unstructured.Unstructured, error)) (sighting, error) {
	newest, controlPlane := known, hypershift.ControlPlaneNamespace(id.Namespace, id.Name)
	for i := range p.backups {
		backup := &p.backups[i]
		if newest.backup != nil && !catalog.Started(backup).After(newest.time()) {
			break
		}
		filter := scope.OfBackup(backup)
		finished := backup.Status.Phase == velerov1.BackupPhaseCompleted || backup.Status.Phase == velerov1.BackupPhasePartiallyFailed
		if known.backup != nil && backup.Name == known.backup.Name || !finished ||
			!filter.Selects(id.Namespace) && !filter.Names(controlPlane) || filter.PassesOver(id.Namespace, controlPlane) {
			continue
		}
		cluster, err := read(backup)
		if err != nil {
			return newest, err
		}
		if seen := (sighting{backup, cluster}); cluster != nil && (newest.backup == nil || seen.time().After(newest.time())) {
			newest = seen
		}
	}
	return newest, nil
}
