package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/kopia"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// memberDatabase is where etcd's database is in its volume.
const memberDatabase = "data/" + snapshot.MemberDatabase

const repositoryOfVolumes = "the repository of etcd's volumes"

const (
	giveDatabase = "give check or rehearse a member's " + memberDatabase + ", or a snapshot, with --snapshot FILE"
	getKopia     = "install kopia on PATH (https://kopia.io/docs/installation/), or " + giveDatabase
	lostVolume   = "use another backup: a restore of this one could not fill the volume"
)

// openNewestMember reads each member's database from Velero's repository. The
// volumes were copied at different moments, and a restore goes on from the newest.
// It returns nil, with a finding, if it could read none.
func (s *subject) openNewestMember(ctx context.Context, keys [][]byte) (newest *Data) {
	volumes := s.volumesInBucket()
	if len(volumes) == 0 {
		s.unread.On(report.SnapshotNotChecked, s.id,
			"has no etcd snapshot, and no volume in the bucket, that could be read", giveDatabase)
		return nil
	}
	repository, err := s.backup.source.Repository(ctx, volumes[0])
	if err != nil {
		s.noteUnread(s.id, repositoryOfVolumes, err)
		return nil
	}
	damaged, sound := map[ordering.ID]error{}, 0
	for _, volume := range volumes {
		claim := ordering.NewID(hypershift.PersistentVolumeClaims, volume.Namespace, volume.Claim)
		data, err := openMember(ctx, repository, volume, keys)
		switch {
		case errors.Is(err, snapshot.ErrDamaged), errors.Is(err, errEmptyEtcd), errors.Is(err, kopia.ErrNoFile):
			damaged[claim] = err
			continue
		case err != nil:
			s.noteUnread(claim, "its copy "+volume.Handle(), err)
			continue
		case newest == nil:
			newest = data
		case data.Revision > newest.Revision:
			newest.Close()
			newest = data
		default:
			data.Close()
		}
		sound++
	}
	s.noteDamagedMembers(damaged)
	if newest != nil {
		newest.proof = fmt.Sprintf("%d of %s read, the newest is %s", sound, report.Plural(len(volumes), "volume"),
			newest.source)
	}
	return newest
}

// volumesInBucket returns the copies that checkEtcdVolumes found in Velero's record.
func (s *subject) volumesInBucket() []catalog.Volume {
	return slices.DeleteFunc(s.backup.capturedVolumes(s.controlPlane), func(v catalog.Volume) bool { return !v.InBucket() })
}

func (b *backup) capturedVolumes(controlPlane string) []catalog.Volume {
	if b.volumes == nil {
		return nil
	}
	volumes := slices.SortedFunc(maps.Values(b.volumes.byClaim), func(a, b catalog.Volume) int {
		return strings.Compare(a.Claim, b.Claim)
	})
	return slices.DeleteFunc(volumes, func(v catalog.Volume) bool {
		return v.Namespace != controlPlane || v.Problem() != ""
	})
}

func openMember(ctx context.Context, repository *catalog.Repository, volume catalog.Volume, keys [][]byte) (*Data, error) {
	file, err := repository.OpenFile(ctx, volume, memberDatabase)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	database, err := notEmpty(snapshot.OpenMember(file, keys))
	if err != nil {
		return nil, err
	}
	return &Data{Database: database, source: volume.Claim}, nil
}

// noteUnread tells what a restore would fail on too from what only this run could not do.
func (s *subject) noteUnread(id ordering.ID, what string, err error) {
	switch {
	case errors.Is(err, catalog.ErrGone), errors.Is(err, kopia.ErrNoSnapshot), errors.Is(err, kopia.ErrBroken):
		s.add(report.VolumeDataMissing, id, what+" is lost: "+err.Error(), lostVolume)
	case errors.Is(err, kopia.ErrPassword):
		s.add(report.VolumeRepositoryLocked, id,
			what+" does not open with this Velero's password, so a restore here would fail",
			"copy Secret "+catalog.PasswordSecret+
				" from the Velero that took the backup; "+
				"the repositories that this Velero made itself will then not open, so keep a copy of its own. "+
				"With a bucket's URL, set KOPIA_PASSWORD")
	case errors.Is(err, kopia.ErrNotInstalled):
		s.unread.On(report.SnapshotUnreadable, id, what+" exists, but was not read: "+err.Error(), getKopia)
	case errors.Is(err, catalog.ErrTarballOnly):
		s.unread.On(report.SnapshotNotChecked, id, what+" is in the bucket, but not in the backup's folder",
			"name the backup, on a cluster whose Velero has it, or "+giveDatabase)
	default:
		s.unread.On(report.SnapshotUnreadable, id, what+" could not be read: "+err.Error(),
			"remove the cause, or "+giveDatabase)
	}
}

func (s *subject) noteDamagedMembers(damaged map[ordering.ID]error) {
	// A volume that is not in the bucket may be sound.
	captured := len(s.backup.capturedVolumes(s.controlPlane))
	for claim, err := range damaged {
		message := "its " + memberDatabase + " is of no use: " + err.Error()
		if captured > len(damaged) {
			s.add(report.EtcdMemberDamaged, claim, message,
				"a restore gives this member a copy of another's data; find out why this one is of no use")
		} else {
			s.add(report.SnapshotDamaged, claim, message+"; no member has a sound one", "use another backup")
		}
	}
}
