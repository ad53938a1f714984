package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// maxURLLength is the limit that HyperShift's CRDs put on restoreSnapshotURL.
const maxURLLength = 1024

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

// locate returns the key of a snapshot that exists in the location and, if
// folder is given, directly in that.
func locate(ctx context.Context, location *objectstore.Location, url, folder string) (string, error) {
	key, err := location.Key(url)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errUnusable, err)
	}
	if folder != "" && path.Dir(key) != folder {
		return "", fmt.Errorf("%w: %s is not in this cluster's folder %s", errUnusable, key, folder)
	}
	size, err := location.Size(ctx, key)
	if err == nil && size == 0 {
		err = fmt.Errorf("%w: %s is empty", errUnusable, key)
	}
	return key, err
}

// Sign returns the URL from which a cluster's etcd can fetch the snapshot that
// a backup recorded. Whoever may edit a HostedCluster can forge a record, so
// nothing outside the location is signed.
func Sign(ctx context.Context, location *objectstore.Location, record *hypershift.Record, controlPlane string, life time.Duration) (objectstore.Signed, error) {
	folder := ""
	if !record.Upstream {
		folder = Folder(location, record.Backup, controlPlane)
	}
	key, err := locate(ctx, location, record.SnapshotURL, folder)
	if err != nil {
		return objectstore.Signed{}, err
	}
	return signKey(ctx, location, key, life)
}

// TrySigning signs the key that a snapshot is going to have, to find on the day
// of the backup what would stop its restore.
func TrySigning(ctx context.Context, location *objectstore.Location, backup, controlPlane string, life time.Duration) error {
	// HyperShift names the file by the time in seconds.
	_, err := signKey(ctx, location, fmt.Sprintf("%s/%d.db", Folder(location, backup, controlPlane), time.Now().Unix()), life)
	return err
}

func signKey(ctx context.Context, location *objectstore.Location, key string, life time.Duration) (objectstore.Signed, error) {
	signed, err := location.Sign(ctx, key, life)
	switch {
	case err != nil:
		return objectstore.Signed{}, err
	case !strings.HasPrefix(signed.URL, "https://"):
		return objectstore.Signed{}, fmt.Errorf("HyperShift fetches a snapshot over https only, and BackupStorageLocation %s is not served that way; give it an https s3Url or publicUrl", location.Name)
	case len(signed.URL) > maxURLLength:
		return objectstore.Signed{}, fmt.Errorf("the signed URL has %d characters, and HyperShift allows %d; give BackupStorageLocation %s a long-lived key, as a session token is part of the URL, or shorten its prefix or the backup's name",
			len(signed.URL), maxURLLength, location.Name)
	}
	return signed, nil
}

// HasSnapshot reports whether a backup's folder holds a snapshot of a control
// plane. upstreams says that one taken by upstream's plugin would be its.
func HasSnapshot(ctx context.Context, location *objectstore.Location, backup, controlPlane string, upstreams bool) (bool, error) {
	folder := Folder(location, backup, controlPlane)
	found, err := location.HasFiles(ctx, folder)
	if found || err != nil || !upstreams {
		return found, err
	}
	return location.HasFiles(ctx, path.Dir(folder))
}
