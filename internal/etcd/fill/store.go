package fill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// Access is all that a Pod needs to fetch one file. It prints without its URL.
type Access struct {
	objectstore.Signed
	CA       []byte
	Insecure bool
}

// Signer returns a new Access to the file with a key.
type Signer func(ctx context.Context, key string) (Access, error)

// SignerFor signs with a location's credential, for at most life.
func SignerFor(location *objectstore.Location, life time.Duration) Signer {
	return func(ctx context.Context, key string) (Access, error) {
		signed, err := location.Sign(ctx, key, life)
		return Access{Signed: signed, CA: location.CA, Insecure: location.Insecure}, err
	}
}

// curlConfig keeps the URL and any key off curl's command line.
func (a Access) curlConfig() []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace
	config := fmt.Appendf(nil, "url = \"%s\"\n", quote(a.URL))
	for _, name := range slices.Sorted(maps.Keys(a.Header)) {
		config = fmt.Appendf(config, "header = \"%s\"\n", quote(name+": "+a.Header.Get(name)))
	}
	if a.Insecure {
		config = append(config, "insecure\n"...)
	}
	return config
}

// Stored is what a storage location says of a recorded snapshot.
type Stored struct {
	Snapshot
	// Prefix is the location's.
	Prefix string
	// Outside says why the URL names no file of this location.
	Outside error
	Missing bool
	Access  Access
	// Unsignable says why there is no Access.
	Unsignable error
}

// Look asks a location about the snapshot in a record, and signs a URL for it.
// Hand that on only if Decide has no Refusal. An error means no answer.
func Look(
	ctx context.Context, location *objectstore.Location, record *hypershift.Record, life time.Duration,
) (*Stored, error) {
	s := &Stored{Prefix: location.Prefix}
	if s.Key, s.Outside = location.SnapshotKey(record.SnapshotURL, record.Backup); s.Outside != nil {
		return s, nil
	}
	if record.Snapshot != nil {
		s.SHA256 = record.Snapshot.SHA256
	}
	var err error
	if s.Size, err = location.Size(ctx, s.Key); errors.Is(err, objectstore.ErrNotFound) {
		s.Missing = true
		return s, nil
	} else if err != nil {
		return nil, err
	}
	if s.Access, s.Unsignable = SignerFor(location, life)(ctx, s.Key); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return s, nil
}
