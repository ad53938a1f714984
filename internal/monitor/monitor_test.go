package monitor

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func expectServed(t *testing.T, m *Monitor, want ...string) {
	t.Helper()
	response := httptest.NewRecorder()
	m.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	var got []string
	for line := range strings.Lines(response.Body.String()) {
		if line[0] != '#' && (!strings.HasPrefix(line, "hcpdr_findings") || strings.Contains(line, `"error"`)) {
			got = append(got, strings.TrimSpace(line))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMetrics(t *testing.T) {
	a, b, deleted := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"}), fixture.New(fixture.Options{Name: "deleted"})
	at := func(seconds int64) *metav1.Time { return &metav1.Time{Time: time.Unix(seconds, 0)} }
	kube.Annotate(b.HostedCluster(), hypershift.HoldAnnotation, `{"v":1,"since":"1970-01-01T00:01:00Z"}`)
	pool := b.All("NodePool")[0]
	kube.Annotate(pool, hypershift.HoldAnnotation, "damaged")
	pool.SetCreationTimestamp(*at(50))
	api := fakeapi.New(t, a.HostedCluster(), b.HostedCluster(), pool)
	velero := catalogtest.Start(t, api.Client)
	for _, hosted := range []*fixture.Cluster{a, deleted} {
		velero.Add(&velerov1.Backup{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: hosted.Name, Labels: map[string]string{velerov1.ScheduleNameLabel: hosted.Name}},
			Spec:       hosted.Backup().Spec,
			Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: at(100), Expiration: at(900)},
		}, hosted.Objects...)
	}
	location := &velerov1.BackupStorageLocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "default"},
		Spec:       velerov1.BackupStorageLocationSpec{Provider: "gcp"},
		Status:     velerov1.BackupStorageLocationStatus{Phase: velerov1.BackupStorageLocationPhaseAvailable},
	}
	if err := api.Create(t.Context(), location); err != nil {
		t.Fatal(err)
	}
	// b's Schedule has yielded nothing.
	for hosted, cron := range map[*fixture.Cluster]string{a: "5 * * * *", b: "0 3 * * 1-5"} {
		schedule := &velerov1.Schedule{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: hosted.Name},
			Spec:       velerov1.ScheduleSpec{Template: hosted.Backup().Spec, Schedule: cron},
		}
		if err := api.Create(t.Context(), schedule); err != nil {
			t.Fatal(err)
		}
	}

	m := New(check.Survey{Client: api.Client, Velero: velero.Velero, Cache: &check.Cache{}})
	expectServed(t, m, "hcpdr_monitor_last_success_timestamp_seconds 0")
	if _, err := m.Pass(t.Context(), at(200).Time); err != nil {
		t.Fatal(err)
	}
	want := []string{
		`hcpdr_etcd_data_only_in_cluster{hosted_cluster="clusters/a"} 0`,
		`hcpdr_findings{code="NoRestorableBackup",hosted_cluster="clusters/b",severity="error"} 1`,
		`hcpdr_hold_start_timestamp_seconds{hosted_cluster="clusters/b"} 50`,
		`hcpdr_last_restorable_backup_expiry_timestamp_seconds{hosted_cluster="clusters/a"} 900`,
		`hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="clusters/a"} 100`,
		`hcpdr_last_restorable_backup_timestamp_seconds{hosted_cluster="clusters/b"} 0`,
		`hcpdr_monitor_last_success_timestamp_seconds 200`,
		`hcpdr_schedule_covered{hosted_cluster="clusters/a"} 1`,
		`hcpdr_schedule_covered{hosted_cluster="clusters/b"} 0`,
		`hcpdr_schedule_interval_seconds{hosted_cluster="clusters/a"} 3600`,
		`hcpdr_schedule_interval_seconds{hosted_cluster="clusters/b"} 259200`, // over the weekend
	}
	expectServed(t, m, want...)

	api.Fault = errors.New("down")
	if _, err := m.Pass(t.Context(), at(300).Time); err == nil {
		t.Error("a pass succeeded with no API server")
	}
	expectServed(t, m, want...)
}
