package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// locationOrError is a storage location, or the reason why it cannot be used.
type locationOrError struct {
	location *objectstore.Location
	err      error
}

// AskStore calls ask with the backup's storage location and a deadline. A store
// that misses it is asked no more, which spares the next hundred clusters the wait.
func (s *Source) AskStore(ctx context.Context, ask func(context.Context, *objectstore.Location) error) error {
	location, err := s.Location(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.velero.StallTimeout)
	defer cancel()
	if err = ask(ctx, location); err != nil && ctx.Err() != nil {
		s.velero.mu.Lock()
		defer s.velero.mu.Unlock()
		s.velero.stores[s.locationKey()] = locationOrError{err: err}
	}
	return err
}

// OpenSnapshot streams an etcd snapshot from the backup's storage location. A
// DownloadRequest cannot reach one, so this needs the location's credential.
func (s *Source) OpenSnapshot(ctx context.Context, url string) (io.ReadCloser, error) {
	if s.velero == nil {
		return s.openCopiedSnapshot(url)
	}
	location, err := s.Location(ctx)
	if err != nil {
		return nil, err
	}
	key, err := location.Key(url)
	if err != nil {
		return nil, err
	}
	ctx, watched := watch(ctx, s.velero.StallTimeout)
	if watched.body, err = location.Get(ctx, key); err != nil {
		watched.Close()
		return nil, err
	}
	return watched, nil
}

// openCopiedSnapshot opens an etcd snapshot in a copy of the backup's folder.
// The URL comes from the backup, so it may not lead out of that folder.
func (s *Source) openCopiedSnapshot(url string) (io.ReadCloser, error) {
	if s.Backup == nil {
		return nil, errors.New("it is not in the tarball")
	}
	folder := "/backups/" + s.Backup.Name + "/"
	at := strings.LastIndex(url, folder)
	if at < 0 {
		return nil, errors.New("it is not in the backup's folder")
	}
	name := url[at+len(folder):]
	file, err := os.OpenInRoot(s.path, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("this copy of the backup's folder lacks %s", name)
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (s *Source) locationKey() client.ObjectKey {
	return client.ObjectKey{Namespace: s.Backup.Namespace, Name: s.Backup.Spec.StorageLocation}
}

// Location opens the backup's storage location, once for all its backups.
func (s *Source) Location(ctx context.Context) (*objectstore.Location, error) {
	if s.velero == nil {
		return nil, ErrTarballOnly
	}
	s.velero.mu.Lock()
	defer s.velero.mu.Unlock()
	known, ok := s.velero.stores[s.locationKey()]
	if !ok {
		known.location, known.err = s.velero.openStore(ctx, s.locationKey())
		if s.velero.stores == nil {
			s.velero.stores = map[client.ObjectKey]locationOrError{}
		}
		s.velero.stores[s.locationKey()] = known
	}
	return known.location, known.err
}

func (v *Velero) openStore(ctx context.Context, name client.ObjectKey) (*objectstore.Location, error) {
	ctx, cancel := context.WithTimeout(ctx, v.StallTimeout)
	defer cancel()
	location := &velerov1.BackupStorageLocation{}
	if err := v.Client.Get(ctx, name, location); err != nil {
		return nil, fmt.Errorf("reading BackupStorageLocation %s: %w", name, err)
	}
	bundle, err := v.caBundle()
	if err != nil {
		return nil, err
	}
	return objectstore.Workstation{CABundle: bundle, InsecureTLS: v.InsecureTLS}.Open(ctx, v.Client, location)
}
