//go:build e2e

package e2e

import (
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestEtcdVolumesThatNothingCapturesFailTheBackup(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	fleet := newEtcdFleet("bound", "unmanaged")
	fleet.add(fixture.Options{Name: "unbound", EtcdVolumes: fixture.UnboundVolumes})
	fleet.add(fixture.Options{Name: "new", EtcdVolumes: fixture.NoVolumes})
	down := fleet.add(fixture.Options{Name: "down", EtcdMembers: 3})
	down.Remove("Pod", "etcd-0")
	down.Remove("Pod", "etcd-1")
	setField(t, fleet.get("unmanaged").HostedCluster(), map[string]any{"managementType": "Unmanaged", "unmanaged": map[string]any{
		"endpoint": "https://etcd.example.com:2379", "tls": map[string]any{"clientSecret": map[string]any{"name": "unmanaged-ssh-key"}},
	}}, "spec", "etcd")
	fleet.apply(t, velero.APIServer)
	of := func(name string) string { return "HostedCluster " + fleet.namespace() + "/" + name }

	backup := velero.Backup(t, fleet.backup("bound", "unbound", "down", "new")).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), of("bound"), "has no etcd data", "nothing can snapshot it", "volume snapshots or file-system backup")
	expect.Message(t, backup.Errors(t), of("unbound"), "has no etcd data", "it is not bound")
	expect.Message(t, backup.Errors(t), of("new"), "has no etcd data", "0 of its 1")
	// Its EtcdAvailable condition is True all the while.
	expect.Message(t, backup.Warnings(t), of("down"), "no quorum (1 ready, 2 needed)")
	expect.NoMessage(t, backup.Warnings(t), of("bound"))

	excluding := fleet.backup("bound")
	excluding.Spec.ExcludedResources = []string{"pvc"}
	expect.Message(t, velero.Backup(t, excluding).Expect(t, velerov1.BackupPhasePartiallyFailed).Errors(t), "has no etcd data", "excludes persistentvolumeclaims")

	warnings := velero.Backup(t, fleet.backup("unmanaged")).Expect(t, velerov1.BackupPhaseCompleted).Warnings(t)
	expect.Message(t, warnings, of("unmanaged"), "unmanaged etcd")
}

// The provisioner and Velero's node agent are modelled, and no data is copied.
func TestEtcdPodOfAFileSystemBackupIsRestored(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{Flags: []string{model.NoRepositories}})
	model.StartNodeAgent(t, source)
	model.StartNodeAgent(t, target)
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	model.StartSnapshotter(t, target.APIServer, c.Namespace+".example.com", c.ControlPlaneNamespace).Adopt(c.Objects)
	source.Apply(t, c)
	spec := &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{c.Namespace}, DefaultVolumesToFsBackup: new(true)}}
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)

	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	for _, pod := range c.All("Pod") {
		if restored := target.Live(t, pod) != nil; restored != (pod.GetName() == "etcd-0") {
			t.Errorf("Pod %s is restored: %v", pod.GetName(), restored)
		}
	}
	var volumes velerov1.PodVolumeRestoreList
	cluster.Must(t, target.Client.List(t.Context(), &volumes, client.InNamespace(target.Namespace)))
	if len(volumes.Items) != 1 || volumes.Items[0].Spec.SnapshotID != "files-of-etcd-0" {
		t.Errorf("the files restored are %+v", volumes.Items)
	}
}

// The node agent, the snapshot controller and HCPEtcdBackup's controller are
// modelled. Without the plugin's marks, as in a backup by upstream's plugin,
// etcd's claim is in the archive and Velero begins its download.
func TestEtcdClaimThatIsSkippedLeavesNoDownloadWaiting(t *testing.T) {
	t.Parallel()
	fleet := newEtcdFleet("a")
	// The data mover of Velero 1.14 restores only from a Velero in the same namespace.
	source, target := startWithCSI(t, fleet, cluster.VeleroOptions{Namespace: cluster.Name("velero"), NoPlugin: true, Flags: []string{model.NoRepositories}}, nil)
	model.StartNodeAgent(t, source)
	model.StartNodeAgent(t, target)
	frontWithTLS(t, source.Store, target)
	spec := fleet.backup()
	spec.Spec.SnapshotMoveData = new(true)
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	file := backup.Folder() + "etcd-backup/1700000000.db"
	source.Store.Put(t, file, fakeSnapshot(fleet.plane("a")))
	backup.Rewrite(t, func(key string, obj *unstructured.Unstructured) bool {
		if key == fleet.key("a") {
			setField(t, obj, "s3://"+source.Store.Bucket+"/"+file, "metadata", "annotations", etcdUpstreamKey)
		}
		return true
	})

	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	fleet.wantAbsent(t, target.APIServer, "a", "PersistentVolumeClaim/data-etcd-0")
	var downloads velerov2alpha1.DataDownloadList
	cluster.Must(t, target.Client.List(t.Context(), &downloads, client.InNamespace(target.Namespace)))
	if len(downloads.Items) != 1 || !downloads.Items[0].Spec.Cancel || downloads.Items[0].Status.Progress.BytesDone != 0 {
		t.Errorf("want one download, cancelled before it began; got %+v", downloads.Items)
	}
}
