//go:build e2e

package commands

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// alertRules writes the PrometheusRule as the operator hands it to Prometheus.
func alertRules(t *testing.T) string {
	rules, err := yaml.Marshal(manifests(t, "monitor-prometheus.yaml")[1].Object["spec"])
	cluster.Must(t, err)
	file := filepath.Join(t.TempDir(), "rules.yaml")
	cluster.Must(t, os.WriteFile(file, rules, 0o600))
	return file
}

func promtool(t *testing.T, dir, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), cluster.PrometheusProgram(t, "promtool"), args...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	dir := filepath.Dir(alertRules(t))
	cluster.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
	promtool(t, dir, "", "check", "rules", "rules.yaml")
	promtool(t, dir, "", "test", "rules", "alerts.yaml")
}

// runningMonitor is the command monitor, on a free port of loopback.
type runningMonitor struct {
	cmd          *exec.Cmd
	address, log string
}

func startMonitor(t testing.TB, cmd *exec.Cmd) *runningMonitor {
	m := &runningMonitor{cmd: cmd, log: filepath.Join(t.TempDir(), "monitor.log")}
	log, err := os.Create(m.log)
	cluster.Must(t, err)
	defer log.Close()
	cmd.Args, cmd.Stderr = append(cmd.Args, "--listen=127.0.0.1:0"), log
	cluster.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	m.address = m.awaitLog(t, `serving http://(\S+)/metrics`, 1)
	return m
}

// awaitLog waits for the nth match of a pattern, and returns its group.
func (m *runningMonitor) awaitLog(t testing.TB, pattern string, n int) (group string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		log, err := os.ReadFile(m.log)
		matches := regexp.MustCompile(pattern).FindAllStringSubmatch(string(log), -1)
		if len(matches) < n {
			return cmp.Or(err, fmt.Errorf("want %q %d times in:\n%s", pattern, n, log))
		}
		group = matches[n-1][1]
		return nil
	})
	return group
}

const passEnded = `checked \d+ hosted clusters? in (\S+)`

func (m *runningMonitor) get(t testing.TB, path string) string {
	t.Helper()
	response, err := http.Get("http://" + m.address + path)
	cluster.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", path, response.Status, err)
	}
	return string(body)
}

// traffic counts what is asked of the backups in a store.
type traffic struct{ downloads, lookups atomic.Int64 }

func (n *traffic) count(r *http.Request) int {
	switch {
	case !strings.Contains(r.URL.Path, "/backups/"):
	case r.Method == http.MethodHead:
		n.lookups.Add(1)
	case r.Method == http.MethodGet:
		n.downloads.Add(1)
	}
	return 0
}

