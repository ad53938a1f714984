package catalog

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
)

type backupKey struct {
	types.NamespacedName
	uid types.UID
}

// Open reads a backup's objects. With contents, its ConfigMaps and immutable
// Secrets can be compared with live ones.
func (s *Source) Open(ctx context.Context, contents bool) (*archived.Inventory, error) {
	keep := s.velero != nil && s.velero.KeepOpened
	load := func() (*archived.Inventory, error) {
		return retrying(ctx, s, func() (*archived.Inventory, error) {
			read := func(visit archive.Visitor) (archive.Summary, error) { return s.Read(ctx, visit) }
			return archived.Load(read, archived.Options{Contents: contents || keep})
		})
	}
	if !keep {
		return load()
	}
	key := backupKey{types.NamespacedName{Namespace: s.Backup.Namespace, Name: s.Backup.Name}, s.Backup.UID}
	// Each backup has a lock of its own, so that several can be read at once.
	once, _ := s.velero.opened.Get(key, func() (*kube.Once[*archived.Inventory], error) { return &kube.Once[*archived.Inventory]{}, nil })
	return once.Get(load)
}

// storeError is a fault of the object store, or of the way to it.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

const (
	downloadTries = 3
	firstPause    = 300 * time.Millisecond
	// mostFailures in a row mean that the store is down. Trying each of a
	// thousand backups three times would then only delay the bad news.
	mostFailures = 2 * downloadTries
)

// retrying repeats a download after a fault of the object store.
func retrying[T any](ctx context.Context, s *Source, download func() (T, error)) (T, error) {
	for try := 1; ; try++ {
		value, err := download()
		if _, fault := errors.AsType[storeError](err); !fault {
			if err == nil && s.velero != nil {
				s.velero.failures.Store(0)
			}
			return value, err
		}
		if s.velero.failures.Add(1) > mostFailures || try == downloadTries {
			return value, err
		}
		select {
		case <-ctx.Done():
			return value, err
		case <-time.After(firstPause << try):
		}
	}
}
