// Package phase says what the phase of a Backup or Restore means. Velero spells the
// phases of both alike.
package phase

import (
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
)

// Phase is that of a Backup or of a Restore.
type Phase interface {
	velerov1.BackupPhase | velerov1.RestorePhase
}

func isOneOf[P Phase](p P, phases ...velerov1.BackupPhase) bool {
	return slices.Contains(phases, velerov1.BackupPhase(p))
}

// IsRunning reports whether Velero is at work on the items, or still polls their operations.
func IsRunning[P Phase](p P) bool {
	return isOneOf(p, velerov1.BackupPhaseInProgress,
		velerov1.BackupPhaseWaitingForPluginOperations, velerov1.BackupPhaseWaitingForPluginOperationsPartiallyFailed)
}

// HasEnded reports whether Velero will do no more, whatever the outcome.
func HasEnded[P Phase](p P) bool {
	return isOneOf(p, velerov1.BackupPhaseCompleted, velerov1.BackupPhasePartiallyFailed,
		velerov1.BackupPhaseFailed, velerov1.BackupPhaseFailedValidation, velerov1.BackupPhaseDeleting)
}

// CannotComplete reports whether it has failed, or is bound to.
func CannotComplete[P Phase](p P) bool {
	return HasEnded(p) && !isOneOf(p, velerov1.BackupPhaseCompleted) ||
		isOneOf(p, velerov1.BackupPhaseWaitingForPluginOperationsPartiallyFailed,
			velerov1.BackupPhaseFinalizingPartiallyFailed)
}

// CanBeRestored reports whether Velero would begin a restore from a backup.
func CanBeRestored(p velerov1.BackupPhase) bool {
	return isOneOf(p, velerov1.BackupPhaseCompleted, velerov1.BackupPhasePartiallyFailed)
}
