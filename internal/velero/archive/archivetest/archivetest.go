// Package archivetest writes backups as Velero lays them out, for tests that
// run without Velero.
package archivetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Writer writes a .tar.gz.
type Writer struct {
	t   testing.TB
	gz  *gzip.Writer
	tar *tar.Writer
}

// NewWriter starts a backup.
func NewWriter(t testing.TB, out io.Writer) *Writer {
	gz := gzip.NewWriter(out)
	w := &Writer{t, gz, tar.NewWriter(gz)}
	w.File("metadata/version", []byte("1.1.0\n"))
	return w
}

// File adds one file.
func (w *Writer) File(name string, content []byte) {
	err := w.tar.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o755})
	if err == nil {
		_, err = w.tar.Write(content)
	}
	w.must(err)
}

// Add adds each object twice: in the folder of its version, and then without one.
func (w *Writer) Add(objects ...*unstructured.Unstructured) {
	for _, obj := range objects {
		content, err := obj.MarshalJSON()
		w.must(err)
		id, scope := ordering.IDOf(obj), "namespaces"
		if id.Namespace == "" {
			scope = "cluster"
		}
		for _, version := range []string{obj.GroupVersionKind().Version + "-preferredversion", ""} {
			w.File(path.Join("resources", id.GroupResource.String(), version, scope, id.Namespace, id.Name+".json"), content)
		}
	}
}

// Close ends the backup.
func (w *Writer) Close() { w.must(errors.Join(w.tar.Close(), w.gz.Close())) }

func (w *Writer) must(err error) {
	if err != nil {
		w.t.Fatal(err)
	}
}

// Tarball returns a backup of the objects.
func Tarball(t testing.TB, objects ...*unstructured.Unstructured) []byte {
	var out bytes.Buffer
	w := NewWriter(t, &out)
	w.Add(objects...)
	w.Close()
	return out.Bytes()
}
