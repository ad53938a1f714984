package catalog

import (
	"context"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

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
		s.velero.stores[s.locationKey()] = opened{err: err}
	}
	return err
}
