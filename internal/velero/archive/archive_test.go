package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type file struct{ name, content string }

func tarOf(t testing.TB, files ...file) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Size: int64(len(f.content)), Mode: 0o644}); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write([]byte(f.content)); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func gz(data []byte) []byte {
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, _ = w.Write(data)
	_ = w.Close()
	return buf.Bytes()
}

func backup() []file {
	return []file{
		{"metadata/version", "1.1.0\n"},
		{"resources/secrets/v1-preferredversion/namespaces/clusters/pull.json", `{"a":1}`},
		{"resources/secrets/namespaces/clusters/pull.json", `{"a":1}`},
		{"resources/namespaces/v1-preferredversion/cluster/clusters.json", `{"b":2}`},
		{"resources/namespaces/cluster/clusters.json", `{"b":2}`},
		{"resources/secrets/namespaces/resources/" + strings.Repeat("n", 200) + ".json", `{"c":3}`},
	}
}

func wantItems() []string {
	return []string{`namespaces//clusters {"b":2}`, `secrets/clusters/pull {"a":1}`, "secrets/resources/" + strings.Repeat("n", 200) + ` {"c":3}`}
}

type collector []string

func (c *collector) visit(item Item) {
	*c = append(*c, item.Resource+"/"+item.Namespace+"/"+item.Name+" "+string(item.JSON))
}

func (c collector) expect(t *testing.T, want []string) {
	t.Helper()
	got := map[string]int{}
	for _, item := range c {
		got[item]++
	}
	once := map[string]int{}
	for _, item := range want {
		once[item]++
	}
	if diff := cmp.Diff(once, got); diff != "" {
		t.Errorf("visits (-want +got):\n%s", diff)
	}
}

func renamed(rename func(string) string) []file {
	files := backup()
	for i := range files {
		files[i].name = rename(files[i].name)
	}
	return files
}

