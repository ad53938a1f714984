//go:build e2e

package ship

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

var shortNames = []string{"hcpdr", "kubectl-hcpdr", "oc-hcpdr"}

// expectCalled asks a command for help, whose usage and examples must spell it as it was typed.
func expectCalled(t *testing.T, cmd *exec.Cmd, typed string) {
	t.Helper()
	cmd.Args = append(cmd.Args, "restore", "--help")
	help := output(t, cmd)
	if !strings.Contains(help, "Usage:\n  "+typed+" restore ") || !strings.Contains(help, "\n  "+typed+" restore --all") {
		t.Errorf("%s does not call itself so:\n%s", typed, help)
	}
}

func TestInstallGivesTheBinaryEachName(t *testing.T) {
	dir, bin := checkout(t), filepath.Join(t.TempDir(), "new bin")
	// The second time is an upgrade.
	for range 2 {
		output(t, command(t, dir, "make", "install", "VERSION="+version, "BINDIR="+bin))
	}
	for _, name := range []string{program, "hcpdr"} {
		if got := output(t, command(t, "/", filepath.Join(bin, name), "version")); got != version+"\n" {
			t.Errorf("%s has the version %q", name, got)
		}
		expectCalled(t, command(t, "/", filepath.Join(bin, name)), name)
	}

	t.Run("as a plugin", func(t *testing.T) {
		// oc is not at hand. This stands in for the way in which it runs a plugin.
		oc := filepath.Join(bin, "oc")
		cluster.Must(t, os.WriteFile(oc, []byte("#!/bin/sh\nplugin=oc-$1; shift; exec \"$plugin\" \"$@\"\n"), 0o755))
		t.Setenv("PATH", strings.Join([]string{bin, filepath.Dir(kubectl(t).Path), os.Getenv("PATH")}, ":"))
		expectCalled(t, kubectl(t, "hcpdr"), "kubectl hcpdr")
		expectCalled(t, command(t, "/", oc, "hcpdr"), "oc hcpdr")
		for _, complete := range []*exec.Cmd{
			kubectl(t, "__complete", "hcpdr", "status", "-o", ""),
			command(t, "/", filepath.Join(bin, "oc_complete-hcpdr"), "status", "-o", ""),
		} {
			if got := output(t, complete); got != "table\njson\nwide\n:4\n" {
				t.Errorf("%s offers %q", complete, got)
			}
		}
	})
}
