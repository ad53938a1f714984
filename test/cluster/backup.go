package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/itemoperation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Backup is a Velero Backup, with the files that it left in the store.
type Backup struct {
	*velerov1.Backup
	files
}

// Backup creates b and waits for it to end, in whatever phase.
func (v *Velero) Backup(t T, b *velerov1.Backup) *Backup {
	t.Helper()
	return v.WaitBackup(t, v.StartBackup(t, b))
}

// StartBackup creates a copy of b in Velero's namespace, and returns its name,
// which is made up if b has none.
func (v *Velero) StartBackup(t T, b *velerov1.Backup) string {
	t.Helper()
	b = b.DeepCopy()
	b.Namespace, b.Name = v.Namespace, cmp.Or(b.Name, Name("backup"))
	v.Create(t, b)
	return b.Name
}

// WaitBackup waits until the backup ends, or is in one of the given phases.
func (v *Velero) WaitBackup(t T, name string, phases ...velerov1.BackupPhase) *Backup {
	t.Helper()
	phases = append(phases, velerov1.BackupPhaseCompleted, velerov1.BackupPhasePartiallyFailed,
		velerov1.BackupPhaseFailed, velerov1.BackupPhaseFailedValidation)
	b := &velerov1.Backup{}
	v.server.await(t, func() error {
		err := v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, b)
		if err == nil && !slices.Contains(phases, b.Status.Phase) {
			return fmt.Errorf("Backup %s is in phase %q", name, b.Status.Phase)
		}
		return err
	})
	return &Backup{b, v.backupFiles(name)}
}

func (v *Velero) backupFiles(name string) files {
	return files{v.Store, path.Join(v.Prefix, "backups", name, name)}
}

// Sync makes a backup in the store known to this server. Velero syncs at start
// and then once a minute, whatever its flags say, so Sync creates the Backup
// and its PodVolumeBackups as Velero would. Restart gives Velero's own sync.
func (v *Velero) Sync(t T, name string) {
	t.Helper()
	b := &velerov1.Backup{}
	err := v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, b)
	Must(t, client.IgnoreNotFound(err))
	if err == nil {
		return
	}
	files := v.backupFiles(name)
	Must(t, json.Unmarshal(v.Store.Get(t, path.Join(path.Dir(files.stem), "velero-backup.json")), b))
	adopt := func(object client.Object) {
		object.SetNamespace(v.Namespace)
		object.SetResourceVersion("")
		object.SetOwnerReferences(nil)
		object.SetManagedFields(nil)
		Must(t, client.IgnoreAlreadyExists(v.Client.Create(t.Context(), object)))
	}
	adopt(b)
	if len(v.Store.List(t, files.stem+"-podvolumebackups.json.gz")) == 0 {
		return
	}
	var volumes []*velerov1.PodVolumeBackup
	files.decode(t, "-podvolumebackups.json.gz", &volumes)
	for _, volume := range volumes {
		metav1.SetMetaDataLabel(&volume.ObjectMeta, velerov1.BackupUIDLabel, string(b.UID))
		adopt(volume)
	}
}

// Expect fails t, with the backup's errors, unless it is in that phase.
func (b *Backup) Expect(t T, phase velerov1.BackupPhase) *Backup {
	t.Helper()
	if b.Status.Phase != phase {
		t.Fatalf("Backup %s is %s, want %s. %s %s\n%s", b.Name, b.Status.Phase, phase, b.Status.FailureReason, b.Status.ValidationErrors, b.explain(t))
	}
	return b
}

// Operations returns the backup's asynchronous item operations.
func (b *Backup) Operations(t T) (operations []itemoperation.BackupOperation) {
	t.Helper()
	b.decode(t, "-itemoperations.json.gz", &operations)
	return operations
}

// Volume is what Velero recorded about one volume of a backup.
type Volume struct {
	PVCNamespace, PVCName, PVName string
	BackupMethod, Result          string
	Skipped                       bool
	SkippedReason                 string
}

// Volumes returns the backup's volume info.
func (b *Backup) Volumes(t T) (volumes []Volume) {
	t.Helper()
	b.decode(t, "-volumeinfo.json.gz", &volumes)
	return volumes
}

// Folder returns the backup's key prefix in the store, with its last slash.
func (b *Backup) Folder() string { return path.Dir(b.stem) + "/" }
