package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// backup is one cluster as a backup has it.
type backup struct {
	*hosted.View
	described *report.Backup
}

// load reads every namespace: an Agent cluster's hosts can be in any.
func (v *Verifier) load(ctx context.Context, source *catalog.Source) (*backup, error) {
	inv, err := source.Open(ctx, true)
	if err != nil {
		return nil, err
	}
	view := inv.View(v.Cluster, source.Name())
	if !view.Exists() {
		return nil, fmt.Errorf("%s does not hold HostedCluster %s/%s", source, v.Cluster.Namespace, v.Cluster.Name)
	}
	if view.Started() && !view.HasControlPlane() {
		return nil, fmt.Errorf("%s has HostedCluster %s/%s only as a neighbour, with none of its keys or Machines; "+
			"use a backup that is for this cluster",
			source, v.Cluster.Namespace, v.Cluster.Name)
	}
	return &backup{view, source.Describe(inv.Objects)}, nil
}

func (v *Verifier) loadNamed(ctx context.Context, name string) (*backup, error) {
	found, err := v.Velero.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return v.load(ctx, v.Velero.Source(found))
}

// loadGiven reads a backup that the user named. Failing to is an error.
func (v *Verifier) loadGiven(ctx context.Context) (err error) {
	if v.Backup != nil && v.before == nil {
		v.before, err = v.load(ctx, v.Backup)
	}
	return err
}

// loadLabelled reads the backup that the cluster was restored from. That may
// have expired long ago, so failing to is only a finding.
func (v *Verifier) loadLabelled(ctx context.Context, s *state) {
	// In a wait, a failed attempt is repeated only once all else is well.
	if v.before != nil || v.noBackup != nil && s.hasErrors() {
		return
	}
	if name := s.Cluster.GetLabels()[velerov1.BackupNameLabel]; name != "" {
		v.before, v.noBackup = v.loadNamed(ctx, name)
		return
	}
	v.before, v.noBackup = v.refusedBackup(ctx,
		s), errors.New("it has no label "+velerov1.BackupNameLabel+", so no restore created it")
}

// refusedBackup returns the backup of a Restore that failed because this cluster,
// which GitOps may have made, stood where another of its name was to go. Such a
// Restore leaves no label. What cannot be read here is passed over: the caller
// reports that nothing was compared.
func (v *Verifier) refusedBackup(ctx context.Context, s *state) *backup {
	var restores velerov1.RestoreList
	if v.Velero == nil || v.Client.List(ctx, &restores, client.InNamespace(v.Velero.Namespace)) != nil {
		return nil
	}
	created := s.Cluster.GetCreationTimestamp()
	failed := slices.DeleteFunc(restores.Items, func(r velerov1.Restore) bool {
		return r.Status.Phase != velerov1.RestorePhasePartiallyFailed || r.Status.CompletionTimestamp.Before(&created) ||
			!scope.OfRestore(&r).Selects(s.ControlPlane)
	})
	slices.SortFunc(failed, func(a, b velerov1.Restore) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	for _, restore := range failed[:min(len(failed), failedRestoresTried)] {
		if was, err := v.loadNamed(ctx, restore.Spec.BackupName); err == nil && was.HasControlPlane() &&
			len(hosted.OtherCluster(was.View, s.View)) > 0 {
			return was
		}
	}
	return nil
}

// failedRestoresTried bounds the downloads, since Restores are never cleaned up.
const failedRestoresTried = 3
