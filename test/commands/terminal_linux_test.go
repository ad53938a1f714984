//go:build e2e

package commands

import (
	"io"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// onTerminal returns what a command prints to a pseudo-terminal.
func (s shell) onTerminal(args ...string) string {
	screen, terminal := cluster.Terminal(s.t)
	cmd := s.command(args...)
	cmd.Stdout = terminal
	cluster.Must(s.t, cmd.Start())
	terminal.Close()
	out, _ := io.ReadAll(screen) // ends in EIO when the command does
	_ = cmd.Wait()
	return string(out)
}

func TestColourIsOursAndOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{})
	hosted.HostedCluster().Object["spec"].(map[string]any)["sshKey"] = map[string]any{"name": "\x1b]0;title\a"}
	sh := shell{t: t, stdin: archivetest.Tarball(t, hosted.Objects...)}
	if out := sh.onTerminal("check", "-"); !strings.Contains(out, "\x1b[1;31mNOT RESTORABLE\x1b[0m") || strings.Contains(out, "\x1b]") {
		t.Errorf("%q", out)
	}
	sh.says(1, words("check -"), `\x1b]0;title\a`)
	sh.env = []string{"NO_COLOR=1"}
	if out := sh.onTerminal("check", "-"); !strings.Contains(out, "NOT RESTORABLE") || strings.Contains(out, "\x1b") {
		t.Errorf("%q", out)
	}
}
