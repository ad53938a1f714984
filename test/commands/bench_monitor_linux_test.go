//go:build e2e

package commands

import (
	"encoding/json"
	"fmt"
	"os/exec"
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

// BenchmarkMonitor runs the binary against a real Velero that has 20 backups of
// each of 100 small clusters. The benchmark writes them: one cluster's are all
// broken, so that no pass can stop early. A download in the second pass fails it.
// It then times check --all through that Velero, and from the bucket alone.
func BenchmarkMonitor(b *testing.B) {
	const clusters, backupsEach = 100, 20
	api := cluster.StartAPIServer(b, cluster.APIOptions{})
	var asked traffic
	v := api.StartVelero(b, cluster.VeleroOptions{NoPlugin: true, Store: cluster.SharedStore(b).Through(b, asked.count), Flags: []string{"--backup-sync-period=1h"}})
	api.CreateNamespace(b, "clusters")
	for i := range clusters {
		hosted := fixture.New(fixture.Options{Name: fmt.Sprint("c", i)})
		api.Create(b, hosted.HostedCluster().DeepCopy())
		if i == 0 {
			hosted.Get("Secret", hosted.PullSecret).SetName("another")
		}
		files := catalogtest.Files(b, hosted.Objects...)
		files["-podvolumebackups.json.gz"] = []byte("not read")
		v.Store.Put(b, path.Join(v.Prefix, "kopia", hosted.ControlPlaneNamespace, "kopia.repository"), []byte("not read"))
		for hours := range backupsEach {
			backup := &velerov1.Backup{
				ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: fmt.Sprint(hosted.Name, "-", hours)},
				Spec:       velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"},
				Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: &metav1.Time{Time: time.Now().Add(-time.Duration(hours) * time.Hour)}},
			}
			for suffix, content := range files {
				v.Store.Put(b, path.Join(v.Prefix, "backups", backup.Name, backup.Name+suffix), content)
			}
			described, err := json.Marshal(backup)
			cluster.Must(b, err)
			v.Store.Put(b, path.Join(v.Prefix, "backups", backup.Name, "velero-backup.json"), described)
			api.Create(b, backup)
		}
	}
	defer func(usual time.Duration) { cluster.Timeout = usual }(cluster.Timeout)
	cluster.Timeout = 10 * time.Minute
	for b.Loop() {
		asked.downloads.Store(0)
		m := startMonitor(b, exec.CommandContext(b.Context(), cluster.Plugin(b), "monitor", "--interval=10s", "--kubeconfig", v.Kubeconfig, "-n", v.Namespace))
		var took [2]time.Duration
		var downloads, lookups [2]int64
		for pass := range took {
			took[pass], _ = time.ParseDuration(m.awaitLog(b, passEnded, pass+1))
			downloads[pass], lookups[pass] = asked.downloads.Swap(0), asked.lookups.Swap(0)
		}
		if metrics := m.get(b, "/metrics"); strings.Count(metrics, `code="NoRestorableBackup"`) != 1 || downloads[0] < clusters || downloads[1] > 0 {
			b.Errorf("the passes downloaded %d files, and gave:\n%s", downloads, metrics)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(downloads[0]), "first-downloads")
		b.ReportMetric(float64(downloads[1]), "second-downloads")
		b.ReportMetric(float64(lookups[1])/clusters, "second-lookups/cluster")
		b.ReportMetric(took[0].Seconds(), "first-s")
		b.ReportMetric(took[1].Seconds(), "second-s")
		b.ReportMetric(float64(peakKiB(m.cmd.Process.Pid))/1024, "peak-MiB")
		cluster.Must(b, m.cmd.Process.Kill())

		checkAll := func(args ...string) float64 {
			cmd, start := v.Command(b, cluster.Plugin(b), append([]string{"check", "--all", "-o", "json"}, args...)...), time.Now()
			cmd.Env = append(cmd.Env, v.Store.Env()...)
			if out, err := cmd.Output(); strings.Count(string(out), `"verdict": "restorable"`) != clusters-1 {
				b.Errorf("check --all %s: %v\n%.3000s", args, err, out)
			}
			return time.Since(start).Seconds()
		}
		var byVelero, byBucket float64
		for range 5 {
			byVelero, byBucket = byVelero+checkAll(), byBucket+checkAll("s3://"+path.Join(v.Store.Bucket, v.Prefix))
		}
		b.ReportMetric(byVelero/5, "check-all-s")
		b.ReportMetric(byBucket/byVelero, "bucket/velero")
	}
}
