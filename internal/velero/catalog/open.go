package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
)

// kept is what has been read of one backup.
type kept struct {
	inventory kube.Once[*archived.Inventory]
	volumes   kube.Once[[]Volume]
	objects   kube.Once[[]ListedCluster]
}

// kept forgets at once, unless the Velero has KeepOpened.
func (s *Source) kept() *kept {
	if s.velero == nil || !s.velero.KeepOpened {
		return &kept{}
	}
	k, _ := s.velero.opened.Get(s.Backup.Namespace+"/"+s.Backup.Name+"/"+string(s.Backup.UID), func() (*kept, error) {
		return &kept{}, nil
	})
	return k
}

// Open reads a backup's objects. With contents, its ConfigMaps and immutable
// Secrets can be compared with live ones.
func (s *Source) Open(ctx context.Context, contents bool) (*archived.Inventory, error) {
	options := archived.Options{Contents: contents || s.velero != nil && s.velero.KeepOpened}
	return s.kept().inventory.Get(func() (*archived.Inventory, error) {
		return retrying(ctx, s, func() (*archived.Inventory, error) {
			return archived.Load(func(visit archive.Visitor) (archive.Summary, error) {
				return s.Read(ctx, visit)
			}, options)
		})
	})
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
