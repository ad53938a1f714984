package snapshot

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

// These snapshots are modelled. test/commands reads those of a real etcd.

type revision struct {
	key   string
	value []byte // nil for a deletion
}

func build(t *testing.T, revisions ...revision) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		t.Fatal(err)
	}
	err = db.Update(func(tx *bolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte("key"))
		for i, r := range revisions {
			id := append(binary.BigEndian.AppendUint64(nil, uint64(i)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			record := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), r.key)
			record = protowire.AppendVarint(protowire.AppendTag(record, 3, protowire.VarintType), uint64(i))
			if r.value == nil {
				id = append(id, 't')
			} else {
				record = protowire.AppendBytes(protowire.AppendTag(record, 5, protowire.BytesType), r.value)
			}
			err = errors.Join(err, bucket.Put(id, record))
		}
		return err
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return hashed(data)
}

func hashed(data []byte) []byte {
	sum := sha256.Sum256(data)
	return append(bytes.Clone(data), sum[:]...)
}

func encrypted(key []byte, plain string) []byte {
	block, _ := aes.NewCipher(key)
	pad := aes.BlockSize - len(plain)%aes.BlockSize
	data := append([]byte(plain), bytes.Repeat([]byte{byte(pad)}, pad)...)
	iv := []byte("an:iv:with:colon")
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(data, data)
	return bytes.Join([][]byte{[]byte("k8s:enc:aescbc:v1:key-1:"), iv, data}, nil)
}

func TestOnlyTheNewestRevisionOfEachSecretCounts(t *testing.T) {
	active, backup, lost := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 16), bytes.Repeat([]byte{3}, 32)
	const secrets = "/kubernetes.io/secrets/ns/"
	data := build(t,
		revision{secrets + "rotated", encrypted(lost, "k8s\x00a")},
		revision{secrets + "deleted", encrypted(lost, "k8s\x00a")},
		revision{secrets + "rotated", encrypted(active, "k8s\x00a")},
		revision{secrets + "deleted", nil},
		revision{"/registry/secrets/ns/old", encrypted(backup, `{"kind":"Secret"}`)},
		revision{secrets + "lost", encrypted(lost, "k8s\x00a")},
		revision{secrets + "only-padding-fits", encrypted(active, "noise")},
		revision{secrets + "kms", []byte("k8s:enc:kms:v2:aws:...")},
		revision{secrets + "gcm", []byte("k8s:enc:aesgcm:v1:k:...")},
		revision{secrets + "plain", []byte("k8s\x00a")},
		revision{"/kubernetes.io/pods/ns/a", []byte("k8s\x00a")},
	)
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	got, err := Inspect(bytes.NewReader(data), [][]byte{[]byte("short"), active, backup})
	if err != nil {
		t.Fatal(err)
	}
	want := Contents{Bytes: int64(len(data)), Keys: 8, Plain: 1, Decrypted: 2, Undecryptable: 2, KMS: 1, OtherCipher: 1, FirstUndecryptable: secrets + "lost"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("left %v behind", left)
	}
}

func TestDamage(t *testing.T) {
	good := build(t, revision{"a", bytes.Repeat([]byte("b"), 9000)})
	database := good[:len(good)-sha256.Size]
	flipped := bytes.Clone(good)
	flipped[len(flipped)/2] ^= 1
	metaPages := 2 * os.Getpagesize()
	for want, data := range map[string][]byte{
		"empty":          nil,
		"truncated":      good[:len(good)-100],
		"snapshot save":  database,
		"does not match": flipped,
		"does not open":  hashed(bytes.Repeat([]byte("x"), 1<<16)),
		"broken pages":   hashed(database[:metaPages]),
	} {
		if _, err := Inspect(bytes.NewReader(data), nil); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
