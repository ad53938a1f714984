package snapshot

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"slices"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// revisionSize is that of a record's key in bbolt: the revision, "_" and a
// sequence number. One more byte marks a deletion.
const revisionSize = 8 + 1 + 8

// count walks the revisions from the newest. Older ones stay in the file until
// etcd compacts, perhaps under a key that has been rotated out since.
func (c *Contents) count(tx *bolt.Tx, keys [][]byte) (err error) {
	if c.Revision, err = newestRevision(tx); err != nil {
		return err
	}
	c.EtcdVersion, c.Alarms = string(get(tx, "cluster", "clusterVersion")), alarms(tx)

	decrypter := newDecrypter(keys)
	return eachRecord(tx, newestOnly(func(r Record) error {
		c.Keys, c.KeyBytes = c.Keys+1, c.KeyBytes+int64(r.size)
		prefix, resource, name := splitKey(r.Key)
		if string(resource) == "secrets" {
			c.countSecret(r.Key, r.value, decrypter)
		} else {
			c.Guest.count(prefix, resource, name, r.value)
		}
		return nil
	}))
}

// Record is one revision of a key. Its memory is used again once it has been visited.
type Record struct {
	Key      []byte
	Revision int64
	Deleted  bool

	value     []byte
	size      int
	decrypter *decrypter
}

// Newest visits each key that is not deleted. keys are the AES-CBC keys for Record.Value.
func (d *Database) Newest(keys [][]byte, visit func(Record) error) error {
	return d.History(keys, newestOnly(visit))
}

// History visits, from the newest, every revision that no compaction has removed.
func (d *Database) History(keys [][]byte, visit func(Record) error) error {
	decrypter := newDecrypter(keys)
	return d.view(func(tx *bolt.Tx) error {
		return eachRecord(tx, func(r Record) error {
			r.decrypter = decrypter
			return visit(r)
		})
	})
}

func eachRecord(tx *bolt.Tx, visit func(Record) error) error {
	var kv mvccpb.KeyValue
	cursor := tx.Bucket([]byte("key")).Cursor()
	for revision, record := cursor.Last(); revision != nil; revision, record = cursor.Prev() {
		// `etcdutl snapshot restore --bump-revision` writes an empty record,
		// which is in every later snapshot of that cluster.
		if len(record) == 0 {
			continue
		}
		kv = mvccpb.KeyValue{Key: kv.Key[:0], Value: kv.Value[:0]}
		if kv.Unmarshal(record) != nil || len(kv.Key) == 0 || len(revision) < revisionSize {
			return fmt.Errorf("a record in it does not decode: %w", ErrDamaged)
		}
		err := visit(Record{Key: kv.Key, Revision: revisionOf(revision), Deleted: len(revision) > revisionSize,
			value: kv.Value, size: len(record)})
		if err != nil {
			return err
		}
	}
	return nil
}

func newestOnly(visit func(Record) error) func(Record) error {
	// Hashes take a tenth of the memory that the keys would.
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	return func(r Record) error {
		hash := maphash.Bytes(seed, r.Key)
		_, superseded := seen[hash]
		if seen[hash] = struct{}{}; superseded || r.Deleted {
			return nil
		}
		return visit(r)
	}
}

func newestRevision(tx *bolt.Tx) (int64, error) {
	bucket := tx.Bucket([]byte("key"))
	if bucket == nil {
		return 0, fmt.Errorf("its database is not etcd's: %w", ErrDamaged)
	}
	// Compaction can remove the newest record, if that is a deletion.
	newest, _ := bucket.Cursor().Last()
	scheduled, finished := get(tx, "meta", "scheduledCompactRev"), get(tx, "meta", "finishedCompactRev")
	return max(revisionOf(newest), revisionOf(scheduled), revisionOf(finished)), nil
}

// alarms reads a bucket that has one key for each member's alarm.
func alarms(tx *bolt.Tx) (names []string) {
	bucket := tx.Bucket([]byte("alarm"))
	if bucket == nil {
		return nil
	}
	cursor := bucket.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		var alarm pb.AlarmMember
		if alarm.Unmarshal(key) == nil && !slices.Contains(names, alarm.Alarm.String()) {
			names = append(names, alarm.Alarm.String())
		}
	}
	slices.Sort(names)
	return names
}

func get(tx *bolt.Tx, bucket, key string) []byte {
	if found := tx.Bucket([]byte(bucket)); found != nil {
		return found.Get([]byte(key))
	}
	return nil
}

func revisionOf(revision []byte) int64 {
	if len(revision) < revisionSize {
		return 0
	}
	return int64(binary.BigEndian.Uint64(revision))
}

// Path returns the first folder of an API server's key, and the rest. Both are empty for any other key.
func (r Record) Path() (resource, name []byte) {
	_, resource, name = splitKey(r.Key)
	return resource, name
}

// splitKey takes a key of the Kubernetes API server apart. For a custom
// resource, the first part is its group.
func splitKey(key []byte) (prefix string, resource, name []byte) {
	// OpenShift's prefix, Kubernetes' default one, and that of OpenShift's own API servers.
	for _, prefix := range []string{"/kubernetes.io/", "/registry/", "/openshift.io/"} {
		if path, ok := bytes.CutPrefix(key, []byte(prefix)); ok {
			resource, name, _ = bytes.Cut(path, []byte("/"))
			return prefix, resource, name
		}
	}
	return "", nil, nil
}
