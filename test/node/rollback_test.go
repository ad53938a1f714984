//go:build e2e && linux

package node_test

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
func (p plane) rollback(code int, follow func(line string) bool, args ...string) (result outcome) {
	p.t.Helper()
	cmd := p.n.Command(p.t, cluster.Plugin(p.t), append([]string{"rollback", p.name(), "--yes", "-o", "json", "--timeout", cluster.Timeout.String()}, args...)...)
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

func (p plane) wantRefused(why string, args ...string) {
	p.t.Helper()
	out := p.n.Run(p.t, 1, append([]string{"rollback", p.name(), "--yes"}, args...)...)
	if !strings.Contains(strings.Join(strings.Fields(out), " "), why) || p.isHeld() {
		p.t.Errorf("want a refusal with %q, and no pause; got:\n%s", why, out)
	}
}

// HyperShift's operator, the provider and the nodes' kubelets are modelled.
func TestRollbackKeepsNodes(t *testing.T) {
	t.Parallel()
	p := newPlane(t, fixture.Options{HealthCheckTimeout: time.Second}, false)
	v, hosted := p.n, p.Cluster
	nodes := cloud.New(t, hosted)
	p.Start(t)
	manager := nodes.Manage(t, v.APIServer, p.OperatorOptions())
	spec := p.backupBy("")
	spec.Spec.SnapshotVolumes = new(false)
	manager.AwaitNodes(t)

	keySecret := hosted.Get("Secret", hosted.Name+"-etcd-encryption-key")
	encoded, _, _ := unstructured.NestedString(keySecret.Object, "data", "key")
	key, err := base64.StdEncoding.DecodeString(encoded)
	cluster.Must(t, err)
	// The guest's etcd knows one of the two Machines.
	known, newer := hosted.All("Machine")[0], hosted.All("Machine")[1]
	providerID, _, _ := unstructured.NestedString(known.Object, "spec", "providerID")
	node := snapshottest.Node(nodes.NodeName(known.GetName()), providerID)
	p.put(map[string]string{
		node.Key: string(node.Value), "/kubernetes.io/namespaces/default": "k8s\x00",
		"/kubernetes.io/secrets/default/a": string(snapshottest.Encrypted("key-1", key, "k8s\x00a Secret")),
	})
	p.write("backed up")
	backup := v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	seen := p.write("damaged")

	v.Patch(t, keySecret, fmt.Sprintf(`{"stringData":{"key":%q}}`, strings.Repeat("x", 32)))
	p.wantRefused("decrypts", "--backup", backup.Name)
	v.Patch(t, keySecret, fmt.Sprintf(`{"data":{"key":%q}}`, encoded))
	other := v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	other.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		return obj.GetKind() != "HostedCluster" || unstructured.SetNestedField(obj.Object, "other", "spec", "infraID") == nil
	})
	p.wantRefused("another cluster", "--backup", other.Name)
	p.wantRefused("no rollback to undo", "--undo")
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
		p.rollback(killed, killAt(status))
	}
	result := p.rollback(0, lateNodes)
	if !result.OK || !result.Done || !result.Resumed || len(result.Kept) != 1 {
		t.Fatalf("got %+v", result)
	}
	p.wantOneEtcd("backed up")
	p.wantCompacted(seen)
	p.wantFolders(result.Kept[0], "data")
	p.wantNothingOfOurs()
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)

	p.rollback(killed, killAt("Move each member's data aside"), "--undo")
	result = p.rollback(0, lateNodes, "--undo")
	p.wantOneEtcd("damaged")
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

func TestRollbackOfVolumes(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V35, 3)
	api, members := p.n, p.Members()
	p.write("backed up")
	p.settle()
	backup := p.backUp(p.backupBy("volumeSnapshot"))
	seen := p.write("damaged")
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

	p.rollback(killed, killAt("waiting for PersistentVolumeClaim data-etcd-1"), "--backup", backup.Name)
	old := p.rollback(0, nil).Kept
	p.wantOneEtcd("backed up")
	p.wantCompacted(seen)
	p.wantFolders("data")
	wantPolicy(old, corev1.PersistentVolumeReclaimRetain)

	newer := p.rollback(0, nil, "--undo").Kept
	p.wantOneEtcd("damaged")
	wantPolicy(old, corev1.PersistentVolumeReclaimDelete)
	wantPolicy(newer, corev1.PersistentVolumeReclaimRetain)
	p.wantNothingOfOurs()
}
