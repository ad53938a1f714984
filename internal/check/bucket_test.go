package check

import (
	"errors"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// onS3 is surveyed with a store that is read directly.
type onS3 struct {
	*surveyed
	bucket *catalogtest.Bucket
}

func newOnS3(t *testing.T, live ...*fixture.Cluster) onS3 {
	s := newSurveyed(t, live...)
	s.Survey.Velero.Client = s.api.Client
	s.Down, s.Cache = true, &Cache{}
	return onS3{s, catalogtest.StartBucket(t, s.api.Client)}
}

func (s onS3) backUp(name string, phase velerov1.BackupPhase, record hypershift.Record, hosted *fixture.Cluster) {
	record.Backup = name
	if record.Method.TakesSnapshot() {
		key := "backups/" + name + "/etcd-backup/" + hosted.ControlPlaneNamespace + "/1.db"
		record.SnapshotURL = catalogtest.BucketURL + key
		s.bucket.Put(key, []byte("not read"))
	}
	kube.Annotate(hosted.HostedCluster(), hypershift.RecordAnnotation, record.Encode())
	s.bucket.Put("backups/"+name+"/"+name+"-podvolumebackups.json.gz", []byte("not read"))
	s.bucket.Put("kopia/"+hosted.ControlPlaneNamespace+"/kopia.repository", []byte("not read"))
	s.bucket.Add(&velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: hosted.Backup().Spec,
		Status: velerov1.BackupStatus{Phase: phase, StartTimestamp: &metav1.Time{Time: s.Now}},
	}, hosted.Objects...)
}

// S3 also answers 403 for a file that is gone, to whoever may not list the bucket.
func TestAFileThatTheStoreRefusesIsNoGoodResult(t *testing.T) {
	for _, file := range []string{"velero-backup.json", "new-podvolumebackups.json.gz"} {
		t.Run(file, func(t *testing.T) {
			s := newOnS3(t, called("a"))
			s.backUp("new", velerov1.BackupPhaseCompleted, hypershift.Record{Method: hypershift.VolumeSnapshot}, called("a"))
			s.bucket.Deny("backups/new/" + file)
			s.expectRows("a EtcdOutOfReach")
			s.bucket.Downloads()
			s.expectRows("a EtcdOutOfReach")
			if again := s.bucket.Downloads(); len(again) > 0 {
				t.Errorf("downloaded again: %q", again)
			}
			s.bucket.Deny("")
			s.expectRows("a new")
			s.bucket.Deny("backups/new/" + file)
			s.expectRows("a EtcdOutOfReach")
		})
	}
}

func TestKeptNodesNeedTheRecordOfTheirDisks(t *testing.T) {
	hosted := fixture.New(fixture.Options{Name: "a", Platform: fixture.KubeVirt})
	s := newOnS3(t, hosted)
	s.Survey.Velero.StallTimeout /= 60 // Velero signs no URL here
	s.backUp("new", velerov1.BackupPhaseCompleted, hypershift.Record{Method: hypershift.DirectSnapshot, KeptKubeVirtNodes: true}, hosted)
	s.bucket.Deny("backups/new/new-volumeinfo.json.gz")
	if result, err := s.Run(t.Context()); err == nil && result.OK {
		t.Errorf("got %+v", result.Clusters)
	}
}

func TestASnapshotInAStoreThatOnlyVeleroReadsIsOfNoUse(t *testing.T) {
	s, hosted := newSurveyed(t, called("a")), called("a")
	backup := s.backUp("replica", 1, hosted)
	url := "s3://bucket/backups/replica/etcd-backup/" + hosted.ControlPlaneNamespace + "/1.db"
	record := hypershift.Record{Backup: "replica", Method: hypershift.DirectSnapshot, SnapshotURL: url}
	kube.Annotate(hosted.HostedCluster(), hypershift.RecordAnnotation, record.Encode())
	s.Put("replica.tar.gz", catalogtest.Files(t, hosted.Objects...)[".tar.gz"])
	result, err := Backup(t.Context(), s.Survey.Velero.Source(backup), Options{Now: s.Now})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, result, "BackupNotChecked backup replica", "EtcdSnapshotUnusable a")
}

func TestABucketShowsAClusterWhoseBackupsAreAllUnfinished(t *testing.T) {
	s := newOnS3(t)
	record := hypershift.Record{Method: hypershift.DirectSnapshot}
	s.backUp("of-a", velerov1.BackupPhaseCompleted, record, called("a"))
	s.backUp("of-b", velerov1.BackupPhaseFinalizing, record, called("b"))
	s.Survey.Client = nil
	s.expectRows("a of-a", "b NoRestorableBackup")
}

func TestAFaultOfTheTargetIsNoReasonToUseOlderData(t *testing.T) {
	s := newSurveyed(t)
	s.backUp("new", 1, called("a"))
	s.backUp("old", 2, called("a"))
	objects := called("a").Objects
	target := fakeapi.New(t, objects...)
	target.Drop(objects...)
	faults := make(chan error, 1)
	faults <- errors.New("connection reset")
	target.DryRun = func(*unstructured.Unstructured) error {
		select {
		case err := <-faults:
			return err
		default:
			return nil
		}
	}
	s.Target, s.Names = target.Client, []string{"clusters/a"}
	choices, unreadable, err := s.Choose(t.Context())
	if err != nil || !choices[0].PassedOver.Has(report.NewerBackupUnreadable) || !strings.Contains(unreadable[0].Message, "target") {
		t.Errorf("got %+v, %v, %v", choices, unreadable, err)
	}
}
