package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

var errUnusable = errors.New("the snapshot cannot be used")

// OpenLocation opens the storage location that holds a backup.
func OpenLocation(ctx context.Context, c client.Reader, backup *velerov1.Backup) (*objectstore.Location, error) {
	var location velerov1.BackupStorageLocation
	key := client.ObjectKey{Namespace: backup.Namespace, Name: backup.Spec.StorageLocation}
	if err := c.Get(ctx, key, &location); err != nil {
		return nil, fmt.Errorf("reading BackupStorageLocation %s: %w", key, err)
	}
	return objectstore.Open(ctx, c, &location)
}

// locate returns the key of a snapshot that exists in the location, directly in
// folder.
func locate(ctx context.Context, location *objectstore.Location, url, folder string) (string, error) {
	key, err := location.Key(url)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errUnusable, err)
	}
	if path.Dir(key) != folder {
		return "", fmt.Errorf("%w: %s is not in this cluster's folder %s", errUnusable, key, folder)
	}
	size, err := location.Size(ctx, key)
	if err == nil && size == 0 {
		err = fmt.Errorf("%w: %s is empty", errUnusable, key)
	}
	return key, err
}

// TrySigning signs the key that a snapshot is going to have, to find on the day
// of the backup what would stop its restore.
func TrySigning(ctx context.Context, location *objectstore.Location, backup, controlPlane string, life time.Duration) error {
	// HyperShift names the file by the time in seconds.
	_, err := location.Sign(ctx, fmt.Sprintf("%s/%d.db", Folder(location, backup, controlPlane), time.Now().Unix()), life)
	return err
}