func TestEveryFormOfTarballGivesEachObjectOnce(t *testing.T) {
	under := func(prefix string) []byte {
		return gz(tarOf(t, renamed(func(s string) string { return prefix + s })...))
	}
	for name, data := range map[string][]byte{
		"tar.gz":           gz(tarOf(t, backup()...)),
		"tar":              tarOf(t, backup()...),
		"compressed twice": gz(gz(tarOf(t, backup()...))),
		"padded by tar":    append(tarOf(t, backup()...), make([]byte, 9216)...),
		"dot slash":        under("./"),
		"in a folder":      under("resources/nightly/"),
		"absolute":         under("/tmp/x/"),
		"backslashes":      tarOf(t, renamed(func(s string) string { return strings.ReplaceAll(s, "/", `\`) })...),
		"macOS": tarOf(t, append(backup(),
			file{"resources/secrets/namespaces/clusters/._pull.json", "\x00\x05\x16\x07"},
			file{"__MACOSX/resources/secrets/namespaces/clusters/x.json", "\x00"},
			file{"resources/.DS_Store", "x"})...),
	} {
		t.Run(name, func(t *testing.T) {
			var got collector
			summary, err := Read(bytes.NewReader(data), DefaultLimits(), got.visit)
			if err != nil || summary.Objects != 3 || len(summary.VersionedOnly) != 0 {
				t.Fatalf("got %+v, %v", summary, err)
			}
			got.expect(t, wantItems())
		})
	}
}

func TestFolder(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "nightly")
	for _, f := range backup() {
		path := filepath.Join(dir, f.name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(f.content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(dir, filepath.Join(dir, "resources", "loop")); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, parent, filepath.Join(dir, "resources") + "/"} {
		var got collector
		if _, err := ReadPath(path, DefaultLimits(), got.visit); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		got.expect(t, wantItems())
	}
}

func TestTheCopyThatVeleroRestoresWins(t *testing.T) {
	files := []file{
		{"resources/a/v1beta1/cluster/x.json", `{"v":"old"}`},
		{"resources/a/cluster/x.json", `{"v":"plain"}`},
		{"resources/a/v1-preferredversion/cluster/x.json", `{"v":"preferred"}`},
		{"resources/a/v1-preferredversion/cluster/y.json", `{"v":"preferred"}`},
		{"resources/a/v1beta1/cluster/y.json", `{"v":"old"}`},
	}
	last := map[string]string{}
	summary, err := Read(bytes.NewReader(tarOf(t, files...)), DefaultLimits(), func(item Item) { last[item.Name] = string(item.JSON) })
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]string{"x": `{"v":"plain"}`, "y": `{"v":"preferred"}`}, last); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]Key{{Resource: "a", Name: "y"}}, summary.VersionedOnly); diff != "" {
		t.Error(diff)
	}
}

func TestAFileThatIsNoJSONObjectComesWithoutJSON(t *testing.T) {
	for _, content := range []string{"", "[]", `{"a":`, "\xef\xbb\xbf{}", "null"} {
		var got collector
		if _, err := Read(bytes.NewReader(tarOf(t, file{"resources/a/cluster/x.json", content})), DefaultLimits(), got.visit); err != nil {
			t.Fatal(err)
		}
		got.expect(t, []string{"a//x "})
	}
}

func TestEveryCutIsCalledTruncated(t *testing.T) {
	for name, data := range map[string][]byte{"tar": tarOf(t, backup()...), "tar.gz": gz(tarOf(t, backup()...))} {
		for cut := 20; cut < len(data); cut++ {
			_, err := Read(bytes.NewReader(data[:cut]), DefaultLimits(), func(Item) {})
			if err == nil || !strings.Contains(err.Error(), "truncated") {
				t.Fatalf("%s cut at %d of %d: %v", name, cut, len(data), err)
			}
		}
	}
}

func TestWrongFilesAreNamed(t *testing.T) {
	flipped := gz(tarOf(t, backup()...))
	flipped[len(flipped)-6] ^= 1
	for want, data := range map[string][]byte{
		"it is empty":          nil,
		"holds no files":       gz(tarOf(t)),
		"error page":           []byte(`<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>`),
		"but JSON;":            []byte(`{"kind":"Backup"}`),
		"a log (compressed)":   gz([]byte(`time="2026-01-01T00:00:00Z" level=info`)),
		"zip file":             []byte("PK\x03\x04...."),
		"but text":             []byte("apiVersion: v1\n"),
		"PowerShell":           []byte("\xff\xfe\x1f\x00"),
		"etcd snapshot":        append(make([]byte, 16), 0xed, 0xda, 0x0c, 0xed, 2, 0, 0, 0),
		`holds "src/main.go"`:  tarOf(t, file{"src/main.go", "x"}),
		"damaged":              flipped,
		"more than one backup": tarOf(t, file{"a/resources/x/cluster/y.json", "{}"}, file{"b/resources/x/cluster/y.json", "{}"}),
	} {
		if _, err := Read(bytes.NewReader(data), DefaultLimits(), func(Item) {}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestLimits(t *testing.T) {
	limits := Limits{EntryBytes: 100, TotalBytes: 150, Entries: 3, PathDepth: 5, JSONDepth: 3}
	object := func(name, content string) file { return file{"resources/a/cluster/" + name + ".json", content} }
	full := object("x", `{"a":[{"b":"[[[{{{\"["}]}`+strings.Repeat(" ", 75))
	if _, err := Read(bytes.NewReader(tarOf(t, full, object("y", "{}"), file{"a/b/c/d/e/f", ""})), limits, func(Item) {}); err != nil {
		t.Fatalf("at the limits: %v", err)
	}
	for want, data := range map[string][]byte{
		// Only the header is there: the refusal must come before any content is read.
		"has 101 bytes": tarOf(t, object("x", strings.Repeat(" ", 101)))[:blockSize],
		"unpacks to":    tarOf(t, full, full),
		"3 entries":     tarOf(t, file{"a", ""}, file{"b", ""}, file{"c", ""}, file{"d", ""}),
		"folders deep":  tarOf(t, file{"a/b/c/d/e/f/g", ""}),
		"path of more":  tarOf(t, file{strings.Repeat("a", 5000), ""}),
		"nests":         tarOf(t, object("x", `{"a":[{"b":[]}]}`)),
		"times over":    gz(gz(gz(tarOf(t, full)))),
	} {
		if _, err := Read(bytes.NewReader(data), limits, func(Item) {}); !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(tarOf(f, backup()...), "resources/a/cluster/b.json", `{"a":[1]}`)
	f.Add(gz(tarOf(f, backup()...)), "./x/resources/a/v1/namespaces/n/b.json", `{"a":"\""}`)
	limits := Limits{EntryBytes: 1 << 16, TotalBytes: 1 << 20, Entries: 100, PathDepth: 16, JSONDepth: 50}
	f.Fuzz(func(t *testing.T, data []byte, name, content string) {
		inputs := [][]byte{data}
		// Few mutations of data get past tar's checksum, so wrap a path and a content too.
		if name != "" && !strings.Contains(name, "\x00") && !strings.HasSuffix(name, "/") {
			inputs = append(inputs, tarOf(t, file{name, content}))
		}
		for _, input := range inputs {
			keys := map[Key]bool{}
			summary, err := Read(bytes.NewReader(input), limits, func(item Item) {
				keys[item.Key] = true
				if item.Resource == "" || item.Name == "" || strings.Contains(item.Namespace+item.Name, "/") {
					t.Errorf("key %+v", item.Key)
				}
				if item.JSON != nil && !json.Valid(item.JSON) {
					t.Errorf("passed on %q as JSON", item.JSON)
				}
			})
			if err == nil && summary.Objects != len(keys) {
				t.Errorf("counted %d objects, visited %d", summary.Objects, len(keys))
			}
		}
	})
}
