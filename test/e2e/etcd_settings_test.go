//go:build e2e

package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// Upstream's plugin does not run: its backup is one by Velero alone, with the
// annotation and the file that its source says it adds.
func TestEtcdSnapshotByUpstreamsPluginComesBack(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	front := frontWithTLS(t, source.Store, target)
	fleet := newEtcdFleet("first", "second")
	fleet.apply(t, source.APIServer)
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhaseCompleted)
	file := backup.Folder() + "etcd-backup/1700000000.db"
	source.Store.Put(t, file, fakeSnapshot(fleet.plane("first")))
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		if kind := obj.GetKind(); kind == "HostedCluster" || kind == "HostedControlPlane" {
			setField(t, obj, "s3://"+source.Store.Bucket+"/"+file, "metadata", "annotations", etcdUpstreamKey)
			setField(t, obj, "", "metadata", "annotations", restoredFromBackup)
		}
		if obj.GetKind() == "PersistentVolume" { // Velero restores no other kind
			setField(t, obj, "Retain", "spec", "persistentVolumeReclaimPolicy")
		}
		return true
	})

	fills := fleet.pretendToFill(t, target.APIServer)
	errors := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
	if got, _ := download(t, front.Client(), front.URL, fills.URL(fleet.plane("first"))); !bytes.Equal(got, fakeSnapshot(fleet.plane("first"))) {
		t.Errorf("the URL gave %q", got)
	}
	fleet.wantAbsent(t, target.APIServer, "first", "StatefulSet/etcd", "Pod/etcd-0", "PersistentVolumeClaim/data-etcd-0")
	for _, name := range []string{"first", "second"} {
		if target.Live(t, fleet.get(name).All("PersistentVolume")[0]) != nil {
			t.Errorf("the etcd volume of %s was restored", name)
		}
	}
	if got := fleet.live(t, target.APIServer, "first", "HostedCluster", "first").GetAnnotations(); got[restoredFromBackup] != "true" || got[etcdUpstreamKey] != "" {
		t.Errorf("the HostedCluster has the annotations %v", got)
	}
	expect.Message(t, errors, "/second is not restored", "one etcd snapshot for this whole backup")
	fleet.wantAbsent(t, target.APIServer, "second", "HostedCluster/second", "HostedControlPlane/second")
}

func TestEtcdSettingsAsPeopleGiveThem(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	fleet := newEtcdFleet("a")
	fleet.apply(t, velero.APIServer)
	wantMethod := func(backup *cluster.Backup, want string) {
		t.Helper()
		if got := fleet.record(t, backup.Archive(t), "a").EtcdMethod; got != want {
			t.Errorf("Backup %s used the method %s, want %s", backup.Name, got, want)
		}
	}

	velero.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: velero.Namespace, Name: etcdConfigName},
		Data:       map[string]string{"etcdBackupMethod": "snapshot", "honamespaces": "hypershift", "migration": "true"},
	})
	wrong := velero.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, wrong.Errors(t), etcdConfigName, "etcdBackupMethod", "use directSnapshot, volumeSnapshot, etcdSnapshot or none")
	expect.Message(t, wrong.Warnings(t), "honamespaces", "nearest known key", "hoNamespace")
	wantMethod(wrong, "volumeSnapshot")

	velero.Patch(t, yamlObject(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: `+velero.Namespace+`, name: `+etcdConfigName+`}}`),
		`{"data":{"etcdBackupMethod":"etcdSnapshot"}}`)
	labelled := yamlObject(t, `{apiVersion: v1, kind: ConfigMap, data: {etcdBackupMethod: " None\n"}, metadata: {namespace: `+velero.Namespace+`, name: any,
		labels: {velero.io/plugin-config: "", hcp-dr.github.io/hypershift: BackupItemAction}}}`)
	velero.Create(t, labelled.DeepCopy())
	wantMethod(velero.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhaseCompleted), "none")

	// A Schedule hands its annotations to each Backup.
	velero.Delete(t, labelled)
	velero.Create(t, &velerov1.Schedule{
		ObjectMeta: metav1.ObjectMeta{Namespace: velero.Namespace, Name: "objects", Annotations: map[string]string{etcdMethodKey: "NONE"}},
		Spec:       velerov1.ScheduleSpec{Schedule: "0 0 1 1 *", Paused: true, Template: fleet.backup().Spec},
	})
	velero.CLI(t, "backup", "create", "scheduled", "--from-schedule", "objects")
	wantMethod(velero.WaitBackup(t, "scheduled").Expect(t, velerov1.BackupPhaseCompleted), "none")
}

func TestARestoreReadsItsBackupOrRestoresNoHostedCluster(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	fleet := newEtcdFleet("a")
	fleet.apply(t, source.APIServer)
	useEtcdSnapshots(t, source, model.EtcdBackupOptions{Snapshot: fakeSnapshot})
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhaseCompleted)

	empty := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(empty.Close)
	editLocation(t, target, func(spec *velerov1.BackupStorageLocationSpec) { spec.Config["publicUrl"] = empty.URL })
	// Velero's own plugin still has the keys, from its environment.
	setCredential := func(content []byte) {
		cluster.Must(t, target.Client.Update(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: target.Namespace, Name: "cloud-credentials"}, Data: map[string][]byte{"cloud": content},
		}))
	}
	setCredential([]byte("[default]\naws_access_key_id=wrong\naws_secret_access_key=wrong\n"))
	errors := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
	expect.Message(t, errors, "/a is not restored", "backup "+backup.Name+" cannot be read")
	for _, obj := range slices.Concat(fleet.get("a").All("Secret"), fleet.get("a").All("NodePool")) {
		if target.Live(t, obj) != nil {
			t.Errorf("%s %s/%s was restored", obj.GetKind(), obj.GetNamespace(), obj.GetName())
		}
	}

	// No signed URL works there, and the location's own credential does.
	setCredential(target.Store.Credentials())
	model.PretendToFill(t, target.APIServer, fleet.get("a").ControlPlaneNamespace)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
}
