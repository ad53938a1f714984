package catalog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
)

// The plugin reads both files, inside Velero's Pod.
func TestNoSmallSideFileTakesMuchMemory(t *testing.T) {
	source := &Source{path: t.TempDir(), Backup: &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
	volumes := func() error { _, err := source.Volumes(t.Context()); return err }
	clusters := func() error { _, err := source.HostedClusters(t.Context()); return err }
	for name, tc := range map[string]struct {
		file, json string
		read       func() error
	}{
		"many volumes": {"b-volumeinfo.json.gz", "[" + strings.Repeat("{},", 500_000) + "{}]", volumes},
		"many names":   {"b-resource-list.json.gz", `{"v1/Pod":[` + strings.Repeat(`"",`, 5_000_000) + `""]}`, clusters},
		"a long name":  {"b-resource-list.json.gz", `{"v1/Pod":["` + strings.Repeat("a", 70<<20) + `"]}`, clusters},
	} {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := strings.NewReader(tc.json).WriteTo(w)
		if err := errors.Join(err, w.Close(), os.WriteFile(filepath.Join(source.path, tc.file), packed.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err = tc.read()
		runtime.ReadMemStats(&after)
		if took := (after.TotalAlloc - before.TotalAlloc) >> 20; !errors.Is(err, archive.ErrLimit) || took > 256 {
			t.Errorf("%s: %d KB took %d MiB, and gave %v", name, packed.Len()/1000, took, err)
		}
	}
}
