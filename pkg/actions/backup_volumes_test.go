package actions

import (
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestWithNoSettingAClusterThatGivesNoSnapshotGetsVolumes(t *testing.T) {
	for name, tc := range map[string]struct {
		provider string
		sharded  bool
		level    logrus.Level
		why      string
	}{
		"another provider": {provider: "gcp", level: logrus.InfoLevel, why: `provider "gcp" cannot hold`},
		"shards":           {provider: "aws", sharded: true, level: logrus.InfoLevel, why: "sharded"},
		"no bucket":        {provider: "aws", level: logrus.WarnLevel, why: "not a bucket name"},
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			if tc.sharded {
				_ = unstructured.SetNestedSlice(c.HostedCluster().Object, []any{map[string]any{"name": "events"}}, "spec", "etcd", "managed", "shards")
			}
			w := worldOf(t, c)
			w.backup.Annotations, w.backup.Spec.StorageLocation = nil, "default"
			w.create(object(t, `{apiVersion: velero.io/v1, kind: BackupStorageLocation, metadata: {namespace: velero, name: default}, spec: {provider: `+tc.provider+`}}`))
			if claim := w.backUp(c.Get("PersistentVolumeClaim", "data-etcd-0")); claim.GetAnnotations()[hypershift.SkippedAnnotation] != "" {
				t.Error("etcd's claim is left out")
			}
			if record, _ := hypershift.RecordOf(w.backUp(c.HostedCluster()), "nightly"); record.Method != hypershift.VolumeSnapshot {
				t.Errorf("the record says %s", record.Method)
			}
			said := slices.DeleteFunc(w.logged(tc.level), func(message string) bool { return !strings.Contains(message, "by the method") })
			wantOne(t, said, "by the method volumeSnapshot, and not by directSnapshot", tc.why)
		})
	}
}

func TestCompletedRestsOnWhatWasCaptured(t *testing.T) {
	const ours = `labels: {velero.io/backup-uid: backup-uid, velero.io/backup-name: nightly}`
	snapshot := func(status string) string {
		return `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {namespace: clusters-hosted, name: s, ` + ours + `},
			spec: {source: {persistentVolumeClaimName: data-etcd-0}}, status: ` + status + `}`
	}
	upload := func(status string) string {
		return `{apiVersion: velero.io/v2alpha1, kind: DataUpload, metadata: {namespace: velero, name: u, ` + ours + `},
			spec: {sourceNamespace: clusters-hosted, sourcePVC: data-etcd-0}, status: ` + status + `}`
	}
	files := func(volume, status string) string {
		return `{apiVersion: velero.io/v1, kind: PodVolumeBackup, metadata: {namespace: velero, name: f, ` + ours + `},
			spec: {pod: {namespace: clusters-hosted, name: etcd-0}, volume: ` + volume + `}, status: ` + status + `}`
	}
	const done, pending, failed = "done", "pending", "failed"
	for name, tc := range map[string]struct {
		made           string
		moves, located bool
		want           string
	}{
		"nothing":                         {want: failed},
		"a snapshot":                      {made: snapshot(`{readyToUse: true}`), want: done},
		"a snapshot that is not ready":    {made: snapshot(`{}`), want: pending},
		"another backup's snapshot":       {made: strings.ReplaceAll(snapshot(`{readyToUse: true}`), "nightly", "weekly"), want: failed},
		"a snapshot that was to be moved": {made: snapshot(`{readyToUse: true}`), moves: true, want: failed},
		"an upload":                       {made: upload(`{phase: Completed, snapshotID: a}`), moves: true, want: done},
		"an upload under way":             {made: upload(`{phase: Accepted}`), moves: true, want: pending},
		"an upload of nothing":            {made: upload(`{phase: Completed}`), moves: true, want: failed},
		"files":                           {made: files("data", `{phase: Completed, snapshotID: a}`), want: done},
		"files that failed":               {made: files("data", `{phase: Failed, snapshotID: a}`), want: failed},
		"the files of an emptyDir":        {made: files("cluster-state", `{phase: Completed, snapshotID: a}`), want: failed},
		"perhaps a provider's snapshot":   {located: true, want: pending},
	} {
		t.Run(name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			w := worldOf(t, c)
			w.backup.Annotations[hypershift.MethodAnnotation] = "volumeSnapshot"
			w.backup.Spec.SnapshotMoveData, w.backup.Status.Phase = &tc.moves, velerov1.BackupPhaseInProgress
			if tc.located {
				w.backup.Spec.VolumeSnapshotLocations = []string{"default"}
			}
			operation := w.backUp(c.HostedCluster()).operation
			if tc.made != "" {
				w.create(object(t, tc.made))
			}
			w.restart()
			progress, err := w.backups.Progress(operation, w.backup)
			got := map[bool]string{true: done, false: pending}[progress.Completed]
			if strings.Contains(progress.Err, "clusters/hosted has no etcd data") {
				got = failed
			}
			if err != nil || got != tc.want || operation != "v1/etcd-volumes/clusters/hosted" {
				t.Errorf("%s is %s, want %s: %+v, %v", operation, got, tc.want, progress, err)
			}
		})
	}
}

