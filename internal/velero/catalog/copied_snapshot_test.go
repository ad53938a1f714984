package catalog

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestACopiedSnapshotIsLookedForOnlyInTheCopy(t *testing.T) {
	dir := t.TempDir()
	source := &Source{path: filepath.Join(dir, "copy"), Backup: &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}}
	if err := errors.Join(os.MkdirAll(source.path+"/etcd-backup", 0o700), os.WriteFile(dir+"/copy/etcd-backup/1.db", nil, 0o600), os.WriteFile(dir+"/beside.db", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for path, opens := range map[string]bool{
		"nightly/etcd-backup/1.db": true, "nightly/etcd-backup/2.db": false, "other/etcd-backup/1.db": false, "nightly/etcd-backup/../../beside.db": false,
	} {
		file, err := source.OpenSnapshot(t.Context(), "s3://bucket/backups/"+path)
		if err == nil {
			file.Close()
		}
		if (err == nil) != opens {
			t.Errorf("%s: %v", path, err)
		}
	}
}
