package cluster

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// HasCommit reports whether this checkout's history has a commit.
func HasCommit(t testing.TB, commit string) bool {
	t.Helper()
	return exec.Command("git", "-C", Root(t), "cat-file", "-e", commit+"^{commit}").Run() == nil
}

// PluginOf builds the binary of one of this project's commits, alone in a folder.
func PluginOf(t testing.TB, commit string) string {
	t.Helper()
	source, binary := t.TempDir(), filepath.Join(t.TempDir(), pluginName)
	what, tarball := "building the plugin of commit "+commit, filepath.Join(source, "source.tar")
	prepare(t, what, Root(t), nil, "git", "archive", "-o", tarball, commit)
	prepare(t, what, source, nil, "tar", "-xf", tarball)
	prepare(t, what, source, []string{plainPlugin.env}, "go", "build", "-trimpath", "-o", binary, ".")
	return binary
}
