package etcd

import (
	"context"
	"errors"
	"fmt"
	"path"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

var errUnusable = errors.New("the snapshot cannot be used")

// OpenLocation opens the storage location that holds a backup.
func OpenLocation(ctx context.Context, c client.Reader, backup *velerov1.Backup) (*objectstore.Location, error) {
	location, err := kube.Get[velerov1.BackupStorageLocation](ctx, c, backup.Namespace, backup.Spec.StorageLocation)
	if err != nil {
		return nil, err
	}
	return objectstore.Open(ctx, c, location)
}

// checkUpload asks the store whether HyperShift's snapshot is there, in the cluster's own folder.
func (r Request) checkUpload(ctx context.Context, url string) error {
	location, err := OpenLocation(ctx, r.Client, r.Backup)
	if err != nil {
		return err
	}
	key, err := location.Key(url)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnusable, err)
	}
	if folder := Folder(location, r.Backup.Name, r.ControlPlane); path.Dir(key) != folder {
		return fmt.Errorf("%w: %s is not in this cluster's folder %s", errUnusable, key, folder)
	}
	size, err := location.Size(ctx, key)
	if err == nil && size == 0 {
		err = fmt.Errorf("%w: %s is empty", errUnusable, key)
	}
	return err
}
