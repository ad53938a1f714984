package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// file is one of those that Velero keeps of a backup or a restore.
type file struct {
	// path is below the location's prefix, with NAME for the backup's or the restore's.
	path string
	// kind is empty if no DownloadRequest serves the file.
	kind velerov1.DownloadTargetKind
}

var (
	description       = file{path: "backups/NAME/velero-backup.json"}
	tarball           = file{"backups/NAME/NAME.tar.gz", velerov1.DownloadTargetKindBackupContents}
	resourceList      = file{"backups/NAME/NAME-resource-list.json.gz", velerov1.DownloadTargetKindBackupResourceList}
	volumeInfo        = file{"backups/NAME/NAME-volumeinfo.json.gz", velerov1.DownloadTargetKindBackupVolumeInfos}
	restoreResults    = file{"restores/NAME/restore-NAME-results.gz", velerov1.DownloadTargetKindRestoreResults}
	restoreOperations = file{
		"restores/NAME/restore-NAME-itemoperations.json.gz", velerov1.DownloadTargetKindRestoreItemOperations,
	}

	// byMethod has the file from which Velero restores the volumes of a method.
	byMethod = map[string]file{
		"PodVolumeBackup": {path: "backups/NAME/NAME-podvolumebackups.json.gz"},
		"NativeSnapshot":  {"backups/NAME/NAME-volumesnapshots.json.gz", velerov1.DownloadTargetKindBackupVolumeSnapshots},
	}
)

func (f file) of(name string) string { return strings.ReplaceAll(f.path, "NAME", name) }

func (f file) keyIn(location *objectstore.Location, name string) string {
	return path.Join(location.Prefix, f.of(name))
}

// fromStore gives an error of objectstore the meaning that it has here.
func fromStore(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, objectstore.ErrNotFound):
		return fmt.Errorf("%w (%w)", ErrGone, err)
	}
	return accessError{err}
}

func (s *Source) open(ctx context.Context, f file) (body io.ReadCloser, err error) {
	switch {
	case s.Backup == nil:
		return nil, ErrTarballOnly
	case s.velero == nil:
		return os.Open(filepath.Join(s.path, path.Base(f.of(s.Backup.Name))))
	}
	err = s.eitherWay(ctx, f, func(location *objectstore.Location, key string) (err error) {
		body, err = s.get(ctx, location, key)
		return err
	}, func() (err error) {
		body, err = s.velero.download(ctx, s.Backup, f.kind, false)
		return err
	})
	return body, err
}

// eitherWay reaches a file directly if the location opens with Velero's credential. Whoever
// may not read that, or cannot use it from here, has Velero sign a URL.
func (s *Source) eitherWay(
	ctx context.Context, f file, directly func(*objectstore.Location, string) error, signed func() error,
) error {
	store := s.store(ctx)
	direct := store.err
	if direct == nil && (f.kind == "" || !store.location.Borrowed && !store.onlySigned.Load()) {
		direct = fromStore(directly(store.location, f.keyIn(store.location, s.Backup.Name)))
		if !errors.Is(direct, ErrNoAccess) {
			return direct
		}
	}
	if f.kind == "" && errors.Is(direct, objectstore.ErrProvider) {
		return nil // no credential would let anyone ask
	}
	if f.kind == "" || s.velero.Bucket != nil || ctx.Err() != nil {
		return accessError{cmp.Or(direct, ctx.Err())}
	}
	switch err := signed(); {
	case err == nil:
		store.onlySigned.Store(true)
		return nil
	case errors.Is(err, ErrGone):
		return err
	case direct != nil && !errors.Is(direct, objectstore.ErrProvider) && !apierrors.IsNotFound(direct):
		return accessError{fmt.Errorf("%w. Reading it without Velero failed too: %w", err, direct)}
	default:
		return accessError{err}
	}
}

// get gives up on a download that has stalled.
func (s *Source) get(ctx context.Context, location *objectstore.Location, key string) (_ io.ReadCloser, err error) {
	ctx, watched := watch(ctx, s.velero.StallTimeout)
	if watched.body, err = location.Get(ctx, key); err != nil {
		watched.Close()
		return nil, err
	}
	return watched, nil
}

// FindFiles sees that the bucket still has the files from which Velero would restore
// the backup, and these volumes. It downloads nothing. One that is lost gives ErrGone.
func (s *Source) FindFiles(ctx context.Context, volumes []Volume) error {
	if s.velero == nil {
		return nil
	}
	needed := []file{description, tarball}
	for _, volume := range volumes {
		if f := cmp.Or(byMethod[volume.Method], volumeInfo); !slices.Contains(needed, f) {
			needed = append(needed, f)
		}
	}
	for _, f := range needed {
		err := s.eitherWay(ctx, f, func(_ *objectstore.Location, key string) error {
			return s.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) error {
				_, err := location.Stat(ctx, key)
				return err
			})
		}, func() error { return s.peek(ctx, f) })
		if err != nil {
			return fmt.Errorf("%s: %w", path.Base(f.of(s.Backup.Name)), err)
		}
	}
	return nil
}

// peek does not wait again for a Velero that has not answered: a hundred clusters may follow.
func (s *Source) peek(ctx context.Context, f file) error {
	store := s.store(ctx)
	if silence := store.silence.Load(); silence != nil {
		return *silence
	}
	body, err := s.velero.download(ctx, s.Backup, f.kind, true)
	if err == nil {
		body.Close()
	} else if errors.Is(err, ErrNoAnswer) {
		store.silence.Store(&err)
	}
	return err
}