// No kubelet runs the Deployment, and no Prometheus operator reads the
// ServiceMonitor: the test follows their selectors and ports itself.
func TestPrometheusScrapesTheMonitor(t *testing.T) {
	t.Parallel()
	api := cluster.StartAPIServer(t, cluster.APIOptions{})
	var asked traffic
	v := api.StartVelero(t, cluster.VeleroOptions{Namespace: "openshift-adp", Store: cluster.SharedStore(t).Through(t, asked.count)})
	applyManifests(t, v, "monitor.yaml")
	name, deployment, service := client.ObjectKey{Namespace: v.Namespace, Name: "hcp-dr-monitor"}, &appsv1.Deployment{}, &corev1.Service{}
	cluster.Must(t, cmp.Or(v.Client.Get(t.Context(), name, deployment), v.Client.Get(t.Context(), name, service)))
	pod, container := deployment.Spec.Template, deployment.Spec.Template.Spec.Containers[0]
	scrape := manifests(t, "monitor-prometheus.yaml")[0].Object
	wanted, _, _ := unstructured.NestedStringMap(scrape, "spec", "selector", "matchLabels")
	endpoints, _, _ := unstructured.NestedSlice(scrape, "spec", "endpoints")
	if port := service.Spec.Ports[0]; !labels.Equals(wanted, service.Labels) || !labels.Equals(service.Spec.Selector, pod.Labels) || endpoints[0].(map[string]any)["port"] != port.Name ||
		port.TargetPort.StrVal != container.Ports[0].Name || container.Args[1] != fmt.Sprint("--listen=:", container.Ports[0].ContainerPort) {
		t.Error("the ServiceMonitor does not lead to the monitor's port")
	}
	sh := asPod(t, v, pod.Spec)

	a := create(t, api, fixture.Options{Namespace: "clusters", Name: "a"})
	b := create(t, api, fixture.Options{Namespace: "clusters", Name: "b"})
	older, snapshot := backUpWithSnapshot(t, v, a, []byte("x"))
	// A Backup's times are whole seconds, so the two could otherwise tie.
	time.Sleep(time.Until(older.Status.StartTimestamp.Add(time.Second)))
	backup, _ := backUpWithSnapshot(t, v, a, []byte("x"))
	// Both have a Schedule. Only a's has yielded a backup.
	for _, hosted := range []*fixture.Cluster{a, b} {
		api.Create(t, &velerov1.Schedule{
			ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: hosted.Name},
			Spec:       velerov1.ScheduleSpec{Schedule: "@every 100h", Template: hosted.Backup().Spec, SkipImmediately: new(true)},
		})
	}
	bySchedule := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"a"}}}`, velerov1.ScheduleNameLabel)
	cluster.Must(t, v.Client.Patch(t.Context(), backup.Backup, client.RawPatch(types.MergePatchType, bySchedule)))
	t.Run("status", func(t *testing.T) { testStatus(t, v, a, older, backup) })
	printed, _ := sh.run(1, words("check --all -o prometheus")...)
	t.Run("promtool", func(t *testing.T) { promtool(t, "", printed, "check", "metrics") })
	everyRightIsNeeded(t, v, sh, name.Name, words("check --all --hosted-cluster a -o prometheus"))

	m := startMonitor(t, sh.command(append(container.Args, "--interval=300ms")...))
	m.get(t, container.ReadinessProbe.HTTPGet.Path)
	m.awaitLog(t, passEnded, 1)
	downloaded := asked.downloads.Load()
	prometheus := cluster.StartPrometheus(t, m.address, alertRules(t))
	expect := func(expression string, want int64) {
		t.Helper()
		cluster.Eventually(t, func() error {
			if got, err := prometheus.Query(expression); err != nil || got != float64(want) {
				return fmt.Errorf("%s is %v (%w), want %d", expression, got, err, want)
			}
			return nil
		})
	}
	const ofA, ofB = `{hosted_cluster="clusters/a"}`, `{hosted_cluster="clusters/b"}`
	expect("hcpdr_last_restorable_backup_timestamp_seconds"+ofA, backup.Status.StartTimestamp.Unix())
	expect("hcpdr_last_restorable_backup_expiry_timestamp_seconds"+ofA, backup.Status.Expiration.Unix())
	expect("hcpdr_last_restorable_backup_timestamp_seconds"+ofB, 0)
	expect("hcpdr_etcd_data_only_in_cluster"+ofA, 0)
	expect("hcpdr_schedule_covered"+ofA, 1)
	expect("hcpdr_schedule_covered"+ofB, 0)
	expect("hcpdr_schedule_interval_seconds"+ofA, 100*3600)
	expect(`hcpdr_findings{hosted_cluster="clusters/b",code="NoRestorableBackup",severity="error"}`, 1)
	expect(`ALERTS{alertname="HostedClusterHasNoBackup",hosted_cluster="clusters/b"}`, 1)

	since := time.Now().Add(-48 * time.Hour).UTC().Truncate(time.Second)
	for key, obj := range map[string]*unstructured.Unstructured{"hold": b.All("NodePool")[0], "fence": b.HostedCluster(), "auto-repair-hold": b.All("MachineHealthCheck")[0]} {
		api.Patch(t, obj, fmt.Sprintf(`{"metadata":{"annotations":{"hcp-dr.github.io/%s":%q,"cluster.x-k8s.io/paused":"true"}}}`, key, `{"v":1,"since":"`+since.Format(time.RFC3339)+`"}`))
	}
	for metric, alert := range map[string]string{"hold": "HoldLeft", "fence": "FenceLeft", "auto_repair_hold": "AutoRepairHeld"} {
		expect("hcpdr_"+metric+"_start_timestamp_seconds"+ofB, since.Unix())
		expect(`ALERTS{alertstate="firing",alertname="HostedCluster`+alert+`"}`, 1)
	}
	t.Run("dashboard", func(t *testing.T) { testDashboard(t, prometheus) })
	m.awaitLog(t, passEnded, 2)
	if now := asked.downloads.Load(); now != downloaded {
		t.Errorf("later passes asked for %d downloads", now-downloaded)
	}

	sh.says(1, words("check --all"), "clusters/b  fenced")
	sh.says(1, words("status"), "held, fenced, auto-repair held", "leases.coordination.k8s.io: may not be listed")

	// As a lifecycle rule would.
	v.Store.Delete(t, backup.Folder()+backup.Name+".tar.gz")
	expect("hcpdr_last_restorable_backup_timestamp_seconds"+ofA, older.Status.StartTimestamp.Unix())
	expect("hcpdr_schedule_covered"+ofA, 0)
	v.Store.Delete(t, snapshot)
	expect("hcpdr_last_restorable_backup_timestamp_seconds"+ofA, 0)
	cluster.Must(t, m.cmd.Process.Signal(syscall.SIGTERM))
	cluster.Must(t, m.cmd.Wait())
	expect(`ALERTS{alertname="HostedClusterBackupMonitorSilent"}`, 1)
}
