//go:build e2e

package ship

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestInstallGivesTheBinaryBothNames(t *testing.T) {
	dir, bin := checkout(t), filepath.Join(t.TempDir(), "new bin")
	// The second time is an upgrade.
	for range 2 {
		output(t, command(t, dir, "make", "install", "VERSION="+version, "BINDIR="+bin))
	}
	for _, name := range []string{program, "hcpdr"} {
		if got := output(t, command(t, "/", filepath.Join(bin, name), "version")); got != version+"\n" {
			t.Errorf("%s has the version %q", name, got)
		}
		if help := output(t, command(t, "/", filepath.Join(bin, name), "check", "--help")); !strings.Contains(help, name+" check") {
			t.Errorf("%s does not call itself so:\n%s", name, help)
		}
	}
}
