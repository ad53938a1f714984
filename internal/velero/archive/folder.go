package archive

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ReadPath streams a tarball, or a folder into which one was extracted.
func ReadPath(path string, limits Limits, visit Visitor) (Summary, error) {
	file, err := os.Open(path)
	if err != nil {
		return Summary{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Summary{}, err
	}
	if !info.IsDir() {
		return Read(file, limits, visit)
	}
	r := newReader(limits, visit)
	if err := r.folder(path); err != nil {
		return Summary{}, err
	}
	return r.finish()
}

// folder follows no link, and so never leaves dir.
func (r *reader) folder(dir string) error {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	prefix := ""
	if filepath.Base(abs) == "resources" {
		prefix = "resources/"
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// Files that are not objects are never read, so their size is free.
		if !entry.Type().IsRegular() {
			return r.count(name, 0)
		}
		loc, isObject, err := r.locate(prefix + name)
		if err != nil {
			return err
		}
		if !isObject {
			return r.count(name, 0)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if err := r.count(name, info.Size()); err != nil {
			return err
		}
		file, err := os.Open(filepath.Join(dir, filepath.FromSlash(name)))
		if err != nil {
			return err
		}
		defer file.Close()
		if err := r.object(loc, info.Size(), file); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}
