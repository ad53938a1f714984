package actions

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func snapshotIn(t *testing.T, namespace string) *unstructured.Unstructured {
	return object(t, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {namespace: `+namespace+`, name: snap, uid: first},
		spec: {source: {persistentVolumeClaimName: data-etcd-0}}, status: {boundVolumeSnapshotContentName: content}}`)
}

const snapshotContent = `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: content}}`

func TestBackupSkipsADeletedSnapshot(t *testing.T) {
	for fate, befall := range map[string]func(*world, *unstructured.Unstructured){
		"was deleted": func(*world, *unstructured.Unstructured) {},
		"was being deleted": func(w *world, live *unstructured.Unstructured) {
			live.SetFinalizers([]string{"example.com/wait"})
			w.create(live)
			if err := w.client.Delete(t.Context(), live); err != nil {
				t.Fatal(err)
			}
		},
		"was replaced": func(w *world, live *unstructured.Unstructured) {
			live.SetUID("second")
			w.create(live)
		},
	} {
		t.Run(fate, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			w, snapshot := worldOf(t, c), snapshotIn(t, c.ControlPlaneNamespace)
			befall(w, snapshot.DeepCopy())
			if got := w.backUp(snapshot).GetAnnotations(); got["velero.io/skip-from-backup"] == "" || got["hcp-dr.github.io/skipped"] == "" {
				t.Errorf("its annotations are %v", got)
			}
			wantOne(t, w.logged(logrus.WarnLevel), "Skipping VolumeSnapshot clusters-hosted/snap", fate)

			snapshot.SetLabels(map[string]string{velerov1.BackupNameLabel: w.backup.Name})
			w.backUp(snapshot)
			wantOne(t, w.logged(logrus.ErrorLevel), "PersistentVolumeClaim clusters-hosted/data-etcd-0 is not in this backup", fate)
		})
	}
}

func TestBackupKeepsEveryOtherSnapshot(t *testing.T) {
	for name, arrange := range map[string]func(*world, *unstructured.Unstructured){
		"one that exists":       func(w *world, snapshot *unstructured.Unstructured) { w.create(snapshot) },
		"an application's":      func(_ *world, snapshot *unstructured.Unstructured) { snapshot.SetNamespace("shop") },
		"one that Velero ended": func(w *world, _ *unstructured.Unstructured) { w.backup.Status.Phase = velerov1.BackupPhaseFinalizing },
		"one in doubt":          func(w *world, _ *unstructured.Unstructured) { w.fault = errors.New("no answer") },
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			w, snapshot := worldOf(t, c), snapshotIn(t, c.ControlPlaneNamespace)
			arrange(w, snapshot)
			if diff := cmp.Diff(snapshot, w.backUp(snapshot).Unstructured); diff != "" || len(w.logged(logrus.WarnLevel))+len(w.logged(logrus.ErrorLevel)) > 0 {
				t.Errorf("logged %v; (-given +archived):\n%s", w.logs.AllEntries(), diff)
			}
		})
	}
}

func TestBackupReportsAClaimWhoseSnapshotIsLost(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w, claim := worldOf(t, c), c.Get("PersistentVolumeClaim", "data-etcd-0").DeepCopy()
	kube.Label(claim, velerov1.BackupNameLabel, w.backup.Name)
	kube.Annotate(claim, velerov1.VolumeSnapshotLabel, "snap")
	failures := func() []string {
		w.restart()
		w.backUp(claim)
		return w.logged(logrus.ErrorLevel)
	}
	wantOne(t, failures(), "clusters-hosted/data-etcd-0", "snap was deleted")
	w.backup.Spec.SnapshotMoveData = new(true)
	moved := failures()
	w.backup.Spec.SnapshotMoveData = nil
	w.create(snapshotIn(t, c.ControlPlaneNamespace))
	wantOne(t, failures(), "clusters-hosted/data-etcd-0", "VolumeSnapshotContent that was deleted")
	w.create(object(t, snapshotContent))
	if whole := failures(); len(moved)+len(whole) > 0 {
		t.Errorf("errors with the data mover: %q; with a whole snapshot: %q", moved, whole)
	}
}

func TestRestoreSkipsASnapshotWithNothingBehindIt(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w, whole := emptyWorld(t, c), snapshotIn(t, c.ControlPlaneNamespace)
	if !w.mustRestore(whole).skipped || w.mustRestore(snapshotIn(t, "shop")).skipped {
		t.Error("with no content, want a control plane's snapshot skipped and an application's kept")
	}
	w.create(object(t, snapshotContent))
	marked, terminating := whole.DeepCopy(), whole.DeepCopy()
	kube.Annotate(marked, hypershift.SkippedAnnotation, "it was deleted")
	terminating.SetDeletionTimestamp(new(metav1.Now()))
	if got := []bool{w.mustRestore(whole).skipped, w.mustRestore(marked).skipped, w.mustRestore(terminating).skipped}; !cmp.Equal(got, []bool{false, true, true}) {
		t.Errorf("whole, marked and terminating are skipped: %v", got)
	}
}
