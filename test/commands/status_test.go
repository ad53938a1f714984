//go:build e2e

package commands

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// statusOutput spells the JSON names out again, since they are a promise.
type statusOutput struct {
	Clusters []clusterStatus `json:"clusters"`
}

type clusterStatus struct {
	Name      string            `json:"name"`
	Problems  []string          `json:"problems"`
	Covered   bool              `json:"covered"`
	Interval  int               `json:"intervalSeconds"`
	Schedules map[string]string `json:"schedules"`
	Oldest    time.Time         `json:"oldest"`
	Points    []point           `json:"points"`
}

type point struct {
	Backup    string    `json:"backup"`
	Time      time.Time `json:"time"`
	Release   string    `json:"release"`
	Method    string    `json:"etcdMethod"`
	EtcdBytes int       `json:"etcdBytes"`
	Pools     int       `json:"pools"`
	Nodes     int       `json:"nodes"`
	Expires   time.Time `json:"expires"`
	Verdict   string    `json:"verdict"`
	Rollback  bool      `json:"rollback"`
}

// testStatus needs clusters/a, with two backups of which its Schedule made one, and clusters/b, whose Schedule has yielded none.
func testStatus(t *testing.T, v *cluster.Velero, a *fixture.Cluster, older, backup *cluster.Backup) {
	// The test added its snapshot, so the Backup still says that it is of objects only.
	cluster.Must(t, v.Client.Patch(t.Context(), older.Backup, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":null}}`))))
	sh := on(t, v.Kubeconfig)
	expect := func(code int, line string, want ...clusterStatus) {
		t.Helper()
		stdout, _ := sh.run(code, words(line+" -o json")...)
		var got statusOutput
		cluster.Must(t, json.Unmarshal([]byte(stdout), &got))
		if diff := cmp.Diff(want, got.Clusters); diff != "" {
			t.Errorf("%s (-want +got):\n%s", line, diff)
		}
	}
	ofA := clusterStatus{
		Name: "a", Problems: []string{}, Covered: true, Interval: 100 * 3600, Schedules: map[string]string{"a": "works"},
		Oldest: older.Status.StartTimestamp.Time,
	}
	ofB := clusterStatus{
		Name: "b", Problems: []string{"noBackup", "scheduleUntried"}, Interval: 100 * 3600, Schedules: map[string]string{"b": "untried"},
	}
	start := time.Now()
	expect(1, "status", ofB, ofA)
	for _, b := range []*cluster.Backup{backup, older} {
		ofA.Points = append(ofA.Points, point{
			Backup: b.Name, Time: b.Status.StartTimestamp.Time, Release: fixture.Version, Method: "etcdSnapshot", EtcdBytes: 1,
			Pools: 1, Nodes: 2, Expires: b.Status.Expiration.Time, Verdict: "restorable", Rollback: true,
		})
	}
	expect(0, "status a", ofA)
	if requests := v.AllRequests(t).Since(start).ByPlugin(); len(requests) == 0 || len(requests.Writes()) > 0 {
		t.Errorf("of %d requests, these wrote: %+v", len(requests), requests.Writes())
	}

	sh.says(1, words("status -o wide"), "NO BACKUP", "protected", backup.Name)
	page, _ := sh.run(0, "status", key(a), "-n", v.Namespace)
	_, pasted, _ := strings.Cut(strings.ReplaceAll(page, "\\\n", ""), "velero-plugin-for-hypershift restore ")
	pasted, _, _ = strings.Cut(pasted, "\n")
	if want := words(key(a) + " --backup " + backup.Name + " --velero-namespace=" + v.Namespace); !cmp.Equal(want, words(pasted)) {
		t.Errorf("it offers to restore %q", pasted)
	}
}
