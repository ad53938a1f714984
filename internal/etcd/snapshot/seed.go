package snapshot

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// MemberDatabase is where etcd keeps its database, in its data folder.
const MemberDatabase = "member/snap/db"

// Seed makes a data folder from which etcd starts as a new cluster of one
// member, with this data.
func (d *Database) Seed(folder string) error {
	path := filepath.Join(folder, MemberDatabase)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, d.database())
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	return errors.Join(db.Update(forgetCluster), db.Close())
}

// forgetCluster removes the old members, whom etcd would dial, with their
// alarms; and the place in their log, up to which it would ignore every write.
func forgetCluster(tx *bolt.Tx) error {
	for _, name := range []string{"members", "members_removed", "alarm"} {
		if err := tx.DeleteBucket([]byte(name)); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
			return err
		}
	}
	meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
	if err != nil {
		return err
	}
	return errors.Join(meta.Delete([]byte("consistent_index")), meta.Delete([]byte("term")),
		meta.Delete([]byte("confState")))
}
