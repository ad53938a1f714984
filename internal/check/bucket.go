package check

import (
	"context"
	"errors"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
)

// checkDescription holds the Backup against the bucket's copy. Velero marks a Backup
// Completed even if its last write of that file fails.
func (b *backup) checkDescription(ctx context.Context) {
	if b.OnlyHere || b.source.Backup == nil {
		return
	}
	switch stored, err := b.source.InBucket(ctx); {
	case errors.Is(err, objectstore.ErrProvider):
		b.note(report.BackupNotChecked, "may be unfinished in the bucket, whose provider only Velero can read",
			"see that its velero-backup.json there says Completed")
	case errors.Is(err, catalog.ErrNoAccess):
		b.undescribed = err
	case err != nil:
		b.unlisted = err.Error()
	case !phase.CanBeRestored(stored.Status.Phase):
		b.unlisted = "its velero-backup.json there says " + string(stored.Status.Phase)
	}
}

const runWithCredential = "run this where the storage location's credential can be read and used, and its store reached"

// checkFiles sees that the copy in the bucket is one that another Velero would restore.
func (s *subject) checkFiles(ctx context.Context) {
	b := s.backup
	if b.unlisted != "" {
		s.add(report.BackupNotInBucket, s.id,
			"no other management cluster will list its backup, which is unfinished in the bucket: "+b.unlisted,
			"look for a failed upload in Velero's log. The bucket must let Velero overwrite its files. Then take a new backup")
		return
	}
	// The tarball has just been read. What else Velero needs depends on the volumes.
	what, err := "velero-backup.json", b.undescribed
	if volumes := b.capturedVolumes(s.controlPlane); len(volumes) > 0 && !b.OnlyHere && err == nil {
		what, err = "a file", b.source.FindFiles(ctx, volumes)
	}
	if errors.Is(err, catalog.ErrGone) {
		s.add(report.BackupNotInBucket, s.id, "its backup has lost a file that a restore needs, "+err.Error(),
			"use another backup, and look at the bucket's lifecycle rules")
	} else if err != nil && !slices.ContainsFunc(s.result.Findings, IsDoubt) {
		s.outOfReach(what, err)
	}
}

// outOfReach notes that nobody could ask the store for something that a restore needs.
func (s *subject) outOfReach(what string, err error) {
	code := report.EtcdOutOfReach
	// No credential would let us ask another provider's store.
	if s.backup.VeleroLooksToo || s.backup.Snapshot != nil || errors.Is(err, objectstore.ErrProvider) {
		code = report.EtcdNotChecked
	}
	s.add(code, s.id, what+" in backup "+s.backup.source.Name()+" could not be looked up: "+err.Error(), runWithCredential)
}

// IsDoubt reports whether an error says only that this run could not read etcd's data. That is no
// good result, and no reason to use older data either.
func IsDoubt(f report.Finding) bool {
	return f.Code == report.EtcdOutOfReach || f.Code == report.SnapshotUnreadable
}

// Faults returns the errors that tell against the backup itself, and are more than doubts.
func Faults(findings report.Findings) report.Findings {
	return slices.DeleteFunc(findings.Errors(), IsDoubt)
}

// lookAgain asks the store whether all that a verdict rested on is still there, and downloads
// nothing. What is lost gives catalog.ErrGone.
func (v verdict) lookAgain(ctx context.Context, source *catalog.Source) error {
	if err := source.FindFiles(ctx, v.volumes); err != nil {
		return err
	}
	if v.record != nil && v.record.SnapshotURL != "" {
		stored, err := lookUpSnapshot(ctx, source, v.record)
		if err == nil && (stored.Size == 0 || v.record.Snapshot != nil && v.record.Snapshot.Size != stored.Size) {
			return catalog.ErrGone
		}
		return err
	}
	if i := slices.IndexFunc(v.volumes, catalog.Volume.InBucket); i >= 0 {
		if err := source.FindRepository(ctx, v.volumes[i]); !errors.Is(err, objectstore.ErrProvider) {
			return err
		}
	}
	return nil
}
