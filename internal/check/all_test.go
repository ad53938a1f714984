package check

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// surveyed is a management cluster, and a Velero that has backups of its hosted clusters.
type surveyed struct {
	*catalogtest.Server
	Survey
	t   *testing.T
	api *fakeapi.API
}

func newSurveyed(t *testing.T, live ...*fixture.Cluster) *surveyed {
	var objects []*unstructured.Unstructured
	for _, hosted := range live {
		objects = append(objects, hosted.HostedCluster())
	}
	s := &surveyed{t: t, api: fakeapi.New(t, objects...)}
	s.Server = catalogtest.Start(t, s.api.Client)
	s.Survey = Survey{Options: Options{Now: time.Now().Truncate(time.Second)}, Client: s.api.Client, Velero: s.Server.Velero}
	return s
}

func called(name string) *fixture.Cluster { return fixture.New(fixture.Options{Name: name}) }

func (s *surveyed) hoursAgo(hours int) time.Time { return s.Now.Add(-time.Duration(hours) * time.Hour) }

func (s *surveyed) backUp(name string, hoursAgo int, clusters ...*fixture.Cluster) *velerov1.Backup {
	backup := &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name},
		Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: &metav1.Time{Time: s.hoursAgo(hoursAgo)}},
	}
	var objects []*unstructured.Unstructured
	for _, hosted := range clusters {
		kube.Annotate(hosted.HostedCluster(), hypershift.RecordAnnotation, hypershift.Record{Backup: name, Method: hypershift.VolumeSnapshot}.Encode())
		objects, backup.Spec.IncludedNamespaces = append(objects, hosted.Objects...), append(backup.Spec.IncludedNamespaces, hosted.Namespaces()...)
	}
	s.Add(backup, objects...)
	return backup
}

func (s *surveyed) fenced(hosted *fixture.Cluster, hoursAgo int) *fixture.Cluster {
	_ = unstructured.SetNestedField(hosted.HostedCluster().Object, "true", "spec", "pausedUntil")
	kube.Annotate(hosted.HostedCluster(), fence.Annotation, fmt.Sprintf(`{"v":1,"for":"fence","was":{"spec.pausedUntil":null},"since":%[1]q,"stopped":%[1]q}`, s.hoursAgo(hoursAgo).Format(time.RFC3339)))
	return hosted
}

func withoutPullSecret(hosted *fixture.Cluster) *fixture.Cluster {
	hosted.Objects = slices.DeleteFunc(hosted.Objects, func(o *unstructured.Unstructured) bool { return o.GetName() == hosted.PullSecret })
	return hosted
}

