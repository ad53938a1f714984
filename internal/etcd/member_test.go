package etcd

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
)

func chunksOf(chunks ...string) func() ([]byte, error) {
	return func() ([]byte, error) {
		if len(chunks) == 0 {
			return nil, io.EOF
		}
		next := chunks[0]
		chunks = chunks[1:]
		return []byte(next), nil
	}
}

func TestSnapshotMustEndWithItsOwnHash(t *testing.T) {
	hash := func(s string) string { sum := sha256.Sum256([]byte(s)); return string(sum[:]) }
	for name, chunks := range map[string][]string{
		"sound":         {"data", "base", hash("database")},
		"a changed bit": {"data", "bbse", hash("database")},
		"a lost chunk":  {"data", hash("database")},
		"no hash":       {"data", "base"},
		"a hash alone":  {hash("")},
		"nothing":       {},
	} {
		var out bytes.Buffer
		size, sum, err := copySnapshot(&out, chunksOf(chunks...))
		whole := strings.Join(chunks, "")
		if (err == nil) != (name == "sound") || err == nil && (out.String() != whole || size != int64(len(whole)) || sum != fmt.Sprintf("%x", hash(whole))) {
			t.Errorf("%s: %d bytes, %s, %v", name, size, sum, err)
		}
	}
}

func TestALocalFaultIsNotTheMembers(t *testing.T) {
	_, closed := io.Pipe()
	closed.Close()
	if _, _, err := copySnapshot(closed, chunksOf("data")); !errors.Is(err, errWrite) {
		t.Errorf("got %v", err)
	}
}

func TestTheTemporaryFileHasNoNameToOutliveUs(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	file, err := namelessFile()
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if left, _ := filepath.Glob(dir + "/*"); len(left) > 0 {
		t.Errorf("the folder holds %q", left)
	}
}
