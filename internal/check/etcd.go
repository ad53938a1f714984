package check

import (
	"context"
	"errors"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

const (
	byName        = "check the backup by name, on a cluster whose Velero has it"
	anotherBackup = "use another backup: this one would start the cluster with an empty etcd, or not at all"
)

func (s *subject) bySnapshot() bool { return s.Record != nil && s.Record.Method.TakesSnapshot() }

func (s *subject) checkEtcd(ctx context.Context) {
	var detail string
	switch {
	case !s.Cluster.EtcdManaged():
		detail = "unmanaged"
		s.add(report.EtcdNotChecked, s.id, "has an unmanaged etcd, which is in no Velero backup",
			"check that etcd's own backups")
	case !s.Started():
		detail = "never started"
	case s.bySnapshot():
		detail = s.checkEtcdSnapshot(ctx)
	default:
		detail = s.checkEtcdVolumes(ctx)
	}
	if s.Cluster.EtcdSharded() {
		s.add(report.EtcdNotChecked, s.id, "has etcd shards, and only the main etcd was checked",
			"see that the backup has the shards' volumes, with `velero backup describe --details`")
	}
	s.result.Looked(report.AreaEtcd, detail)
}

// checkEtcdSnapshot asks what the restore asks, of the same function.
func (s *subject) checkEtcdSnapshot(ctx context.Context) (detail string) {
	facts := fill.Facts{Cluster: s.Cluster, Record: s.Record}
	facts.ReadArchive(s.backup.inv)
	facts.HasTemplate = facts.HasTemplate || s.backup.Into != nil // the running cluster's StatefulSet is one
	if backup := s.backup.source.Backup; backup != nil {
		facts.Owner = scope.OfBackup(backup).FirstControlPlane()
	}
	var unasked error
	if s.Record.SnapshotURL != "" {
		facts.Stored, unasked = lookUpSnapshot(ctx, s.backup.source, s.Record)
	}
	decision := fill.Decide(facts)
	for _, problem := range []*fill.Problem{decision.Refusal, decision.Repair} {
		if problem != nil {
			s.add(problem.Code, s.id, problem.Message, problem.Remedy)
		}
	}
	if decision.Refusal != nil {
		return "no snapshot that a restore would use"
	}
	s.snapshotURL, s.stored = s.Record.SnapshotURL, facts.Stored
	switch {
	case errors.Is(unasked, objectstore.ErrProvider):
		s.add(report.EtcdSnapshotUnusable, s.id, "a restore could not reach its etcd snapshot: "+unasked.Error(),
			"give Velero the backup's folder in an S3 or Azure storage location")
	case errors.Is(unasked, catalog.ErrTarballOnly) && s.backup.source.Backup != nil && s.backup.Snapshot == nil:
		return s.checkCopiedSnapshot()
	case errors.Is(unasked, catalog.ErrTarballOnly):
		s.add(report.EtcdNotChecked, s.id,
			"a file does not say whether its etcd snapshot "+s.snapshotURL+" still exists", byName)
	case unasked != nil:
		s.outOfReach("its etcd snapshot", unasked)
	default:
		return "snapshot of " + report.Bytes(facts.Stored.Size) + " in the store"
	}
	return "snapshot recorded"
}

// checkCopiedSnapshot looks in a copy of the backup's folder, which may be all that is left.
func (s *subject) checkCopiedSnapshot() (detail string) {
	size, err := s.backup.source.SizeOfCopiedSnapshot(s.snapshotURL)
	switch {
	case err != nil:
		s.add(report.EtcdOutOfReach, s.id, "its etcd snapshot was not found: "+err.Error(),
			"copy the folder with its subfolders, or "+byName)
	case size == 0 || s.Record.Snapshot != nil && s.Record.Snapshot.Size != size:
		s.add(report.SnapshotDamaged, s.id,
			"its etcd snapshot in this folder does not have the size that it was taken with",
			"copy it again; if that changes nothing, use another backup")
	default:
		return "snapshot of " + report.Bytes(size) + " in the folder"
	}
	s.snapshotURL = ""
	return "snapshot recorded"
}

func lookUpSnapshot(
	ctx context.Context, source *catalog.Source, record *hypershift.Record,
) (stored *fill.Stored, err error) {
	err = source.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) (err error) {
		// How long a URL lasts changes its length by a digit or two at most.
		stored, err = fill.Look(ctx, location, record, time.Hour)
		return err
	})
	return stored, err
}
