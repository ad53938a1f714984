package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// The stored file's metadata repeats the record, for the process that finalizes
// the backup and must write that record again.
const (
	sizeKey     = "size"
	sumKey      = "sha256"
	revisionKey = "revision"
	versionKey  = "etcdversion"
)

// Direct is the snapshot that the plugin itself takes of one cluster for one backup.
type Direct struct {
	Client       *kube.Client
	Location     *objectstore.Location
	Backup       *velerov1.Backup
	ControlPlane string
}

// key has the UID so that a file which a dead backup of the same name left
// cannot pass for this one's.
func (d Direct) key() string {
	return path.Join(Folder(d.Location, d.Backup.Name, d.ControlPlane), string(d.Backup.UID)+".db")
}

// URL is unsigned.
func (d Direct) URL() string { return d.Location.URL(d.key()) }

// Take saves the snapshot and uploads it. It goes by way of the disk, since
// etcd holds a transaction open, and its database grows, for as long as it sends.
func (d Direct) Take(ctx context.Context) (*hypershift.Snapshot, error) {
	file, err := namelessFile()
	if err != nil {
		return nil, fmt.Errorf("making a temporary file: %w; mount a writable volume there, or point TMPDIR at one", err)
	}
	defer file.Close()
	snapshot, err := Save(ctx, d.Client, d.ControlPlane, file)
	if err != nil {
		return nil, err
	}
	err = d.Location.Upload(ctx, d.key(), file, map[string]string{
		sizeKey: strconv.FormatInt(snapshot.Size, 10), sumKey: snapshot.SHA256,
		revisionKey: strconv.FormatInt(snapshot.Revision, 10), versionKey: snapshot.EtcdVersion,
	})
	if err != nil {
		return nil, err
	}
	// This also shows that a restore may read it.
	size, err := d.Location.Size(ctx, d.key())
	if err != nil {
		return nil, err
	}
	if size != snapshot.Size {
		return nil, errors.Join(fmt.Errorf("%s had %d bytes of the %d that were sent; check the store and any proxy in front of it",
			d.URL(), size, snapshot.Size),
			d.Location.Delete(ctx, d.key()))
	}
	return &snapshot, nil
}

// TrySigning finds on the day of the backup what would stop its restore.
func (d Direct) TrySigning(ctx context.Context, life time.Duration) error {
	_, err := d.Location.Sign(ctx, d.key(), life)
	return err
}

// Stored returns what Take returned, from the store. Without a sound upload, it fails.
func (d Direct) Stored(ctx context.Context) (*hypershift.Snapshot, error) {
	info, err := d.Location.Stat(ctx, d.key())
	if err != nil {
		return nil, err
	}
	revision, err := strconv.ParseInt(info.Metadata[revisionKey], 10, 64)
	if err != nil || info.Metadata[sizeKey] != strconv.FormatInt(info.Size, 10) {
		return nil, fmt.Errorf("%s does not have the size or the metadata that it was uploaded with", d.URL())
	}
	return &hypershift.Snapshot{
		Size: info.Size, SHA256: info.Metadata[sumKey], Revision: revision, EtcdVersion: info.Metadata[versionKey],
	}, nil
}

// namelessFile returns a temporary file that cannot outlive this process, even
// if that is killed: it is large, and holds a cluster's Secrets.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "etcd-snapshot-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
