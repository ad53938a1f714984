package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// store is a storage location, or the reason why it cannot be used.
type store struct {
	location *objectstore.Location
	err      error
	// onlySigned says that a signed URL has served where the location did not.
	onlySigned atomic.Bool
	// silence is the error of a Velero that has signed no URL.
	silence atomic.Pointer[error]
}

func (s *Source) locationKey() client.ObjectKey {
	return client.ObjectKey{Namespace: s.Backup.Namespace, Name: s.Backup.Spec.StorageLocation}
}

// store opens the backup's storage location, once for all its backups.
func (s *Source) store(ctx context.Context) *store {
	v := s.velero
	if v.Bucket != nil {
		return &store{location: v.Bucket}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.stores == nil {
		v.stores = map[client.ObjectKey]*store{}
	}
	if v.stores[s.locationKey()] == nil {
		location, err := v.openStore(ctx, s.locationKey())
		if kube.MayPass(err) && ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
			return &store{err: err}
		}
		v.stores[s.locationKey()] = &store{location: location, err: err}
	}
	return v.stores[s.locationKey()]
}

// Location returns the backup's storage location.
func (s *Source) Location(ctx context.Context) (*objectstore.Location, error) {
	if s.velero == nil {
		return nil, ErrTarballOnly
	}
	store := s.store(ctx)
	return store.location, store.err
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
	if err = ask(ctx, location); err != nil && ctx.Err() != nil && s.velero.Bucket == nil {
		s.velero.mu.Lock()
		defer s.velero.mu.Unlock()
		s.velero.stores[s.locationKey()] = &store{err: err}
	}
	return err
}

// ReadOnlyRemedy goes with WhyReadOnly.
const ReadOnlyRemedy = "let the storage location's credential write below restores/. The location's accessMode may stay ReadOnly"

// WhyReadOnly returns an error if Velero is known to be unable to write a Restore's files.
func (s *Source) WhyReadOnly(ctx context.Context) error {
	err := s.AskStore(ctx, func(ctx context.Context, location *objectstore.Location) error {
		if location.Borrowed {
			return nil
		}
		return location.TryWriting(ctx)
	})
	if !errors.Is(err, objectstore.ErrDenied) {
		return nil
	}
	return fmt.Errorf("Velero keeps a Restore's operations in the bucket, and would forget them, "+
		"so nothing would release the cluster "+
		"or turn auto-repair back on (%w)", err)
}

func (v *Velero) openStore(ctx context.Context, name client.ObjectKey) (*objectstore.Location, error) {
	ctx, cancel := context.WithTimeout(ctx, v.StallTimeout)
	defer cancel()
	location := &velerov1.BackupStorageLocation{}
	if err := v.Client.Get(ctx, name, location); err != nil {
		return nil, fmt.Errorf("reading BackupStorageLocation %s: %w", name, err)
	}
	if v.inPlugin {
		return objectstore.Open(ctx, v.Client, location)
	}
	workstation, err := v.workstation()
	if err != nil {
		return nil, err
	}
	return workstation.Open(ctx, v.Client, location)
}

func (v *Velero) workstation() (objectstore.Workstation, error) {
	bundle, err := v.caBundle()
	return objectstore.Workstation{CABundle: bundle, InsecureTLS: v.InsecureTLS, Outside: v.Outside, Token: v.token}, err
}