// Velero forgets an item that it is told to skip, and would snapshot it again.
func TestAClaimThatVeleroHasSnapshottedIsOnlyMarked(t *testing.T) {
	c := fixture.New(fixture.Options{Platform: fixture.KubeVirt})
	for _, claim := range c.All("PersistentVolumeClaim") {
		if !hypershift.IsEtcdClaim(claim.GetName()) && !strings.HasSuffix(claim.GetName(), hypershift.RootDiskSuffix) {
			continue
		}
		w := worldOf(t, c)
		w.backup.Annotations[hypershift.MethodAnnotation], w.backup.Spec.SnapshotMoveData = "directSnapshot", new(true)
		// As the node agent leaves it, once it has been cancelled.
		w.create(object(t, `{apiVersion: velero.io/v2alpha1, kind: DataUpload, metadata: {namespace: velero, name: u}, status: {phase: Canceled}}`))
		claim = claim.DeepCopy()
		kube.Label(claim, velerov1.BackupNameLabel, w.backup.Name)
		kube.Annotate(claim, velerov1.DataUploadNameAnnotation, "velero/u")

		marks := w.backUp(claim).GetAnnotations()
		if marks[velerov1.SkipFromBackupAnnotation] != "" || marks[hypershift.SkippedAnnotation] == "" {
			t.Errorf("%s has %v", claim.GetName(), marks)
		}
		var upload velerov2alpha1.DataUpload
		err := w.client.Get(t.Context(), client.ObjectKey{Namespace: "velero", Name: "u"}, &upload)
		if err != nil || !upload.Spec.Cancel || upload.Status.Phase != velerov2alpha1.DataUploadPhaseCompleted || !strings.HasPrefix(upload.Status.Message, "Nothing was uploaded") {
			t.Errorf("the upload of %s is %+v (error: %v)", claim.GetName(), upload, err)
		}
	}
}

func TestWhatAClusterCanDoWithoutIsAddedLast(t *testing.T) {
	c := fixture.New(fixture.Options{Platform: fixture.KubeVirt})
	c.Objects = append(c.Objects,
		object(t, `{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {namespace: clusters-hosted, name: catalogs}}`),
		object(t, `{apiVersion: a.example.com/v1, kind: Report, metadata: {namespace: clusters-hosted, name: scan}}`),
		object(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: clusters-hosted, name: writer}, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: logs}}]}}`),
		object(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: clusters-hosted, name: logs}}`))
	w := worldOf(t, c)
	w.backup.Spec.IncludedNamespaces = []string{c.Namespace}
	out := w.backUp(c.HostedCluster())
	last := -1
	for _, part := range []string{"/root-ca", "serviceaccounts clusters-hosted/etcd", "machinesets", "pods clusters-hosted/etcd-0", "/data-etcd-0", "/writer", "/logs", "/scan"} {
		at := slices.IndexFunc(out.additional, func(id string) bool { return strings.Contains(id, part) })
		if at <= last {
			t.Fatalf("%s is missing, or comes too soon, in %q", part, out.additional)
		}
		last = at
	}
	if slices.ContainsFunc(out.additional, func(id string) bool { return strings.Contains(id, "catalogs") }) || len(out.again) == 0 {
		t.Errorf("the ImageStream is added, or the HostedCluster is not archived again: %q, %q", out.additional, out.again)
	}
}

func TestNothingIsAddedToATenantsBackup(t *testing.T) {
	c := fixture.New(fixture.Options{})
	for _, kind := range []string{"HostedCluster", "HostedControlPlane"} {
		obj, w := c.Get(kind, c.Name), worldOf(t, c)
		w.backup.Annotations = map[string]string{"openshift.io/oadp-nab-origin-namespace": obj.GetNamespace()}
		w.backup.Spec.IncludedNamespaces = []string{obj.GetNamespace()}
		if out := w.backUp(obj); len(out.additional)+len(out.again) > 0 || out.operation != "" {
			t.Errorf("for the %s, it asks for %q and %q", kind, out.additional, out.operation)
		}
		wantOne(t, w.logged(logrus.ErrorLevel), "clusters/hosted cannot be restored", "NonAdminBackup of namespace "+obj.GetNamespace())
	}
}
