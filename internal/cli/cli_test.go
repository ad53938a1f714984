package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/install"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/version"
)

func run(stdin []byte, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = Run(args, bytes.NewReader(stdin), &out, &errs)
	return code, out.String(), errs.String()
}

func TestBareRunPrintsHelpWithoutInstall(t *testing.T) {
	code, out, _ := run(nil)
	if code != 0 || !strings.Contains(out, "Available Commands") || !strings.Contains(out, "completion") || strings.Contains(out, "install") {
		t.Errorf("exit %d:\n%s", code, out)
	}
}

func TestVersion(t *testing.T) {
	if code, out, _ := run(nil, "version"); code != 0 || out != version.String()+"\n" {
		t.Errorf("exit %d: %q", code, out)
	}
}

func TestInstall(t *testing.T) {
	dir := t.TempDir()
	if code, _, errs := run(nil, "install", dir); code != 0 {
		t.Fatalf("exit %d: %s", code, errs)
	}
	if _, err := os.Stat(filepath.Join(dir, install.Name)); err != nil {
		t.Error(err)
	}
}

func TestMistakesExitWithTwo(t *testing.T) {
	for want, args := range map[string][]string{
		"Did you mean this? version": {"verzion"},
		"version --help":             {"version", "--nope"},
		`\x1b`:                       {"version", "--\x1b[2J"},
	} {
		code, out, errs := run(nil, args...)
		if code != 2 || out != "" || !strings.Contains(errs, want) {
			t.Errorf("%q: exit %d, stdout %q, stderr %q", args, code, out, errs)
		}
	}
}
