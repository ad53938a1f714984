package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// OpenSnapshot streams an etcd snapshot from the backup's storage location, or from a
// copy of its folder. No DownloadRequest reaches one, so this needs a credential.
func (s *Source) OpenSnapshot(ctx context.Context, url string) (io.ReadCloser, error) {
	if s.velero == nil {
		return s.openCopiedSnapshot(url)
	}
	location, err := s.Location(ctx)
	if err != nil {
		return nil, err
	}
	key, err := location.SnapshotKey(url, s.Backup.Name)
	if err != nil {
		return nil, err
	}
	return s.get(ctx, location, key)
}

// SizeOfCopiedSnapshot returns the length of an etcd snapshot in a copy of the backup's folder.
func (s *Source) SizeOfCopiedSnapshot(url string) (int64, error) {
	file, err := s.openCopiedSnapshot(url)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Seek(0, io.SeekEnd)
}

// openCopiedSnapshot opens an etcd snapshot in a copy of the backup's folder.
// The URL comes from the backup, so it may not lead out of that folder.
func (s *Source) openCopiedSnapshot(url string) (io.ReadSeekCloser, error) {
	if s.Backup == nil {
		return nil, errors.New("it is not in the tarball")
	}
	name, inFolder := hypershift.SnapshotPath(url, s.Backup.Name)
	if !inFolder {
		return nil, errors.New("it is not in the backup's folder")
	}
	file, err := os.OpenInRoot(s.path, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("this copy of the backup's folder lacks %s", name)
	} else if err != nil {
		return nil, err
	}
	return file, nil
}
