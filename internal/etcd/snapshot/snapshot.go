// Package snapshot reads an etcd snapshot, to tell whether it is whole and
// whether a set of keys decrypts the Kubernetes Secrets in it.
package snapshot

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

// ErrDamaged is wrapped by every error that is the snapshot's own fault.
var ErrDamaged = errors.New("etcd would refuse it")

// Contents counts the newest revision of each key that is not deleted.
type Contents struct {
	Bytes int64
	Keys  int
	// Each Secret is counted in exactly one of these.
	Plain, Decrypted, Undecryptable, KMS, OtherCipher int
	// FirstUndecryptable is the etcd key of one such Secret.
	FirstUndecryptable string
}

// Secrets is the number of Secrets, however they are stored.
func (c Contents) Secrets() int {
	return c.Plain + c.Decrypted + c.Undecryptable + c.KMS + c.OtherCipher
}

// Inspect reads a snapshot and tries each AES-CBC key on its Secrets. A bbolt
// database needs random access, so anything but a regular file is first
// copied to a temporary one.
func Inspect(in io.Reader, keys [][]byte) (Contents, error) {
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return inspect(file, info.Size(), keys)
		}
	}
	file, err := os.CreateTemp("", "etcd-snapshot-")
	if err != nil {
		return Contents{}, fmt.Errorf("no room for a copy of the snapshot (set TMPDIR): %w", err)
	}
	// The copy holds a cluster's Secrets. Without a name, it cannot outlive a
	// killed process. Windows removes only closed files.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()
	size, err := io.Copy(file, in)
	if err != nil {
		return Contents{}, fmt.Errorf("copying the snapshot: %w", err)
	}
	return inspect(file, size, keys)
}

func inspect(file *os.File, size int64, keys [][]byte) (contents Contents, err error) {
	if err := checkHash(file, size); err != nil {
		return Contents{}, err
	}
	// bbolt maps the file and trusts its page numbers.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("its database has broken pages: %w", ErrDamaged)
		}
	}()
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		ReadOnly: true,
		Timeout:  5 * time.Second,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err != nil {
		return Contents{}, fmt.Errorf("its database does not open (%w): %w", err, ErrDamaged)
	}
	defer db.Close()
	contents.Bytes = size
	err = db.View(func(tx *bolt.Tx) error { return contents.count(tx, keys) })
	return contents, err
}

// checkHash does as `etcdutl snapshot restore` does: a snapshot is whole
// sectors of database, followed by their SHA-256.
func checkHash(file *os.File, size int64) error {
	const sector = 512
	switch {
	case size == 0:
		return fmt.Errorf("it is empty: %w", ErrDamaged)
	case size%sector != sha256.Size || size < sector:
		return fmt.Errorf("it does not end in a hash, so it is truncated or was not made by `etcdctl snapshot save`: %w", ErrDamaged)
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, size-sha256.Size)); err != nil {
		return err
	}
	want := make([]byte, sha256.Size)
	if _, err := file.ReadAt(want, size-sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return fmt.Errorf("its SHA-256 does not match its content: %w", ErrDamaged)
	}
	return nil
}

// count walks the revisions from the newest. Older ones stay in the file until
// etcd compacts, perhaps under a key that has been rotated out since.
func (c *Contents) count(tx *bolt.Tx, keys [][]byte) error {
	bucket := tx.Bucket([]byte("key"))
	if bucket == nil {
		return fmt.Errorf("its database is not etcd's: %w", ErrDamaged)
	}
	ciphers := newCiphers(keys)
	seen := map[string]bool{}
	cursor := bucket.Cursor()
	for revision, record := cursor.Last(); revision != nil; revision, record = cursor.Prev() {
		key, value, ok := keyValue(record)
		if !ok {
			return fmt.Errorf("a record in it does not decode: %w", ErrDamaged)
		}
		if seen[string(key)] {
			continue
		}
		seen[string(key)] = true
		// A revision is 17 bytes; an 18th marks a deletion.
		if len(revision) > 17 {
			continue
		}
		c.Keys++
		if isSecret(key) {
			c.countSecret(key, value, ciphers)
		}
	}
	return nil
}

// keyValue decodes fields 1 and 5 of etcd's mvccpb.KeyValue.
func keyValue(record []byte) (key, value []byte, ok bool) {
	for len(record) > 0 {
		number, kind, tag := protowire.ConsumeTag(record)
		if tag < 0 {
			return nil, nil, false
		}
		length := protowire.ConsumeFieldValue(number, kind, record[tag:])
		if length < 0 {
			return nil, nil, false
		}
		switch {
		case kind != protowire.BytesType:
		case number == 1:
			key, _ = protowire.ConsumeBytes(record[tag:])
		case number == 5:
			value, _ = protowire.ConsumeBytes(record[tag:])
		}
		record = record[tag+length:]
	}
	return key, value, key != nil
}
