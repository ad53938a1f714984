//go:build e2e

package rehearsal

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/kopia"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// readFromAzurite copies a repository to Azurite, and reads a snapshot of junk from it.
func readFromAzurite(t *testing.T, v *cluster.Velero, folder, snapshot string) {
	azure := azurite.Start(t)
	for _, key := range v.Store.List(t, folder) {
		azure.Put(t, key, v.Store.Get(t, key))
	}
	bsl, secret := azure.Location(v.Namespace, v.Prefix)
	v.Create(t, secret)
	location, err := objectstore.Open(t.Context(), v.Client, bsl)
	cluster.Must(t, err)
	storage, err := location.Kopia(t.Context(), strings.TrimSuffix(folder, "/"))
	cluster.Must(t, err)
	repository, err := kopia.Open(t.Context(), filepath.Join(cluster.KopiaDir(t), "kopia"), storage, "static-passw0rd")
	cluster.Must(t, err)
	var file strings.Builder
	cluster.Must(t, repository.Copy(t.Context(), &file, snapshot, "data/member/snap/db"))
	if file.String() != strings.Repeat("junk", 8192) {
		t.Errorf("read %d bytes that are not the file", file.Len())
	}
	if err := repository.Copy(t.Context(), &file, snapshot, "data/absent"); !errors.Is(err, kopia.ErrNoFile) {
		t.Errorf("a file that the volume lacks: %v", err)
	}
}
