//go:build e2e && linux

package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/node"
)

const database = "data/member/snap/db"

// The three snapshots are of three moments, and the newest but one is damaged.
func TestMembersStartFromTheNewestSoundVolume(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V36, 3)
	p.write("early")
	p.settle()
	early := filepath.Join(cluster.TempDir(t), "early")
	cluster.Must(t, node.CopyFolder(p.Volume(t, "etcd-0"), early))
	// A lease that runs out while the members copy would give each of them other data.
	lease, err := p.Etcd(t, "etcd-0").Grant(t.Context(), 15)
	cluster.Must(t, err)
	_, err = p.Etcd(t, "etcd-0").KeepAlive(t.Context(), lease.ID)
	cluster.Must(t, err)
	p.put(map[string]string{"/kubernetes.io/masterleases/a": "a"}, clientv3.WithLease(lease.ID))
	seen := p.write("late")
	p.raiseNoSpace()

	p.n.Storage.EditNextSnapshot(p.Claim("etcd-0"), func(folder string) error { return node.CopyFolder(early, folder) })
	p.n.Storage.EditNextSnapshot(p.Claim("etcd-1"), func(folder string) error { return os.Truncate(filepath.Join(folder, database), 9000) })
	backup := p.backUp(p.backupBy("volumeSnapshot"))
	p.lose()
	p.restore(backup, velerov1.RestorePhaseCompleted)
	p.wantBack("late", seen+1000)
}

// The backup names only the control plane, whose namespace someone has made again by hand.
func TestVolumesWithNoDataKeepTheClusterHeld(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V35, 1)
	seen := p.write("backed up")
	p.settle()
	spec := p.backupBy("volumeSnapshot")
	spec.Spec.IncludedNamespaces = []string{p.ControlPlaneNamespace}
	sound := p.backUp(spec)
	p.n.Storage.EditNextSnapshot(p.Claim("etcd-0"), func(folder string) error { return os.RemoveAll(filepath.Join(folder, "data")) })
	empty := p.backUp(spec)
	p.lose()
	p.n.CreateNamespace(t, p.ControlPlaneNamespace)

	failures := p.restore(empty, velerov1.RestorePhasePartiallyFailed).Failures(t)
	expect.Message(t, failures, "stays held", "etcd-0", "holds no etcd data", "another backup")
	p.wantHeld()

	p.n.Kubectl(t, "delete", "pvc", "-n", p.ControlPlaneNamespace, "data-etcd-0", "--timeout", cluster.Timeout.String())
	p.restore(sound, velerov1.RestorePhaseCompleted)
	p.wantBack("backed up", seen)
}

// hidePacks takes the files' content out of a namespace's repository, until mend is called.
func (p plane) hidePacks() (mend func()) {
	packs := map[string][]byte{}
	for _, key := range p.n.Store.List(p.t, p.n.RepositoryFolder(p.ControlPlaneNamespace)+"p") {
		packs[key] = p.n.Store.Get(p.t, key)
		p.n.Store.Delete(p.t, key)
	}
	if len(packs) == 0 {
		p.t.Fatal("the repository has no pack")
	}
	return func() {
		for key, content := range packs {
			p.n.Store.Put(p.t, key, content)
		}
	}
}

// The Backup asks for file-system backup of etcd's emptyDir too, which says nothing of its data.
func TestFailedDownloadsKeepTheClusterHeldUntilTheyAreMadeAgain(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V36, 3)
	seen := p.write("backed up")
	p.settle()
	p.n.Kubectl(t, "annotate", "pod", "-n", p.ControlPlaneNamespace, "etcd-0", velerov1.VolumesToBackupAnnotation+"=cluster-state")

	spec := p.backupBy("volumeSnapshot")
	spec.Spec.SnapshotVolumes = new(false)
	expect.Message(t, p.n.Backup(t, spec).Expect(t, velerov1.BackupPhasePartiallyFailed).Failures(t), "has no etcd data")
	spec.Spec.SnapshotVolumes, spec.Spec.SnapshotMoveData = nil, new(true)
	backup := p.backUp(spec)
	p.lose()

	mend := p.hidePacks()
	failures := p.restore(backup, velerov1.RestorePhasePartiallyFailed).Failures(t)
	expect.Message(t, failures, "stays held", "data-etcd-0", "restore again")
	p.wantHeld()

	mend()
	p.restore(backup, velerov1.RestorePhaseCompleted)
	p.wantBack("backed up", seen)
}

// It runs alone, since it kills the Velero that all tests share.
func TestVeleroKilledInAFileSystemRestore(t *testing.T) {
	p := runningEtcd(t, etcdtest.V36, 3)
	seen := p.write("backed up")
	p.settle()
	spec := p.backupBy("volumeSnapshot")
	spec.Spec.DefaultVolumesToFsBackup = new(true)
	backup := p.backUp(spec)
	p.lose()

	const nodeAgent = "/velero node-agent server"
	p.n.Signal(t, syscall.SIGSTOP, nodeAgent)
	name := p.n.StartRestore(t, restoreOf(backup))
	cluster.Eventually(t, func() error {
		if p.n.Live(t, p.Get("HostedControlPlane", p.Name)) == nil {
			return errors.New("the control plane is not restored yet")
		}
		return nil
	})
	p.n.Signal(t, syscall.SIGKILL, "/velero server")
	p.n.Signal(t, syscall.SIGKILL, nodeAgent)
	p.n.WaitRestore(t, name).Expect(t, velerov1.RestorePhaseFailed)
	p.n.AwaitVelero(t)
	p.wantHeld()

	p.restore(backup, velerov1.RestorePhaseCompleted)
	p.wantBack("backed up", seen)
}
