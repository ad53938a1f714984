//go:build e2e

package rollback_test

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// outcome spells the JSON names out again, since scripts rely on them.
type outcome struct {
	OK      bool     `json:"ok"`
	Done    bool     `json:"done"`
	Resumed bool     `json:"resumed"`
	Kept    []string `json:"kept"`
}

// rollback runs the command, and hands on each line of its progress. It is killed
// when follow returns false, and must else exit with code.
func (p plane) rollback(v *cluster.Velero, code int, follow func(line string) bool, args ...string) (result outcome) {
	p.t.Helper()
	cmd := v.Command(p.t, cluster.Plugin(p.t), append([]string{"rollback", p.name(), "--yes", "-o", "json", "--timeout", cluster.Timeout.String()}, args...)...)
	var stdout, said bytes.Buffer
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	cluster.Must(p.t, err)
	cluster.Must(p.t, cmd.Start())
	killed := false
	for lines := bufio.NewScanner(stderr); !killed && lines.Scan(); {
		fmt.Fprintln(&said, lines.Text())
		if _, status, timed := strings.Cut(lines.Text(), "s  "); timed && follow != nil && !follow(status) {
			killed = cmd.Process.Kill() == nil
		}
	}
	_ = cmd.Wait() // its exit code says it all
	p.t.Logf("rollback %s\n%s", args, &said)
	if got := cmd.ProcessState.ExitCode(); got != code || strings.Contains(said.String()+stdout.String(), "X-Amz-") {
		p.t.Fatalf("it exited %d, want %d, or printed a signed URL\n%s", got, code, &stdout)
	}
	if !killed {
		cluster.Must(p.t, json.Unmarshal(stdout.Bytes(), &result))
	}
	return result
}

const killed = -1

func killAt(status string) func(string) bool {
	return func(line string) bool { return !strings.HasPrefix(line, status) }
}

func (p plane) wantRefused(v *cluster.Velero, why string, args ...string) {
	p.t.Helper()
	out := v.Run(p.t, 1, append([]string{"rollback", p.name(), "--yes"}, args...)...)
	if !strings.Contains(strings.Join(strings.Fields(out), " "), why) || p.isHeld() {
		p.t.Errorf("want a refusal with %q, and no pause; got:\n%s", why, out)
	}
}

