package rollback

import (
	"fmt"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestBeforeChoosesAnEarlierBackup(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	api, now := fakeapi.New(t, hosted.Objects...), time.Now()
	bucket := catalogtest.Start(t, api.Client)
	for name, age := range map[string]time.Duration{"new": time.Hour, "old": 5 * time.Hour} {
		bucket.Add(&velerov1.Backup{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: name},
			Spec:       velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"},
			Status:     velerov1.BackupStatus{Phase: "Completed", StartTimestamp: &metav1.Time{Time: now.Add(-age)}},
		}, hosted.Objects...)
	}
	examine := func(before time.Time) Source {
		backups := &VeleroBackups{Client: api.Client, Velero: bucket.Velero, Before: before}
		source, err := backups.Examine(t.Context(), "", hypershift.Cluster{Unstructured: api.Live(hosted.HostedCluster())})
		if err != nil {
			t.Fatal(err)
		}
		return source
	}
	for want, before := range map[string]time.Time{"new": {}, "old": now.Add(-2 * time.Hour)} {
		if got := examine(before); got.Backup == nil || got.Backup.Name != want {
			t.Errorf("before %s it takes %+v, with %v", before, got.Backup, got.Findings)
		}
	}
	if got := examine(now.Add(-6 * time.Hour)); got.Backup != nil || !strings.Contains(fmt.Sprint(got.Findings), "from before") {
		t.Errorf("before every backup it takes %+v, with %v", got.Backup, got.Findings)
	}
}

func TestBeforeResumesOnlyARollbackToAnEarlierBackup(t *testing.T) {
	started := time.Now()
	for before, want := range map[time.Time]bool{{}: true, started.Add(time.Hour): true, started.Add(-time.Hour): false} {
		last := &record{Backup: report.Backup{Name: "nightly", Started: started}, Next: holdRepair.name}
		r, plan := &Rollback{record: last}, &Plan{}
		err := r.choose(t.Context(), plan, Request{Before: before})
		if err != nil || plan.Resumed != want || (len(plan.Findings) == 0) != want {
			t.Errorf("before %s: resumed is %t, with %v and %v", before, plan.Resumed, plan.Findings, err)
		}
	}
}
