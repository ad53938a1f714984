//go:build e2e

package commands

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const benchClusters, benchBackupsEach = 100, 20

// BenchmarkMonitor runs the binary against a real Velero that has a Schedule and 20 backups
// for each of 100 small clusters. The benchmark writes them: one cluster's are all broken,
// so that no pass can stop early. A download in the monitor's second pass fails it. It then
// times check --all through that Velero, the same from the bucket alone, and status.
func BenchmarkMonitor(b *testing.B) {
	api := cluster.StartAPIServer(b, cluster.APIOptions{})
	var asked traffic
	v := api.StartVelero(b, cluster.VeleroOptions{
		NoPlugin: true, Store: cluster.SharedStore(b).Through(b, asked.count), Flags: []string{"--backup-sync-period=1h"},
	})
	writeBackedUpFleet(b, v)
	defer func(usual time.Duration) { cluster.Timeout = usual }(cluster.Timeout)
	cluster.Timeout = 10 * time.Minute
	for b.Loop() {
		b.ReportMetric(0, "ns/op")
		measurePasses(b, v, &asked)
		measureCommands(b, v)
	}
}

func writeBackedUpFleet(b *testing.B, v *cluster.Velero) {
	v.CreateNamespace(b, "clusters")
	var fleet []*fixture.Cluster
	for i := range benchClusters {
		fleet = append(fleet, fixture.New(fixture.Options{Name: fmt.Sprint("c", i)}))
		live := fleet[i].HostedCluster().DeepCopy()
		v.Create(b, live)
		fleet[i].HostedCluster().SetUID(live.GetUID())
	}
	fleet[0].Get("Secret", fleet[0].PullSecret).SetName("another")
	// No backup is older than its HostedCluster, as in a fleet that was not restored lately.
	created := time.Now()
	for _, hosted := range fleet {
		spec := velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"}
		v.Create(b, &velerov1.Schedule{
			ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: hosted.Name},
			Spec:       velerov1.ScheduleSpec{Schedule: "@every 1h", Template: spec, SkipImmediately: new(true)},
		})
		files := catalogtest.Files(b, hosted.Objects...)
		files["-podvolumebackups.json.gz"] = []byte("not read")
		v.Store.Put(b, path.Join(v.Prefix, "kopia", hosted.ControlPlaneNamespace, "kopia.repository"), []byte("not read"))
		for i := range benchBackupsEach {
			backup := &velerov1.Backup{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: v.Namespace, Name: fmt.Sprint(hosted.Name, "-", i), Labels: map[string]string{velerov1.ScheduleNameLabel: hosted.Name},
				},
				Spec: spec,
				Status: velerov1.BackupStatus{
					Phase: velerov1.BackupPhaseCompleted, StartTimestamp: &metav1.Time{Time: created.Add(time.Duration(i) * time.Second)},
				},
			}
			for suffix, content := range files {
				v.Store.Put(b, path.Join(v.Prefix, "backups", backup.Name, backup.Name+suffix), content)
			}
			described, err := json.Marshal(backup)
			cluster.Must(b, err)
			v.Store.Put(b, path.Join(v.Prefix, "backups", backup.Name, "velero-backup.json"), described)
			v.Create(b, backup)
		}
	}
}

func measurePasses(b *testing.B, v *cluster.Velero, asked *traffic) {
	asked.downloads.Store(0)
	m := startMonitor(b, v.Command(b, cluster.Plugin(b), "monitor", "--interval=10s"))
	var took [2]time.Duration
	var downloads, lookups [2]int64
	for pass := range took {
		took[pass], _ = time.ParseDuration(m.awaitLog(b, passEnded, pass+1))
		downloads[pass], lookups[pass] = asked.downloads.Swap(0), asked.lookups.Swap(0)
	}
	metrics := m.get(b, "/metrics")
	if strings.Count(metrics, `code="NoRestorableBackup"`) != 1 || downloads[0] < benchClusters || downloads[1] > 0 {
		b.Errorf("the passes downloaded %d files, and gave:\n%s", downloads, metrics)
	}
	b.ReportMetric(float64(downloads[0]), "first-downloads")
	b.ReportMetric(float64(downloads[1]), "second-downloads")
	b.ReportMetric(float64(lookups[1])/benchClusters, "second-lookups/cluster")
	b.ReportMetric(took[0].Seconds(), "first-s")
	b.ReportMetric(took[1].Seconds(), "second-s")
	b.ReportMetric(float64(peakKiB(m.cmd.Process.Pid))/1024, "monitor-MiB")
	cluster.Must(b, m.cmd.Process.Kill())
}

// measureCommands runs them in turn, so that a change in the machine's load meets all alike.
func measureCommands(b *testing.B, v *cluster.Velero) {
	const rounds = 5
	run := func(c *cost, ofEachGoodCluster string, args ...string) {
		var out, errs strings.Builder
		cmd := v.Command(b, cluster.Plugin(b), args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, v.Store.Env()...), &out, &errs
		if err := c.run(cmd); strings.Count(out.String(), ofEachGoodCluster) != benchClusters-1 {
			b.Fatalf("%s: %v\n%s%.3000s", args, err, &errs, &out)
		}
	}
	const restorable = `"verdict": "restorable"`
	var byVelero, byBucket, status cost
	for range rounds {
		run(&byVelero, restorable, "check", "--all", "-o", "json")
		run(&byBucket, restorable, "check", "--all", "-o", "json", "s3://"+path.Join(v.Store.Bucket, v.Prefix))
		run(&status, `"problems": []`, "status", "-o", "json")
	}
	b.ReportMetric(byVelero.wall.Seconds()/rounds, "check-all-s")
	b.ReportMetric(byBucket.wall.Seconds()/byVelero.wall.Seconds(), "bucket/velero")
	b.ReportMetric(status.wall.Seconds()/byVelero.wall.Seconds(), "status/check")
	b.ReportMetric(status.cpu.Seconds()/byVelero.cpu.Seconds(), "status/check-cpu")
	b.ReportMetric(float64(status.peakKiB)/1024, "status-MiB")
}
