//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// In these tests the CSI driver, its snapshot controller and its provisioner are
// modelled, and the fill of etcd only pretends.

// startWithCSI creates the fleet on a driver of its own. opts are the source's;
// the target always has the plugin. wrap, if given, goes around the source's API server.
func startWithCSI(t *testing.T, fleet hostedFleet, opts cluster.VeleroOptions, wrap func(http.Handler) http.Handler) (source, target *cluster.Velero) {
	t.Helper()
	driver := model.StartSnapshotter(t, cluster.Source(t), fleet.namespace()+".example.com")
	model.StartSnapshotter(t, cluster.Target(t), driver.Driver, fleet.namespaces()...)
	for _, c := range fleet {
		driver.Adopt(c.Objects)
	}
	fleet.apply(t, cluster.Source(t)).pretendToFill(t, cluster.Target(t))
	opts.Features, opts.Intercept = []string{"EnableCSI"}, driver.Intercept
	if wrap != nil {
		opts.Intercept = func(next http.Handler) http.Handler { return wrap(driver.Intercept(next)) }
	}
	source = cluster.Source(t).StartVelero(t, opts)
	return source, cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Namespace: opts.Namespace, Prefix: source.Prefix, Features: opts.Features, Flags: opts.Flags})
}

// wantEtcdData fails unless a cluster's restored claim holds its own snapshot.
func wantEtcdData(t *testing.T, api *cluster.APIServer, fleet hostedFleet, name string) {
	t.Helper()
	var volume corev1.PersistentVolume
	cluster.Eventually(t, func() error {
		claim := fleet.live(t, api, name, "PersistentVolumeClaim", "data-etcd-0")
		if claim == nil {
			t.Fatalf("the claim of %s was not restored", name)
		}
		return api.Client.Get(t.Context(), client.ObjectKey{Name: textAt(claim, "spec", "volumeName")}, &volume)
	})
	if got, want := volume.Spec.CSI.VolumeHandle, model.HandleOf(fleet.plane(name), "data-etcd-0"); got != want {
		t.Errorf("etcd of %s is on %s, want %s", name, got, want)
	}
}

func snapshotsIn(t *testing.T, api *cluster.APIServer, namespace string) []snapshotv1.VolumeSnapshot {
	var snapshots snapshotv1.VolumeSnapshotList
	if err := api.Client.List(t.Context(), &snapshots, client.InNamespace(namespace)); err != nil {
		t.Error(err) // an Intercept handler calls this too
	}
	return snapshots.Items
}

// Velero deletes these snapshots as it finalizes, and they must not count as lost.
func TestHealthySnapshotsComeBack(t *testing.T) {
	t.Parallel()
	fleet := newEtcdFleet("a", "b")
	source, target := startWithCSI(t, fleet, cluster.VeleroOptions{}, nil)
	spec := fleet.backupByLabel()
	spec.Annotations = map[string]string{etcdMethodKey: "volumeSnapshot"}
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	if warnings, left := backup.Warnings(t), snapshotsIn(t, source.APIServer, fleet.plane("a")); len(warnings)+len(left) > 0 {
		t.Errorf("the backup warns %q, and left %d snapshots", warnings, len(left))
	}
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	for _, name := range fleet.names() {
		wantEtcdData(t, target.APIServer, fleet, name)
	}
}

func TestThisBackupsSnapshotDeletedInMidBackupIsAnError(t *testing.T) {
	t.Parallel()
	fleet := newEtcdFleet("early", "late", "safe")
	// Velero has waited for a snapshot by the time that it reads the content. Its
	// next request for the snapshot is for the archive. With 1.14 its first is.
	var mu sync.Mutex
	contentRead := map[string]bool{"early": cluster.VeleroVersion() == cluster.Velero114}
	source, target := startWithCSI(t, fleet, cluster.VeleroOptions{}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for _, name := range []string{"early", "late"} {
				plane := fleet.plane(name)
				if !strings.Contains(r.URL.Path, "/volumesnapshot") || r.Method != http.MethodGet {
					break
				}
				for _, snapshot := range snapshotsIn(t, cluster.Source(t), plane) {
					mu.Lock()
					contentRead[name] = contentRead[name] || strings.HasSuffix(r.URL.Path, "/snapcontent-"+string(snapshot.UID))
					due := contentRead[name] && strings.HasSuffix(r.URL.Path, plane+"/volumesnapshots/"+snapshot.Name) && cluster.ByPlugin(r) == (name == "late")
					mu.Unlock()
					if due {
						_ = cluster.Source(t).Client.Delete(r.Context(), &snapshot) // the test fails if it stays
					}
				}
			}
			next.ServeHTTP(w, r)
		})
	})
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhasePartiallyFailed)
	for _, name := range []string{"early", "late"} {
		expect.Message(t, backup.Errors(t), "The data of PersistentVolumeClaim "+fleet.plane(name)+"/data-etcd-0 is not in this backup", "was deleted")
	}
	expect.NoMessage(t, backup.Failures(t), fleet.plane("safe"))

	restore := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	wantEtcdData(t, target.APIServer, fleet, "safe")
	for _, name := range []string{"early", "late"} {
		expect.Message(t, restore.Errors(t), fleet.plane(name)+"/data-etcd-0")
		fleet.wantAbsent(t, target.APIServer, name, "PersistentVolumeClaim/data-etcd-0")
		if left := snapshotsIn(t, target.APIServer, fleet.plane(name)); len(left) > 0 {
			t.Errorf("the lost snapshot of %s was restored", name)
		}
	}
}

