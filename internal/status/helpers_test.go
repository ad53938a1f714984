package status

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const day = 24 * time.Hour

// fleet is a management cluster, with Velero's objects and a bucket.
type fleet struct {
	t      *testing.T
	api    *fakeapi.API
	bucket *catalogtest.Bucket
	now    time.Time
}

func called(name string) *fixture.Cluster { return fixture.New(fixture.Options{Name: name}) }

// newFleet has clusters that were created a year ago.
func newFleet(t *testing.T, live ...*fixture.Cluster) *fleet {
	called := os.Args[0]
	os.Args[0] = "kubectl-hcpdr"
	t.Cleanup(func() { os.Args[0] = called })
	f := &fleet{t: t, now: time.Now().UTC().Truncate(time.Second)}
	var objects []*unstructured.Unstructured
	for _, hosted := range live {
		hosted.HostedCluster().SetCreationTimestamp(*f.ago(365 * day))
		objects = append(objects, hosted.HostedCluster())
	}
	f.api = fakeapi.New(t, objects...)
	f.bucket = catalogtest.StartBucket(t, f.api.Client)
	f.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Status.Phase = "Available" })
	return f
}

func (f *fleet) changeLocation(change func(*velerov1.BackupStorageLocation)) {
	location := &velerov1.BackupStorageLocation{}
	f.must(f.api.Get(f.t.Context(), client.ObjectKey{Namespace: "velero", Name: "default"}, location))
	change(location)
	f.must(f.api.Update(f.t.Context(), location))
}

func (f *fleet) ago(age time.Duration) *metav1.Time { return &metav1.Time{Time: f.now.Add(-age)} }

func (f *fleet) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) create(obj client.Object) {
	f.t.Helper()
	f.must(f.api.Create(f.t.Context(), obj))
}

type (
	scheduleChange func(*velerov1.Schedule)
	backupChange   func(*velerov1.Backup)
)

// schedule creates one that last fell due ten minutes ago.
func (f *fleet) schedule(name, every string, hosted *fixture.Cluster, changes ...scheduleChange) {
	s := &velerov1.Schedule{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name},
		Spec:       velerov1.ScheduleSpec{Schedule: "@every " + every, Template: hosted.Backup().Spec},
		Status:     velerov1.ScheduleStatus{LastBackup: f.ago(10 * time.Minute)},
	}
	for _, change := range changes {
		change(s)
	}
	f.create(s)
}

func by(schedule string) backupChange {
	return func(b *velerov1.Backup) { kube.Label(b, velerov1.ScheduleNameLabel, schedule) }
}

func in(phase velerov1.BackupPhase) backupChange {
	return func(b *velerov1.Backup) { b.Status.Phase = phase }
}

func of(namespace string) backupChange {
	return func(b *velerov1.Backup) { b.Spec.IncludedNamespaces = []string{namespace} }
}

func snapshotOf(backup string, hosted *fixture.Cluster) string {
	return "backups/" + backup + "/etcd-backup/" + hosted.ControlPlaneNamespace + "/1.db"
}

// add keeps a backup for a week.
func (f *fleet) add(name string, age time.Duration, hosted *fixture.Cluster, changes ...backupChange) {
	backup := &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: hosted.Backup().Spec,
		Status: velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: f.ago(age), Expiration: f.ago(age - 7*day)},
	}
	for _, change := range changes {
		change(backup)
	}
	f.bucket.Add(backup, hosted.Objects...)
}

// backUp adds a backup with a snapshot of 3 KiB.
func (f *fleet) backUp(name string, age time.Duration, hosted *fixture.Cluster, changes ...backupChange) {
	key := snapshotOf(name, hosted)
	record := hypershift.Record{Backup: name, Method: hypershift.DirectSnapshot, SnapshotURL: catalogtest.BucketURL + key}
	kube.Annotate(hosted.HostedCluster(), hypershift.RecordAnnotation, record.Encode())
	f.bucket.Put(key, make([]byte, 3<<10))
	f.add(name, age, hosted, changes...)
}

// backUpVolumes adds a backup that has etcd's volumes, as files.
func (f *fleet) backUpVolumes(name string, age time.Duration, hosted *fixture.Cluster, changes ...backupChange) {
	record := hypershift.Record{Backup: name, Method: hypershift.VolumeSnapshot}
	kube.Annotate(hosted.HostedCluster(), hypershift.RecordAnnotation, record.Encode())
	f.bucket.Put("backups/"+name+"/"+name+"-podvolumebackups.json.gz", []byte("not read"))
	f.bucket.Put("kopia/"+hosted.ControlPlaneNamespace+"/kopia.repository", []byte("not read"))
	f.add(name, age, hosted, changes...)
}