// expectRows compares each cluster's name, its backup, and the codes of its errors and warnings.
func (s *surveyed) expectRows(want ...string) *report.Report {
	s.t.Helper()
	result, err := s.Run(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	var got []string
	for _, c := range result.Clusters {
		row := c.Name
		if c.Backup != nil {
			row += " " + c.Backup.Name
		}
		for _, finding := range c.Findings {
			if finding.Severity == report.Error || finding.Severity == report.Warning {
				row += " " + string(finding.Code)
			}
		}
		got = append(got, row)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("rows (-want +got):\n%s\n%+v", diff, result)
	}
	return result
}

func (s *surveyed) expectTarballs(want ...string) {
	s.t.Helper()
	var got []string
	for _, file := range s.Downloads() {
		if name, ok := strings.CutSuffix(file, ".tar.gz"); ok {
			got = append(got, name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Errorf("downloaded %q, want %q", got, want)
	}
}

func TestSurveyTellsAClusterFromOneWithALongerName(t *testing.T) {
	for _, parallel := range []int{1, 4} {
		for name, live := range map[string][]*fixture.Cluster{"live": {called("prod"), called("prod-eu")}, "lost": nil} {
			t.Run(fmt.Sprint(name, parallel), func(t *testing.T) {
				s := newSurveyed(t, live...)
				s.Parallel = parallel
				s.backUp("eu", 1, called("prod-eu"))
				s.backUp("both", 2, called("prod"), called("prod-eu"))
				s.backUp("older", 3, called("prod"), called("prod-eu"))
				s.expectRows("prod both", "prod-eu eu")
				s.expectTarballs("both", "eu")
			})
		}
	}
}

func TestSurveyDatesABackupByItsFence(t *testing.T) {
	s := newSurveyed(t, called("a"))
	s.MaxAge = 26 * time.Hour
	s.backUp("before", 50, called("a"))
	s.backUp("final", 39, s.fenced(called("a"), 40))
	s.backUp("left-behind", 1, s.fenced(called("a"), 40))
	if got := s.expectRows("a final BackupTooOld BackupPassedOver").Clusters[0].Backup.AsOf(); !got.Equal(s.hoursAgo(40)) {
		t.Errorf("its data is dated %s", got)
	}
	s.expectTarballs("final", "left-behind")

	// Where the fenced copy lives, nothing has changed that a backup could miss.
	stopped := s.fenced(called("a"), 40).HostedCluster()
	s.api.Change(stopped, func(live *unstructured.Unstructured) { live.SetAnnotations(stopped.GetAnnotations()) })
	s.expectRows("a final BackupTooOld BackupPassedOver ClusterFenced") // unless something has unpaused it
	s.api.Change(stopped, func(live *unstructured.Unstructured) { live.Object["spec"] = stopped.Object["spec"] })
	s.expectRows("a final BackupPassedOver ClusterFenced")

	s.backUp("moved", 5, called("a"))
	s.expectRows("a moved BackupPassedOver ClusterFenced")
}

func TestChoose(t *testing.T) {
	s := newSurveyed(t)
	failed := s.backUp("failed", 1, called("a"))
	failed.Status.Phase = velerov1.BackupPhaseFailed
	if err := s.Update(t.Context(), failed); err != nil {
		t.Fatal(err)
	}
	s.backUp("broken", 2, withoutPullSecret(called("a")))
	s.backUp("good", 3, called("a"), called("b"))
	s.backUp("old", 9, called("a"))
	choose := func(want string, passedOver ...string) Choice {
		t.Helper()
		choices, unreadable, err := s.Choose(t.Context())
		if err != nil || len(unreadable) > 0 || len(choices) != 1 {
			t.Fatalf("%+v, %v, %v", choices, unreadable, err)
		}
		var got string
		var newer []string
		if choices[0].Backup != nil {
			got = choices[0].Backup.Name
		}
		for _, finding := range choices[0].PassedOver {
			newer = append(newer, strings.TrimPrefix(finding.Object, "backup "))
		}
		if got != want || !slices.Equal(newer, passedOver) {
			t.Errorf("chose %q over %q, want %q over %q", got, newer, want, passedOver)
		}
		return choices[0]
	}
	s.Names = []string{"a"}
	if choice := choose("good", "broken", "failed"); choice.Live || choice.View.Cluster.GetName() != "a" || len(choice.View.Members) == 0 {
		t.Errorf("%+v", choice)
	}
	// This target lacks HyperShift, which an older backup would not change.
	s.Target = s.api.Client
	if choice := choose("good", "broken", "failed"); len(choice.Result.Findings.Errors()) == 0 {
		t.Errorf("the target was not previewed: %+v", choice.Result)
	}
	s.Target, s.Before = nil, s.hoursAgo(4)
	choose("old")
	s.Before, s.Backup = time.Time{}, "broken"
	if choice := choose("", "broken"); choice.Result.Findings[0].Code != report.ReferenceMissing {
		t.Errorf("%+v", choice.Result)
	}
	s.Backup, s.Names = "", []string{"clusters/bb"}
	if _, _, err := s.Choose(t.Context()); !errors.Is(err, hypershift.ErrUnknownCluster) || !strings.Contains(err.Error(), "did you mean clusters/b?") {
		t.Errorf("a mistyped name: %v", err)
	}
}

func TestSurveyNamesAMistake(t *testing.T) {
	s := newSurveyed(t, called("prod"))
	s.Only = "prdo"
	if finding := s.expectRows().Findings[0]; !strings.Contains(finding.Remedy, "did you mean clusters/prod?") {
		t.Errorf("%+v", finding)
	}

	location := &velerov1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Namespace: "openshift-adp", Name: "default"}}
	if err := s.Create(t.Context(), location); err != nil {
		t.Fatal(err)
	}
	s.Only, s.Server.Velero.Namespace = "", "velero"
	if _, err := s.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "Velero is in openshift-adp") {
		t.Errorf("in the wrong namespace: %v", err)
	}
	s.Server.Velero.Namespace = location.Namespace
	s.expectRows("prod NoRestorableBackup")
}