// addSnapshots gives a control plane snapshots that someone else took.
func addSnapshots(t *testing.T, api *cluster.APIServer, plane string, names ...string) {
	t.Helper()
	for _, name := range names {
		api.Create(t, &snapshotv1.VolumeSnapshot{
			ObjectMeta: metav1.ObjectMeta{Namespace: plane, Name: name},
			Spec:       snapshotv1.VolumeSnapshotSpec{Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: new("data-etcd-0")}},
		})
	}
	cluster.Must(t, model.StartSnapshotter(t, api, cluster.Name("other")+".example.com").Bind(t.Context(), plane))
}

// Velero lists other people's snapshots only up to 1.16.
func TestOtherSnapshotsDeletedInMidBackupAreSkipped(t *testing.T) {
	t.Parallel()
	// Velero has listed its items by the plugin's first request.
	gate := cluster.NewGate(cluster.ByPlugin)
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Version: cluster.Velero114, Intercept: gate.Intercept})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	fleet := newEtcdFleet("a")
	fleet.apply(t, source.APIServer)
	plane := fleet.plane("a")
	addSnapshots(t, source.APIServer, plane, "gone", "going", "replaced", "kept")
	snapshot := func(name string) *unstructured.Unstructured {
		return yamlObject(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {namespace: `+plane+`, name: `+name+`}}`)
	}

	name := source.StartBackup(t, objectsOnly(fleet.backup().Spec))
	gate.Await(t)
	source.Patch(t, snapshot("going"), `{"metadata":{"finalizers":["example.com/wait"]}}`)
	source.Delete(t, snapshot("gone"), snapshot("going"), snapshot("replaced"))
	addSnapshots(t, source.APIServer, plane, "replaced")
	gate.Open()
	backup := source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted)
	for name, fate := range map[string]string{"gone": "was deleted", "going": "was being deleted", "replaced": "was replaced"} {
		expect.Message(t, backup.Warnings(t), "Skipping VolumeSnapshot "+plane+"/"+name, fate)
	}
	expect.NoMessage(t, backup.Warnings(t), "/kept")

	// The mark that 1.14 archives is enough, with a content or without.
	addContentOf(t, backup, target.APIServer)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	if restored := snapshotsIn(t, target.APIServer, plane); len(restored) != 1 || restored[0].Name != "kept" {
		t.Errorf("restored %+v, want only the snapshot that was kept", restored)
	}
}

// addContentOf creates the contents that a backup's snapshots are bound to, as
// on the cluster that the backup came from.
func addContentOf(t *testing.T, backup *cluster.Backup, api *cluster.APIServer) {
	t.Helper()
	archive := backup.Archive(t)
	for _, key := range archive.Keys("volumesnapshots.") {
		api.Create(t, &snapshotv1.VolumeSnapshotContent{
			ObjectMeta: metav1.ObjectMeta{Name: textAt(archive[key], "status", "boundVolumeSnapshotContentName")},
			Spec: snapshotv1.VolumeSnapshotContentSpec{
				Driver: "other.example.com", DeletionPolicy: snapshotv1.VolumeSnapshotContentRetain,
				Source:            snapshotv1.VolumeSnapshotContentSource{SnapshotHandle: new("handle")},
				VolumeSnapshotRef: corev1.ObjectReference{Namespace: archive[key].GetNamespace(), Name: archive[key].GetName()},
			},
		})
	}
}

func TestSnapshotsWithNothingBehindThemAreNotRestored(t *testing.T) {
	t.Parallel()
	fleet := newEtcdFleet("terminating", "contentless", "marked", "whole")
	source, target := startWithCSI(t, fleet, cluster.VeleroOptions{}, nil)
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhaseCompleted)
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		switch kind, plane := obj.GetKind(), obj.GetNamespace(); {
		case kind == "VolumeSnapshot" && plane == fleet.plane("terminating"):
			obj.SetDeletionTimestamp(new(metav1.Now()))
		case kind == "VolumeSnapshot" && plane == fleet.plane("marked"):
			setField(t, obj, "it was deleted during the backup", "metadata", "annotations", "hcp-dr.github.io/skipped")
		}
		return textAt(obj, "spec", "volumeSnapshotRef", "namespace") != fleet.plane("contentless")
	})
	// 1.14 makes a content from the snapshot's annotations, so it never lacks one.
	lost := []string{"terminating", "marked"}
	if target.Version != cluster.Velero114 {
		lost = append(lost, "contentless")
	}

	// Where no claim needs them, that is no failure.
	spec := restoreOf(backup.Name)
	spec.Spec.ExcludedResources = []string{"persistentvolumeclaims", "persistentvolumes", "hostedclusters", "hostedcontrolplanes"}
	log := strings.Split(target.Restore(t, spec).Expect(t, velerov1.RestorePhaseCompleted).Log(t), "\n")
	for _, name := range fleet.names() {
		if skipped := len(snapshotsIn(t, target.APIServer, fleet.plane(name))) == 0; skipped != slices.Contains(lost, name) {
			t.Errorf("the snapshot of %s is skipped: %v", name, skipped)
		}
	}
	for _, name := range lost {
		expect.Message(t, log, "level=warning", "Skipping VolumeSnapshot "+fleet.plane(name))
	}

	errors := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
	for _, name := range lost {
		expect.Message(t, errors, fleet.plane(name)+"/data-etcd-0")
		fleet.wantAbsent(t, target.APIServer, name, "PersistentVolumeClaim/data-etcd-0")
	}
	wantEtcdData(t, target.APIServer, fleet, "whole")
}
