//go:build !race

package check

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const (
	memoryCapMiB    = 256
	tarballVariable = "CHECK_TEST_TARBALL"
)

// Each tarball is checked by a new process, whose peak is then its own.
func TestNoSmallTarballTakesMuchMemory(t *testing.T) {
	if path := os.Getenv(tarballVariable); path != "" {
		checkAndPrintPeak(t, path)
		return
	}
	const clusters, pools = "hostedclusters.hypershift.openshift.io", "nodepools.hypershift.openshift.io"
	list := func(n int, value string) string {
		return `{"spec":{"clusterName":"hosted","x":[` + strings.Repeat(value+",", n) + `0]}}`
	}
	text := func(n int, char string) string { return `{"data":{"x":"` + strings.Repeat(char, n) + `"}}` }
	const refused, read = true, false
	for name, tc := range map[string]struct {
		resource, json string
		count          int
		refused        bool
	}{
		"ten million maps":           {clusters, list(10_000_000, "{}"), 1, refused},
		"many maps in a legal size":  {clusters, list(200_000, `{"":0}`), 1, refused},
		"many maps in an annotation": {clusters, text(1_000_000, `\u007b},`), 1, refused},
		"many pools of many maps":    {pools, list(2_000, `{"":0}`), 500, refused},
		"many large objects":         {"agents.agent-install.openshift.io", text(1<<20, "a"), 100, refused},
		"many keys":                  {"configmaps", `{"data":{` + strings.Repeat(`"a.crt":"a",`, 800_000) + `"b":""}}`, 1, refused},
		"a ConfigMap past its size":  {"configmaps", text(11<<20, "a"), 1, refused},
		"just within the limits":     {pools, list(40_000, `{"":0}`), 4, read},
		"a full, escaped ConfigMap":  {"configmaps", text(1<<20, `\u003c`), 2, read},
		"a ConfigMap full of braces": {"configmaps", text(1<<19, "{,"), 1, read},
		"an aggregated API's object": {"sboms.example.com", list(10_000_000, "{}"), 2, read},
		"a kubeconfig of many maps": {"configmaps",
			`{"data":{"ca.crt":"","kubeconfig":"[` + strings.Repeat("{},", 3_000_000) + `]"}}`, 1, read},
	} {
		t.Run(name, func(t *testing.T) {
			var tarball bytes.Buffer
			w := archivetest.NewWriter(t, &tarball)
			w.Add(fixture.New(fixture.Options{}).Objects...)
			for i := range tc.count {
				w.File(fmt.Sprintf("resources/%s/namespaces/clusters/x%d.json", tc.resource, i), []byte(tc.json))
			}
			w.Close()
			path := filepath.Join(t.TempDir(), "backup.tar.gz")
			if err := os.WriteFile(path, tarball.Bytes(), 0o600); err != nil {
				t.Fatal(err)
			}
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestNoSmallTarballTakesMuchMemory$")
			cmd.Env = append(os.Environ(), tarballVariable+"="+path, "GOGC=100", "GOMEMLIMIT=off")
			out, err := cmd.CombinedOutput()
			var wasRefused bool
			var peakKiB int
			if _, scanErr := fmt.Sscan(string(out), &wasRefused, &peakKiB); err != nil || scanErr != nil {
				t.Fatalf("%v: %s", errors.Join(err, scanErr), out)
			}
			t.Logf("%d KB took %d MiB", tarball.Len()/1000, peakKiB>>10)
			if wasRefused != tc.refused || peakKiB>>10 > memoryCapMiB {
				t.Errorf("want refused %v within %d MiB, got %v and %d MiB", tc.refused, memoryCapMiB, wasRefused, peakKiB>>10)
			}
		})
	}
}

func checkAndPrintPeak(t *testing.T, path string) {
	source, err := catalog.Local(path, nil)
	if err == nil {
		_, err = Backup(t.Context(), source, Options{Now: time.Now()})
	}
	if err != nil && !errors.Is(err, archive.ErrLimit) {
		t.Fatal(err)
	}
	// The peak that wait4 reports includes the parent's, from before exec.
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fmt.Println(err != nil, strings.Fields(peak)[0])
}
