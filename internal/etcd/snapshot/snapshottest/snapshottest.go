// Package snapshottest writes modelled etcd data for tests, with bbolt and
// etcd's own record type. The end-to-end tests read that of a real etcd.
package snapshottest

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Prefix starts the keys of an OpenShift API server.
const Prefix = "/kubernetes.io/"

// Record is one revision.
type Record struct {
	Key string
	// Value is nil for a deletion.
	Value []byte
	// Bump makes this the empty record of a bump by so many revisions.
	Bump uint64
}

// Node returns a Node as the API server stores it.
func Node(name, providerID string) Record {
	raw, _ := (&corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}}).Marshal()
	envelope, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Node"}, Raw: raw}).Marshal()
	return Record{Key: Prefix + "minions/" + name, Value: append([]byte("k8s\x00"), envelope...)}
}

// Object returns a record with an object of no content.
func Object(path string) Record { return Record{Key: Prefix + path, Value: []byte("k8s\x00")} }

// ClusterVersion returns OpenShift's record of its release and identity.
func ClusterVersion(version, clusterID string) Record {
	return Record{
		Key:   Prefix + "config.openshift.io/clusterversions/version",
		Value: []byte(`{"spec":{"clusterID":"` + clusterID + `"},"status":{"desired":{"version":"` + version + `"}}}`),
	}
}

// Encrypted returns a value as the API server's provider aescbc stores it.
func Encrypted(name string, key []byte, plain string) []byte {
	block, _ := aes.NewCipher(key)
	pad := aes.BlockSize - len(plain)%aes.BlockSize
	data := append([]byte(plain), bytes.Repeat([]byte{byte(pad)}, pad)...)
	iv := []byte("an:iv:with:colon")
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(data, data)
	return slices.Concat([]byte("k8s:enc:aescbc:v1:"+name+":"), iv, data)
}

// Database returns a member's database. Its revisions count from 1.
func Database(t testing.TB, records ...Record) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	Write(t, path, slices.Values(records))
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Hashed makes a snapshot of a database.
func Hashed(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

// Write writes a member's database, which may be larger than memory.
func Write(t testing.TB, path string, records iter.Seq[Record]) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true})
	if err != nil {
		t.Fatal(err)
	}
	next, stop := iter.Pull(records)
	defer stop()
	var revision uint64
	for more := true; more && err == nil; {
		err = db.Update(func(tx *bolt.Tx) error {
			cluster, clusterErr := tx.CreateBucketIfNotExists([]byte("cluster"))
			bucket, err := tx.CreateBucketIfNotExists([]byte("key"))
			if err := errors.Join(clusterErr, err); err != nil {
				return err
			}
			bucket.FillPercent = 0.9 // as etcd has it
			for range 10_000 {
				var record Record
				if record, more = next(); !more {
					break
				}
				revision += max(1, record.Bump)
				err = errors.Join(err, bucket.Put(record.encode(revision)))
			}
			return errors.Join(err, cluster.Put([]byte("clusterVersion"), []byte("3.5.0")))
		})
	}
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
}

func (r Record) encode(revision uint64) (key, value []byte) {
	key = append(binary.BigEndian.AppendUint64(nil, revision), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
	if r.Bump > 0 {
		return key, []byte{}
	}
	if r.Value == nil {
		key = append(key, 't')
	}
	value, _ = (&mvccpb.KeyValue{Key: []byte(r.Key), ModRevision: int64(revision), Value: r.Value}).Marshal()
	return key, value
}
