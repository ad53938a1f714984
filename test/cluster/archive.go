package cluster

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Key names an object in an Archive or in Requests.Created, such as
// "secrets/clusters/pull-secret", "namespaces/clusters" or
// "nodepools.hypershift.openshift.io/clusters/workers".
func Key(resource, namespace, name string) string { return path.Join(resource, namespace, name) }

// Archive holds a backup's objects by Key.
type Archive map[string]*unstructured.Unstructured

// Keys returns the keys that start with prefix, sorted.
func (a Archive) Keys(prefix string) []string {
	var keys []string
	for key := range a {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Tarball returns the backup's .tar.gz as it is stored.
func (b *Backup) Tarball(t T) []byte {
	t.Helper()
	return b.store.Get(t, b.stem+".tar.gz")
}

// Archive returns the objects in the backup's tarball.
func (b *Backup) Archive(t T) Archive {
	t.Helper()
	archive := Archive{}
	b.walk(t, func(header *tar.Header, content []byte) {
		if key := keyOf(header.Name); key != "" {
			archive[key] = decodeObject(t, content)
		}
	})
	return archive
}

// Rewrite replaces the backup's tarball. edit may change each object, and
// drops it by returning false. It sees each twice, as Velero stores two copies.
func (b *Backup) Rewrite(t T, edit func(key string, object *unstructured.Unstructured) (keep bool)) {
	t.Helper()
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	writer := tar.NewWriter(compressor)
	b.walk(t, func(header *tar.Header, content []byte) {
		if key := keyOf(header.Name); key != "" {
			object := decodeObject(t, content)
			if !edit(key, object) {
				return
			}
			var err error
			content, err = object.MarshalJSON()
			Must(t, err)
		}
		header.Size = int64(len(content))
		Must(t, writer.WriteHeader(header))
		_, err := writer.Write(content)
		Must(t, err)
	})
	Must(t, errors.Join(writer.Close(), compressor.Close()))
	b.store.Put(t, b.stem+".tar.gz", out.Bytes())
}

func (b *Backup) walk(t T, visit func(*tar.Header, []byte)) {
	t.Helper()
	for reader := tar.NewReader(bytes.NewReader(gunzip(t, b.Tarball(t)))); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		Must(t, err)
		content, err := io.ReadAll(reader)
		Must(t, err)
		visit(header, content)
	}
}

// keyOf returns the Key for resources/RESOURCE/[VERSION/]cluster/NAME.json or
// resources/RESOURCE/[VERSION/]namespaces/NAMESPACE/NAME.json, else "".
func keyOf(file string) string {
	parts := strings.Split(strings.TrimSuffix(file, ".json"), "/")
	if len(parts) < 4 || parts[0] != "resources" {
		return ""
	}
	rest := parts[2:]
	if rest[0] != "cluster" && rest[0] != "namespaces" {
		rest = rest[1:]
	}
	return path.Join(parts[1], path.Join(rest[1:]...))
}

func decodeObject(t T, content []byte) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	Must(t, object.UnmarshalJSON(content))
	return object
}
