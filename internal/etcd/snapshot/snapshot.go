// Package snapshot reads etcd's data without etcd: a snapshot, or the database
// of one member. It tells whether the data is whole, what guest cluster is in
// it, and whether a set of keys decrypts that cluster's Secrets.
package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// ErrDamaged is wrapped by every error that is the data's own fault.
var ErrDamaged = errors.New("etcd would refuse it")

// sector divides the length of every database, which is how etcd tells whether
// a hash follows.
const sector = 512

// Contents counts the newest revision of each key that is not deleted.
type Contents struct {
	Bytes int64
	// SHA256 is of the whole file, in hex. It is empty for a member's database,
	// which has no hash of its own to check.
	SHA256 string
	// Revision is where etcd would go on from.
	Revision int64
	// EtcdVersion is the cluster version, such as 3.5.0, or "". No older etcd
	// can use the data.
	EtcdVersion string
	Keys        int
	// KeyBytes is the size of their records, which no compaction can shrink.
	KeyBytes int64
	// Alarms are those that etcd had raised, such as NOSPACE, sorted.
	Alarms []string
	Guest  Guest

	// Each Secret is counted in exactly one of these.
	Plain, Decrypted, Undecryptable, KMS, OtherCipher int
	// FirstUndecryptable is the etcd key of one such Secret.
	FirstUndecryptable string
	// KeyNames maps the names under which the API server knew the keys that
	// worked to their places in the list of keys.
	KeyNames map[string]int
}

// Secrets is the number of Secrets, however they are stored.
func (c Contents) Secrets() int {
	return c.Plain + c.Decrypted + c.Undecryptable + c.KMS + c.OtherCipher
}

// Database is etcd's data, read to its end and still open.
type Database struct {
	Contents
	file *os.File
	// temporary is set if the file is a copy that still has a name.
	temporary bool
	db        *bolt.DB
}

// Inspect is Open for a caller that wants only the contents.
func Inspect(in io.Reader, keys [][]byte) (Contents, error) {
	d, err := Open(in, keys)
	if err != nil {
		return Contents{}, err
	}
	defer d.Close()
	return d.Contents, nil
}

// Open reads a snapshot and tries each AES-CBC key on its Secrets. A regular
// file is read in place, and closed with the Database or on an error. Anything
// else is first copied to a temporary one, since bbolt needs random access.
func Open(in io.Reader, keys [][]byte) (*Database, error) { return open(in, keys, true) }

// OpenMember is Open for what may also be member/snap/db of an etcd's data
// folder, which ends in no hash.
func OpenMember(in io.Reader, keys [][]byte) (*Database, error) { return open(in, keys, false) }

func open(in io.Reader, keys [][]byte, needsHash bool) (*Database, error) {
	d := &Database{}
	err := d.take(in)
	if err == nil && (needsHash || d.Bytes == 0 || d.Bytes%sector != 0) {
		err = d.checkHash()
	}
	if err == nil {
		err = d.view(func(tx *bolt.Tx) error {
			if err := checkPages(tx, d.database()); err != nil {
				return err
			}
			return d.count(tx, keys)
		})
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close frees the file.
func (d *Database) Close() {
	if d.db != nil {
		d.db.Close()
	}
	d.file.Close()
	if d.temporary {
		os.Remove(d.file.Name())
	}
}

func (d *Database) take(in io.Reader) (err error) {
	if file, ok := in.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			d.file, d.Bytes = file, info.Size()
			return nil
		}
	}
	if err := d.createTemporary(); err != nil {
		return err
	}
	if d.Bytes, err = io.Copy(d.file, in); errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("no room for a copy of it (set TMPDIR): %w", err)
	}
	return err
}

func (d *Database) createTemporary() (err error) {
	if d.file, err = os.CreateTemp("", "etcd-snapshot-"); err != nil {
		return fmt.Errorf("no room for a copy of it (set TMPDIR): %w", err)
	}
	// The copy holds a cluster's Secrets. Without a name, it cannot outlive a
	// killed process. Windows removes only closed files.
	d.temporary = os.Remove(d.file.Name()) != nil
	return nil
}

// OpenSaved is Open for a snapshot that save writes to a temporary file.
func OpenSaved(save func(*os.File) error, keys [][]byte) (*Database, error) {
	scratch := &Database{}
	if err := scratch.createTemporary(); err != nil {
		return nil, err
	}
	if err := save(scratch.file); err != nil {
		scratch.Close()
		return nil, err
	}
	d, err := Open(scratch.file, keys)
	if err != nil {
		scratch.Close()
		return nil, err
	}
	d.temporary = scratch.temporary
	return d, nil
}

// checkHash does as `etcdutl snapshot restore` does: a snapshot is whole
// sectors of database, followed by their SHA-256.
func (d *Database) checkHash() error {
	switch {
	case d.Bytes == 0:
		return fmt.Errorf("it is empty: %w", ErrDamaged)
	case d.Bytes%sector != sha256.Size || d.Bytes < sector:
		return fmt.Errorf("it does not end in a hash, "+
			"so it is truncated or was not made by `etcdctl snapshot save`: %w", ErrDamaged)
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, d.database()); err != nil {
		return err
	}
	want := make([]byte, sha256.Size)
	if _, err := d.file.ReadAt(want, d.Bytes-sha256.Size); err != nil {
		return err
	}
	if !bytes.Equal(hash.Sum(nil), want) {
		return fmt.Errorf("its SHA-256 does not match its content: %w", ErrDamaged)
	}
	hash.Write(want)
	d.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return nil
}

// database is the file without its hash.
func (d *Database) database() *io.SectionReader {
	return io.NewSectionReader(d.file, 0, d.Bytes-d.Bytes%sector)
}

func (d *Database) view(read func(*bolt.Tx) error) (err error) {
	// bbolt maps the file and trusts what it finds there.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errBrokenPages
		}
	}()
	if d.db != nil {
		return d.db.View(read)
	}
	d.db, err = bolt.Open(d.file.Name(), 0, &bolt.Options{
		ReadOnly: true,
		Timeout:  5 * time.Second,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return d.file, nil },
	})
	switch {
	case errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("this process may not map its %d MiB into memory (raise `ulimit -v`, or use another machine): %w",
			d.Bytes>>20, err)
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("another process, such as a running etcd, has it locked; stop that, or give a copy")
	case errors.As(err, new(syscall.Errno)):
		return fmt.Errorf("this machine cannot open it: %w", err)
	case err != nil:
		return fmt.Errorf("its database does not open (%w): %w", err, ErrDamaged)
	}
	return d.db.View(read)
}

// Revision returns the revision at which etcd would start from a database, and
// leaves the file open. It touches a few pages, whatever the size.
func Revision(file *os.File) (revision int64, err error) {
	d := &Database{}
	if d.file, err = os.Open(fmt.Sprintf("/dev/fd/%d", file.Fd())); err != nil { // it may have no other name
		return 0, err
	}
	defer d.Close()
	err = d.view(func(tx *bolt.Tx) error {
		revision, err = newestRevision(tx)
		return err
	})
	return max(revision, 1), err
}
