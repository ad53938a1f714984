package check

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const giveSnapshot = "give check or rehearse a copy of the snapshot with --snapshot FILE"

// Data is a hosted cluster's etcd data, open and sound.
type Data struct {
	*snapshot.Database
	Cluster hypershift.Cluster
	// EncryptionKeys are those that the restored API server will have.
	EncryptionKeys [][]byte
	// Stored is nil unless the data is a snapshot in the store.
	Stored *fill.Stored

	// source is report.Guest's, and proof says how the data was found sound.
	source, proof string
}

// checkSnapshot returns an error only for a file that the user gave and that
// cannot be read.
func (s *subject) checkSnapshot(ctx context.Context) (err error) {
	keys := s.backup.Keys
	if s.backup.Into == nil {
		keys = slices.DeleteFunc(s.AESKeys(), func(key []byte) bool { return len(key) == 0 })
	}
	var data *Data
	switch {
	case s.backup.Snapshot != nil:
		data, err = s.openGiven(keys)
	case s.snapshotURL != "":
		data = s.openStored(ctx, keys)
	case s.bySnapshot():
		s.unread.On(report.SnapshotNotChecked, s.id, "has no etcd snapshot that could be read", giveSnapshot)
	default:
		data = s.openNewestMember(ctx, keys)
	}
	// What was asked for and could not be done is no good result, where there was data to read.
	nothingRead := data == nil && s.Started() && s.Cluster.EtcdManaged() && !s.result.Findings.HasErrors()
	saidAlready := slices.ContainsFunc(s.result.Findings, IsDoubt)
	for _, f := range s.unread {
		if f.Code = report.SnapshotNotChecked; nothingRead || f.Severity == report.Error && !saidAlready {
			f.Code = report.SnapshotUnreadable
		}
		s.add(f.Code, f.ID, f.Message, f.Remedy)
	}
	if data == nil {
		s.result.Looked(report.AreaSnapshot, "")
		return err
	}
	s.result.Looked(report.AreaSnapshot,
		fmt.Sprintf("%s, %s, %d of %s decrypted", data.proof, report.Plural(data.Keys, "key"),
			data.Decrypted, report.Plural(data.Secrets()-data.Plain, "encrypted Secret")))
	s.judgeSecrets(data.Contents)
	s.checkGuest(data)
	s.checkServes(data.Contents)
	if s.backup.Keep == nil {
		data.Close()
		return nil
	}
	data.Cluster, data.EncryptionKeys, data.Stored = s.Cluster, keys, s.stored
	s.backup.Keep(data)
	return nil
}

// etcdQuota is the size beyond which a hosted cluster's etcd refuses writes.
const etcdQuota = 8 << 30

// checkServes tells of data that etcd opens, and may not serve as a cluster.
func (s *subject) checkServes(contents snapshot.Contents) {
	for _, alarm := range contents.Alarms {
		if alarm == pb.AlarmType_CORRUPT.String() {
			s.add(report.SnapshotDamaged, s.id,
				"its etcd had raised the alarm CORRUPT: the members' data differed, and nothing tells whose is right",
				"use a backup from before the alarm")
			continue
		}
		s.add(report.EtcdAlarm, s.id, "its etcd had raised the alarm "+alarm+", and was refusing writes",
			"a restore or rollback drops the alarm; find what filled etcd, or the alarm comes back")
	}
	if contents.KeyBytes >= etcdQuota {
		s.add(report.SnapshotDamaged, s.id,
			"its etcd's keys alone fill the quota of 8 GiB, so the restored etcd would refuse every write",
			"use a backup from before etcd was filled")
	}
}

// openGiven also takes a member's database, unless a restore needs a snapshot.
func (s *subject) openGiven(keys [][]byte) (*Data, error) {
	open := snapshot.OpenMember
	if s.bySnapshot() {
		open = snapshot.Open
	}
	database, err := notEmpty(open(s.backup.Snapshot, keys))
	if err != nil {
		return nil, s.noteDamage(err)
	}
	data := &Data{Database: database, source: "file", proof: "hash matches"}
	if database.SHA256 == "" {
		data.proof = "a member's database"
	}
	if !s.isRecorded(database) {
		s.unread.On(report.SnapshotNotChecked, s.id,
			"its etcd snapshot was not read: the file given is another, by its SHA-256",
			"leave out --snapshot, or give a copy of the backup's own")
	}
	if len(s.volumesInBucket()) > 0 {
		s.unread.On(report.SnapshotNotChecked, s.id,
			"its volumes in the bucket were not read: the file given stood for them", "leave out --snapshot")
	}
	return data, nil
}

func (s *subject) openStored(ctx context.Context, keys [][]byte) *Data {
	var database *snapshot.Database
	file, err := s.backup.source.OpenSnapshot(ctx, s.snapshotURL)
	if err == nil {
		database, err = notEmpty(snapshot.Open(file, keys))
		// A file is read in place, and the database closes it.
		if _, inPlace := file.(*os.File); !inPlace {
			file.Close()
		}
	}
	if err != nil {
		if err := s.noteDamage(err); err != nil {
			s.unread.On(report.SnapshotUnreadable, s.id, "its etcd snapshot could not be read: "+err.Error(),
				"remove the cause, or "+giveSnapshot)
		}
		return nil
	}
	if !s.isRecorded(database) {
		s.add(report.SnapshotDamaged, s.id,
			"its etcd snapshot has been replaced: its SHA-256 is not the one that the backup recorded",
			"use another backup, and find out who writes to the bucket")
		database.Close()
		return nil
	}
	return &Data{Database: database, source: "snapshot", proof: "hash matches"}
}

// isRecorded is true where the backup recorded no hash.
func (s *subject) isRecorded(database *snapshot.Database) bool {
	return s.Record == nil || s.Record.Snapshot == nil || s.Record.Snapshot.SHA256 == database.SHA256
}

// noteDamage returns any error that is not the data's own fault.
func (s *subject) noteDamage(err error) error {
	if !errors.Is(err, snapshot.ErrDamaged) && !errors.Is(err, errEmptyEtcd) {
		return err
	}
	s.add(report.SnapshotDamaged, s.id, "its etcd snapshot is damaged: "+err.Error(),
		"if this is a copy, fetch it again; else use another backup")
	return nil
}

var errEmptyEtcd = errors.New("it is of an empty etcd")

func notEmpty(database *snapshot.Database, err error) (*snapshot.Database, error) {
	if err == nil && database.Keys == 0 {
		database.Close()
		return nil, errEmptyEtcd
	}
	return database, err
}