func TestSurveyWithACacheReadsEachBackupOnce(t *testing.T) {
	s := newSurveyed(t, called("a"), called("b"), called("none"))
	s.Cache = &Cache{}
	s.backUp("cut", 1, called("b"))
	s.Put("cut.tar.gz", []byte{0x1f, 0x8b})
	own := s.backUp("own", 2, called("a"))
	s.backUp("both", 3, called("a"), called("b"))
	rows := []string{"a own", "b both", "none NoRestorableBackup"}
	s.expectRows(rows...)
	s.expectTarballs("both", "cut", "own")
	if unreadable := s.expectRows(rows...).Findings; len(unreadable) != 1 {
		t.Errorf("the second survey says %+v of the damaged backup", unreadable)
	}
	if err := s.Delete(t.Context(), own); err != nil {
		t.Fatal(err)
	}
	rows[0] = "a both"
	s.expectRows(rows...)
	if again := s.Downloads(); len(again) > 0 {
		t.Errorf("downloaded again: %q", again)
	}

	// What nobody can confirm does not count, and a backup that Velero did not serve is tried again.
	s.backUp("new", 0, called("a"))
	s.Down, s.Server.Velero.StallTimeout = true, time.Millisecond
	s.expectRows("a EtcdOutOfReach", "b EtcdOutOfReach", rows[2])
	s.Server.Velero.ForgetLocations()
	s.Down, s.Server.Velero.StallTimeout, rows[0] = false, time.Minute, "a new"
	s.expectRows(rows...)
	s.expectTarballs("new")

	// Nor does a backup count while its volume info cannot be had.
	s.backUp("newest", -1, called("a"))
	s.Unavailable = "newest-volumeinfo.json.gz"
	s.expectRows(rows...)
	s.Unavailable, rows[0] = "", "a newest"
	s.expectRows(rows...)
	s.expectTarballs("newest", "newest")

	s.Now = s.Now.Add(trustFailureFor + time.Minute)
	s.expectRows(rows...)
	s.expectTarballs("cut")
	s.Now = s.Now.Add(trustVerdictFor)
	s.expectRows(rows...)
	s.expectTarballs("both", "cut", "newest")
}

func TestSurveyPrefersABackupOfAnEtcdWithAQuorum(t *testing.T) {
	down := func(name string) *fixture.Cluster {
		hosted := called(name)
		hosted.Get("StatefulSet", hypershift.EtcdName).Object["status"] = map[string]any{"readyReplicas": int64(0)}
		for _, pod := range hosted.All("Pod") {
			pod.Object["status"] = map[string]any{"phase": "Pending"}
		}
		return hosted
	}
	s := newSurveyed(t, called("a"), called("b"), called("c"))
	s.backUp("a-down", 1, down("a"))
	s.backUp("a-sound", 2, called("a"))
	s.backUp("b-down", 1, down("b"))
	s.backUp("b-down-earlier", 2, down("b"))
	s.backUp("b-broken", 3, withoutPullSecret(called("b")))
	// A fence stops etcd last, so that its volumes have every write.
	s.backUp("c-stopped", 1, s.fenced(down("c"), 2))
	s.backUp("c-sound", 3, called("c"))
	s.expectRows("a a-sound BackupPassedOver", "b b-down TakenWithoutQuorum", "c c-stopped TakenWithoutQuorum")
}

func TestSurveyWithACacheNoticesALostTarball(t *testing.T) {
	s := newSurveyed(t, called("a"))
	s.Cache = &Cache{}
	s.backUp("new", 1, called("a"))
	s.backUp("old", 2, called("a"))
	s.expectRows("a new")
	s.Put("new.tar.gz", nil)
	s.expectRows("a old")
}
