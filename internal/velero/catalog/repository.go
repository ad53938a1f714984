package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/kopia"
)

// PasswordSecret is in Velero's namespace, and has the password of every repository.
const PasswordSecret = "velero-repo-credentials"

// repositoryMarkers names a file that each uploader's repositories have.
var repositoryMarkers = map[string]string{"kopia": kopia.FormatFile, "restic": "config"}

// InBucket reports whether Velero copied the volume's files into the backup's
// storage location. A snapshot that was not moved stays where the volume is.
func (v Volume) InBucket() bool {
	return v.Method == "PodVolumeBackup" || v.Moved != volumeCopy{} && v.ForeignMover() == ""
}

// ForeignMover names the data mover that took the volume, unless that is Velero's own.
func (v Volume) ForeignMover() string {
	if v.Moved.Mover == "velero" {
		return ""
	}
	return v.Moved.Mover
}

// Repository holds the files of one namespace's volumes.
type Repository struct {
	*kopia.Repository
	velero *Velero
}

func (v Volume) uploader() string { return cmp.Or(v.Moved.Uploader, v.PodVolume.Uploader, "kopia") }

func (v Volume) repositoryFolder(location *objectstore.Location) string {
	return path.Join(location.Prefix, v.uploader(), v.Namespace)
}

// FindRepository sees that the store has the repository of a volume that is
// InBucket. It downloads nothing. One that is lost gives ErrGone.
func (s *Source) FindRepository(ctx context.Context, volume Volume) error {
	return s.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) error {
		marker, known := repositoryMarkers[volume.uploader()]
		if !known {
			return fmt.Errorf("its uploader, %q, is unknown", volume.uploader())
		}
		folder := volume.repositoryFolder(location)
		_, err := location.Size(ctx, folder+"/"+marker)
		if errors.Is(err, objectstore.ErrNotFound) {
			return fmt.Errorf("%s/%s: %w", location.Bucket, folder, ErrGone)
		}
		return err
	})
}

// Repository opens the repository of a volume that is InBucket. It sees that
// the repository exists before it needs the kopia command.
func (s *Source) Repository(ctx context.Context, volume Volume) (*Repository, error) {
	if err := s.FindRepository(ctx, volume); err != nil {
		return nil, err
	}
	if volume.uploader() != "kopia" {
		return nil, fmt.Errorf("it was written by %s, and only kopia's are read", volume.uploader())
	}
	location, err := s.Location(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := s.velero.patiently(ctx)
	defer cancel()
	program, err := kopia.Find()
	if err != nil {
		return nil, err
	}
	password, err := s.password(ctx)
	if err != nil {
		return nil, err
	}
	storage, err := location.Kopia(ctx, volume.repositoryFolder(location))
	if err != nil {
		return nil, err
	}
	opened, err := kopia.Open(ctx, program, storage, password)
	if err != nil {
		return nil, err
	}
	return &Repository{opened, s.velero}, nil
}

// defaultPassword is the one that Velero gives its repositories, unless someone has chosen another.
const defaultPassword = "static-passw0rd"

func (s *Source) password(ctx context.Context) (string, error) {
	if s.velero.Bucket != nil {
		return cmp.Or(os.Getenv("KOPIA_PASSWORD"), defaultPassword), nil
	}
	var secret corev1.Secret
	if err := s.velero.Client.Get(ctx, client.ObjectKey{Namespace: s.Backup.Namespace, Name: PasswordSecret}, &secret); err != nil {
		return "", fmt.Errorf("reading its password: %w", err)
	}
	if password := strings.TrimSpace(string(secret.Data["repository-password"])); password != "" {
		return password, nil
	}
	return "", kopia.ErrPassword
}

// patiently bounds a step that shows no progress.
func (v *Velero) patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, v.StallTimeout,
		fmt.Errorf("the repository did not answer within %s (--download-timeout)", v.StallTimeout))
}

// OpenFile streams one file of a volume, once it has seen that the store has
// all the others. Reading it may give the errors of package kopia.
func (r *Repository) OpenFile(ctx context.Context, volume Volume, file string) (io.ReadCloser, error) {
	verifying, cancel := r.velero.patiently(ctx)
	defer cancel()
	if err := r.Verify(verifying, volume.Handle()); err != nil {
		return nil, err
	}
	ctx, watched := watch(ctx, r.velero.StallTimeout)
	reader, writer := io.Pipe()
	watched.body = reader
	go func() { writer.CloseWithError(r.Copy(ctx, writer, volume.Handle(), file)) }()
	return watched, nil
}
