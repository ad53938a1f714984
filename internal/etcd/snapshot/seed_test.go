package snapshot

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
)

// FuzzHarmedDatabase changes bytes near the start of a page, where its layout
// is. The result must be called damaged, or else be fit for Seed: opening a
// database to write, bbolt panics on any fault where that cannot be recovered.
func FuzzHarmedDatabase(f *testing.F) {
	database := snapshottest.Database(f, slices.Repeat([]snapshottest.Record{snapshottest.Node("a", string(make([]byte, 900)))}, 40)...)
	pages := len(database) / os.Getpagesize()
	f.Add(uint8(0), uint8(0), []byte{})
	for page := range 20 {
		f.Add(uint8(page), uint8(8+page), []byte{1, 0})
	}
	f.Fuzz(func(t *testing.T, page, offset uint8, harm []byte) {
		data := bytes.Clone(database)
		copy(data[int(page)%pages*os.Getpagesize()+int(offset):], harm)
		d, err := OpenMember(bytes.NewReader(data), nil)
		if err != nil {
			if !errors.Is(err, ErrDamaged) || len(harm) == 0 {
				t.Fatal(err)
			}
			return
		}
		defer d.Close()
		folder := t.TempDir()
		if err := d.Seed(folder); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(filepath.Join(folder, MemberDatabase))
		if err != nil {
			t.Fatal(err)
		}
		seeded, err := OpenMember(file, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer seeded.Close()
		if seeded.Keys != d.Keys || seeded.Revision != d.Revision {
			t.Errorf("%d keys at revision %d became %d at %d", d.Keys, d.Revision, seeded.Keys, seeded.Revision)
		}
	})
}

func TestRevisionReadsAFileWithNoNameAndLeavesItOpen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	snapshottest.Write(t, path, slices.Values([]snapshottest.Record{snapshottest.Object("a"), snapshottest.Object("b")}))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err := errors.Join(err, os.Remove(path)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if revision, err := Revision(file); revision != 2 || err != nil {
		t.Errorf("got %d, %v", revision, err)
	}
	if _, err := file.WriteAt(make([]byte, 1<<16), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := Revision(file); !errors.Is(err, ErrDamaged) {
		t.Errorf("a file of zeros gave %v", err)
	}
}
