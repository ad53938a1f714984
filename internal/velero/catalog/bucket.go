package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// describedAtOnce is how many of the backups' small descriptions are read side by side.
const describedAtOnce = 32

// OpenBucket makes the Velero one that has only a bucket. It returns the backup
// if the URL is that of a backup's folder, and else nil.
func (v *Velero) OpenBucket(ctx context.Context, whole objectstore.Address) (*Source, error) {
	whole.URL = strings.TrimRight(whole.URL, "/")
	folder, name := path.Split(whole.URL)
	above, ofOne := whole, false
	if above.URL, ofOne = strings.CutSuffix(folder, "/backups/"); !ofOne || strings.HasSuffix(above.URL, "/") {
		return nil, v.openURL(ctx, whole)
	}
	if err := v.openURL(ctx, above); err != nil {
		return nil, err
	}
	backup, missing := v.findInBucket(ctx, name)
	if !errors.Is(missing, ErrNotFound) {
		return v.Source(backup), missing
	}
	// A prefix may have a folder of that name too.
	if err := v.openURL(ctx, whole); err != nil {
		return nil, err
	}
	if names, err := v.Bucket.Backups(ctx); err != nil || len(names) > 0 {
		return nil, err
	}
	return nil, missing
}

func (v *Velero) openURL(ctx context.Context, address objectstore.Address) error {
	workstation, err := v.workstation()
	if err == nil {
		v.Bucket, err = workstation.OpenURL(ctx, address)
	}
	return err
}

func (v *Velero) listBucket(ctx context.Context) ([]velerov1.Backup, error) {
	names, err := v.Bucket.Backups(ctx)
	if err == nil && len(names) == 0 || errors.Is(err, objectstore.ErrNotFound) {
		return nil, fmt.Errorf("%s has no folder backups/; give the bucket and the prefix of Velero's storage location", v.Bucket)
	} else if err != nil {
		return nil, err
	}
	all := make([]velerov1.Backup, len(names))
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(describedAtOnce)
	for i, name := range names {
		reading.Go(func() error {
			backup, err := v.findInBucket(ctx, name)
			if err == nil {
				all[i] = *backup
			} else if !errors.Is(err, ErrNoAccess) {
				return nil // Velero would not list it either: it is being written, or is no backup
			}
			return err
		})
	}
	err = reading.Wait()
	return slices.DeleteFunc(all, func(b velerov1.Backup) bool { return b.Name == "" }), err
}

func (v *Velero) findInBucket(ctx context.Context, name string) (*velerov1.Backup, error) {
	backup, err := v.Source(&velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name}}).InBucket(ctx)
	if errors.Is(err, ErrGone) {
		err = fmt.Errorf("%w backup %q in %s", ErrNotFound, name, v.Bucket)
	}
	return backup, err
}

// InBucket returns the Backup as the bucket describes it, which is all that another
// management cluster will know. No DownloadRequest serves that file.
func (s *Source) InBucket(ctx context.Context) (*velerov1.Backup, error) {
	if s.velero == nil {
		return s.Backup, nil
	}
	var data []byte
	err := s.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) error {
		body, err := location.Get(ctx, description.keyIn(location, s.Backup.Name))
		if err == nil {
			defer body.Close()
			data, err = io.ReadAll(io.LimitReader(body, maxDescriptionBytes))
		}
		return err
	})
	if err != nil {
		return nil, fromStore(err)
	}
	backup, err := decodeBackup(data)
	if err != nil || backup.Name != s.Backup.Name {
		return nil, fmt.Errorf("the velero-backup.json of %s does not describe that backup", s)
	}
	return backup, nil
}

// maxDescriptionBytes is the most that an API server takes in one request.
const maxDescriptionBytes = 3 << 20

func decodeBackup(data []byte) (*velerov1.Backup, error) {
	backup := &velerov1.Backup{}
	if json.Unmarshal(data, backup) != nil || len(validation.IsDNS1123Subdomain(backup.Name)) > 0 {
		return nil, errors.New("is not a Backup object")
	}
	return backup, nil
}