// backUpOthers adds a backup of a namespace, or of "*", that holds no hosted cluster.
func (f *fleet) backUpOthers(name string, age time.Duration, namespace string, changes ...backupChange) {
	empty := called("empty")
	empty.Objects = empty.All("ConfigMap")
	f.add(name, age, empty, append(changes, of(namespace))...)
}

// protect gives a cluster an hourly Schedule of its name, and a backup by it.
func (f *fleet) protect(hosted *fixture.Cluster) {
	f.schedule(hosted.Name, "1h", hosted)
	f.backUp(hosted.Name+"-last", 10*time.Minute, hosted, by(hosted.Name))
}

func (f *fleet) restore(hosted *fixture.Cluster, phase velerov1.RestorePhase) {
	f.create(&velerov1.Restore{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: hosted.Name},
		Spec:       velerov1.RestoreSpec{IncludedNamespaces: hosted.Namespaces()},
		Status:     velerov1.RestoreStatus{Phase: phase},
	})
}

func (f *fleet) annotate(obj *unstructured.Unstructured, key, value string) {
	f.api.Change(obj, func(live *unstructured.Unstructured) { kube.Annotate(live, key, value) })
}

func (f *fleet) fence(hosted *fixture.Cluster, purpose fence.Purpose, pausedUntil string) {
	f.annotate(hosted.HostedCluster(), fence.Annotation,
		fmt.Sprintf(`{"v":1,"for":%q,"since":%[2]q,"stopped":%[2]q}`, purpose, f.ago(time.Minute).Format(time.RFC3339)))
	f.api.Change(hosted.HostedCluster(), func(live *unstructured.Unstructured) {
		f.must(unstructured.SetNestedField(live.Object, pausedUntil, "spec", "pausedUntil"))
	})
}

func (f *fleet) createdAgo(hosted *fixture.Cluster, age time.Duration) {
	f.api.Drop(hosted.HostedCluster())
	again := hosted.HostedCluster().DeepCopy()
	again.SetCreationTimestamp(*f.ago(age))
	f.create(again)
}

func broken(hosted *fixture.Cluster) *fixture.Cluster {
	hosted.Remove("Secret", hosted.PullSecret)
	return hosted
}

func withoutQuorum(hosted *fixture.Cluster) *fixture.Cluster {
	unstructured.RemoveNestedField(hosted.Get("StatefulSet", hypershift.EtcdName).Object, "status", "readyReplicas")
	for _, pod := range hosted.All("Pod") {
		pod.Object["status"] = map[string]any{"phase": "Pending"}
	}
	return hosted
}

func (f *fleet) survey(only string) *check.Survey {
	return &check.Survey{
		Options: check.Options{Now: f.now, Only: only}, Client: f.api.Client, Parallel: 4,
		Velero: &catalog.Velero{Client: f.api.Client, StallTimeout: time.Minute},
	}
}

func (f *fleet) read(only string) *Status {
	f.t.Helper()
	status, err := Read(f.t.Context(), f.survey(only))
	f.must(err)
	return status
}

// draw fails the test if a page that is not wide passes 100 columns.
func (f *fleet) draw(status *Status, view View) string {
	f.t.Helper()
	var out strings.Builder
	page := report.NewPage(report.Style{})
	status.Draw(page, view)
	f.must(page.Print(&out))
	for line := range strings.SplitSeq(out.String(), "\n") {
		if n := utf8.RuneCountInString(line); n > 100 && !view.Wide {
			f.t.Errorf("a line has %d columns:\n%s", n, line)
		}
	}
	return out.String()
}

// expectRows compares the table of clusters, with "|" between cells and no namespace.
func (f *fleet) expectRows(status *Status, want ...string) {
	f.t.Helper()
	page := f.draw(status, View{})
	table, _, _ := strings.Cut(page, "\n\n")
	table = regexp.MustCompile(`,\n +`).ReplaceAllString(strings.ReplaceAll(strings.TrimSpace(table), "clusters/", ""), ", ")
	got := strings.Split(regexp.MustCompile(`  +`).ReplaceAllString(table, "|"), "\n")[1:]
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Errorf("rows (-want +got):\n%s\n%s", diff, page)
	}
}

// expectRead compares the backups of which a file with this ending was downloaded since the last call.
func (f *fleet) expectRead(ending string, want ...string) {
	f.t.Helper()
	var got []string
	for _, key := range f.bucket.Downloads() {
		if strings.HasSuffix(key, ending) {
			got = append(got, strings.Split(key, "/")[1])
		}
	}
	slices.Sort(got)
	if got = slices.Compact(got); !slices.Equal(got, want) {
		f.t.Errorf("read %q, want %q", got, want)
	}
}
