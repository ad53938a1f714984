//go:build e2e

// Package ship tests what is handed to users: the image, the release binaries,
// the manifests in deploy, and signed URLs against stores that verify them.
package ship

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

const (
	program = "velero-plugin-for-hypershift"
	module  = "github.com/hcp-dr/" + program
	version = "v0.0.1"
)

func TestMain(m *testing.M) {
	// No developer's own cloud settings may steer a test.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "AZURE_") {
			os.Unsetenv(name)
		}
	}
	// Nor may the variables of a make that is running these tests.
	for _, name := range []string{"MAKEFLAGS", "IMAGE", "PUSH", "PLATFORMS", "VERSION"} {
		os.Unsetenv(name)
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	cluster.Main(m)
}

func command(t *testing.T, dir, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = dir, os.Environ()
	return cmd
}

// output runs cmd, which must succeed, and returns what it printed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	cluster.Must(t, err)
	return content
}

// checkout copies the project, so that builds leave the real one alone.
func checkout(t *testing.T) string {
	t.Helper()
	root, dir := cluster.Root(t), t.TempDir()
	cluster.Must(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == ".git" || path == "dist" || path == "bin"):
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(dir, path), 0o755)
		case path == program || path == ".git" || !entry.Type().IsRegular():
			return nil
		}
		return os.WriteFile(filepath.Join(dir, path), read(t, root, path), 0o644)
	}))
	return dir
}

// standIn is a checkout whose program does nothing, and so cross-compiles in
// seconds where the plugin takes minutes.
func standIn(t *testing.T) string {
	t.Helper()
	dir := checkout(t)
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\n\nfunc main() {}\n"), 0o644))
	return dir
}
