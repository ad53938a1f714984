package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// OpenCopiedSnapshot opens an etcd snapshot in a copy of the backup's folder.
// The URL comes from the backup, so it may not lead out of that folder.
func (s *Source) OpenCopiedSnapshot(url string) (*os.File, error) {
	if s.velero != nil || s.Backup == nil {
		return nil, ErrTarballOnly
	}
	folder := "/backups/" + s.Backup.Name + "/"
	at := strings.LastIndex(url, folder)
	if at < 0 {
		return nil, errors.New("it is not in the backup's folder")
	}
	name := url[at+len(folder):]
	file, err := os.OpenInRoot(s.path, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("this copy of the backup's folder lacks %s", name)
	}
	return file, err
}