// HyperShift's operator, the provider and the nodes' kubelets are modelled.
func TestRollbackKeepsNodes(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	hosted := newHosted(t, fixture.Options{HealthCheckTimeout: time.Second})
	nodes := cloud.New(t, hosted)
	p := runningPlane(t, v.APIServer, hosted, etcdtest.V36)
	model.StartWorkloads(t, v.APIServer, hosted, model.WorkloadOptions{LeaveEtcd: true})
	manager := nodes.Manage(t, v.APIServer, model.Options{})
	manager.AwaitNodes(t)

	keySecret := hosted.Get("Secret", hosted.Name+"-etcd-encryption-key")
	encoded, _, _ := unstructured.NestedString(keySecret.Object, "data", "key")
	key, err := base64.StdEncoding.DecodeString(encoded)
	cluster.Must(t, err)
	p.put("/kubernetes.io/secrets/default/a", string(snapshottest.Encrypted("key-1", key, "k8s\x00a Secret")))
	// The guest's etcd knows one of the two Machines.
	known, newer := hosted.All("Machine")[0], hosted.All("Machine")[1]
	providerID, _, _ := unstructured.NestedString(known.Object, "spec", "providerID")
	node := snapshottest.Node(nodes.NodeName(known.GetName()), providerID)
	p.put(node.Key, string(node.Value))
	p.put("/kubernetes.io/namespaces/default", "k8s\x00")
	p.write("backed up")
	backup := v.Backup(t, directSnapshotOf(hosted)).Expect(t, velerov1.BackupPhaseCompleted)
	seen := p.write("damaged")

	v.Patch(t, keySecret, fmt.Sprintf(`{"stringData":{"key":%q}}`, strings.Repeat("x", 32)))
	p.wantRefused(v, "decrypts", "--backup", backup.Name)
	v.Patch(t, keySecret, fmt.Sprintf(`{"data":{"key":%q}}`, encoded))
	other := v.Backup(t, directSnapshotOf(hosted)).Expect(t, velerov1.BackupPhaseCompleted)
	other.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		return obj.GetKind() != "HostedCluster" || unstructured.SetNestedField(obj.Object, "other", "spec", "infraID") == nil
	})
	p.wantRefused(v, "another cluster", "--backup", other.Name)
	p.wantRefused(v, "no rollback to undo", "--undo")
	plan := v.Run(t, 0, "rollback", p.name(), "--dry-run")
	t.Log(plan)
	v.Run(t, 2, "rollback", p.name()) // nobody is there to say yes
	if !strings.Contains(plan, "back to backup "+backup.Name) || !strings.Contains(plan, "loses all") ||
		!strings.Contains(plan, newer.GetName()) || strings.Contains(plan, known.GetName()) || p.isHeld() {
		t.Errorf("the dry run paused the cluster, or does not say what is lost:\n%s", plan)
	}

	// Kubelets lose the API server, and find it again only after their health check's time.
	lateNodes := func(line string) bool {
		if strings.HasPrefix(line, "Start etcd") {
			nodes.CutOff(t)
		}
		if strings.HasPrefix(line, "Turn auto-repair back on") {
			manager.AwaitNodes(t)
			cluster.Eventually(t, func() error {
				if slices.ContainsFunc(manager.List(t, "Machine"), func(m unstructured.Unstructured) bool { return fixture.Holds(&m, "NodeReady") }) {
					return fmt.Errorf("Cluster API has not seen the nodes go")
				}
				return nil
			})
			time.Sleep(3 * hosted.HealthCheckTimeout)
			nodes.Reconnect(t)
		}
		return true
	}
	for _, status := range []string{"Pause HyperShift", "waiting for the members", "waiting for our Pods"} {
		p.rollback(v, killed, killAt(status))
	}
	result := p.rollback(v, 0, lateNodes)
	if !result.OK || !result.Done || !result.Resumed || len(result.Kept) != 1 {
		t.Fatalf("got %+v", result)
	}
	cluster.Must(t, p.isOneEtcd("backed up"))
	p.wantCompacted(seen)
	p.wantFolders(result.Kept[0], "data")
	p.wantNothingOfOurs()
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)

	p.rollback(v, killed, killAt("Move each member's data aside"), "--undo")
	result = p.rollback(v, 0, lateNodes, "--undo")
	cluster.Must(t, p.isOneEtcd("damaged"))
	p.wantFolders("data", result.Kept[0])
	p.wantNothingOfOurs()
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)

	// The control: with auto-repair on again, as long a silence costs a node.
	nodes.CutOff(t, hosted.All("Machine")[0].GetName())
	cluster.Eventually(t, func() error {
		if len(nodes.Terminated()) == 0 {
			return fmt.Errorf("auto-repair is still off")
		}
		return nil
	})
}

// The CSI driver and its snapshots are modelled.
func TestRollbackOfVolumes(t *testing.T) {
	t.Parallel()
	hosted := newHosted(t, withoutNodes())
	api, namespace := cluster.Source(t), hosted.ControlPlaneNamespace
	driver := model.StartSnapshotter(t, api, hosted.Namespace+".example.com", namespace)
	driver.Adopt(hosted.Objects)
	v := api.StartVelero(t, cluster.VeleroOptions{Features: []string{"EnableCSI"}, Intercept: driver.Intercept})
	p := runningPlane(t, api, hosted, etcdtest.V35)
	model.StartWorkloads(t, api, hosted, model.WorkloadOptions{LeaveEtcd: true})
	p.write("backed up")
	cluster.Must(t, p.isOneEtcd("backed up"))
	for _, name := range members {
		p.Capture(t, "data-"+name, model.HandleOf(namespace, "data-"+name))
	}
	backup := v.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	p.write("damaged")
	wantPolicy := func(volumes []string, want corev1.PersistentVolumeReclaimPolicy) {
		t.Helper()
		for i := range members {
			var volume corev1.PersistentVolume
			cluster.Must(t, api.Client.Get(t.Context(), client.ObjectKey{Name: volumes[i]}, &volume))
			if got := volume.Spec.PersistentVolumeReclaimPolicy; got != want {
				t.Errorf("PersistentVolume %s has the policy %s, want %s", volume.Name, got, want)
			}
		}
	}

	p.rollback(v, killed, killAt("waiting for PersistentVolumeClaim data-etcd-1"), "--backup", backup.Name)
	old := p.rollback(v, 0, nil).Kept
	cluster.Must(t, p.isOneEtcd("backed up"))
	wantPolicy(old, corev1.PersistentVolumeReclaimRetain)

	newer := p.rollback(v, 0, nil, "--undo").Kept
	cluster.Must(t, p.isOneEtcd("damaged"))
	wantPolicy(old, corev1.PersistentVolumeReclaimDelete)
	wantPolicy(newer, corev1.PersistentVolumeReclaimRetain)
	p.wantNothingOfOurs()
}
