package install

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestInstallReplacesAnEarlierCopy(t *testing.T) {
	dir := t.TempDir()
	target := filepath.Join(dir, Name)
	if err := os.WriteFile(target, []byte("old"), 0o400); err != nil {
		t.Fatal(err)
	}
	if err := Install(dir); err != nil {
		t.Fatal(err)
	}
	self, _ := os.Executable()
	want, _ := os.ReadFile(self)
	if got, err := os.ReadFile(target); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the copy differs from the running executable (error: %v)", err)
	}
	if info, _ := os.Stat(target); info.Mode() != 0o755 {
		t.Errorf("mode is %v", info.Mode())
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestMissingFolderNamesTheRemedy(t *testing.T) {
	err := Install(filepath.Join(t.TempDir(), "absent"))
	if err == nil || !strings.Contains(err.Error(), "mount Velero's plugins volume") {
		t.Errorf("got %v", err)
	}
}

func TestFailureLeavesNoDraft(t *testing.T) {
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, Name, "in-the-way"), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := Install(dir); err == nil {
		t.Error("a folder was replaced")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}
