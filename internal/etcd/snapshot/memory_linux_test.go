package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	model "github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
)

func TestALackOfMemoryIsNoDamage(t *testing.T) {
	// A sparse file, larger than this process may map.
	const limit = 256 << 30
	path := filepath.Join(t.TempDir(), "db")
	var before syscall.Rlimit
	err := errors.Join(os.WriteFile(path, model.Database(t, model.Object("pods/ns/a")), 0o600), os.Truncate(path, limit), syscall.Getrlimit(syscall.RLIMIT_AS, &before))
	file, openErr := os.Open(path)
	if err := errors.Join(err, openErr, syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: min(limit, before.Cur), Max: before.Max})); err != nil {
		t.Fatal(err)
	}
	_, err = OpenMember(file, nil)
	if err := syscall.Setrlimit(syscall.RLIMIT_AS, &before); err != nil {
		t.Fatal(err)
	}
	if !errors.Is(err, syscall.ENOMEM) || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "ulimit") {
		t.Errorf("got %v", err)
	}
}
