//go:build e2e

package recovery

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// operator is a person with a command running in a terminal.
type operator struct {
	t        testing.TB
	cmd      *exec.Cmd
	keyboard *os.File

	mu   sync.Mutex
	said bytes.Buffer
	// freezeAt, if set, is the text at which the process is stopped, as by Ctrl-Z.
	freezeAt string
}

func (s shell) start(line, freezeAt string) *operator {
	keyboard, terminal := cluster.Terminal(s.t)
	defer terminal.Close()
	o := &operator{t: s.t, cmd: s.command(line), keyboard: keyboard, freezeAt: freezeAt}
	o.cmd.Stdin, o.cmd.Stdout, o.cmd.Stderr = terminal, o, o
	cluster.Must(s.t, o.cmd.Start())
	return o
}

func (o *operator) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.freezeAt != "" && bytes.Contains(text, []byte(o.freezeAt)) {
		o.freezeAt = ""
		_ = o.cmd.Process.Signal(syscall.SIGSTOP)
	}
	return o.said.Write(text)
}

func (o *operator) screen() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(strings.Fields(o.said.String()), " ")
}

func (o *operator) await(text string) *operator {
	o.t.Helper()
	cluster.Eventually(o.t, func() error {
		if !strings.Contains(o.screen(), text) {
			return fmt.Errorf("%s has not said %q: %s", o.cmd.Args[1], text, o.screen())
		}
		return nil
	})
	return o
}

func (o *operator) sayYes() {
	_, err := o.keyboard.WriteString("y\n")
	cluster.Must(o.t, err)
}

func (o *operator) wantRefusal(text string) {
	o.t.Helper()
	if _ = o.cmd.Wait(); o.cmd.ProcessState.ExitCode() != 1 || !strings.Contains(o.screen(), text) {
		o.t.Errorf("%s exited %d, want 1 with %q: %s", o.cmd.Args[1], o.cmd.ProcessState.ExitCode(), text, o.screen())
	}
}

// twoSites has a hosted cluster on the source. Its Pods are modelled.
type twoSites struct {
	hosted     *fixture.Cluster
	east, west shell
	move       string
}

// newTwoSites fails the test if the source's API server is ever wanted while the
// target has a Restore of the cluster. The caller creates the cluster.
func newTwoSites(t *testing.T, hosted *fixture.Cluster) twoSites {
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	s := twoSites{hosted, shell{t, source}, shell{t, target},
		fmt.Sprintf("move %s --to-kubeconfig %s --to-velero-namespace %s", key(hosted), target.Kubeconfig, target.Namespace)}
	model.StartWorkloads(t, source.APIServer, hosted)
	model.PretendToFill(t, target.APIServer, hosted.ControlPlaneNamespace)
	var once sync.Once
	model.Repeat(t, "watch for two copies", func(ctx context.Context) error {
		var restores velerov1.RestoreList
		if err := target.Client.List(ctx, &restores, client.InNamespace(target.Namespace)); err != nil || len(restores.Items) == 0 {
			return err
		}
		server, err := fixture.Live(ctx, source.Client, hosted.Get("Deployment", "kube-apiserver"))
		if server == nil {
			return err
		}
		if replicas, _, _ := unstructured.NestedInt64(server.Object, "spec", "replicas"); replicas > 0 {
			once.Do(func() { t.Error("the source's API server is started while the target has a Restore") })
		}
		return nil
	})
	return s
}

func TestTwoOperatorsNeverRunTwoCopies(t *testing.T) {
	t.Parallel()
	t.Run("each command waits at its question while a move goes through", func(t *testing.T) {
		t.Parallel()
		hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
		s, name := newTwoSites(t, hosted), key(hosted)
		server := hosted.All("Pod")[slices.IndexFunc(hosted.All("Pod"), func(pod *unstructured.Unstructured) bool { return pod.GetName() != "etcd-0" })]
		server.SetFinalizers([]string{"example.com/still-writing"})
		etcd := etcdtest.Apply(t, s.east.APIServer, hosted, etcdtest.V36)
		_, err := etcd.Client(t, "etcd-0").Put(t.Context(), "/kubernetes.io/namespaces/default", "k8s\x00")
		cluster.Must(t, err)
		s.east.Backup(t, &velerov1.Backup{Spec: hosted.Backup().Spec}).Expect(t, velerov1.BackupPhaseCompleted)

		const question = "[y/N]"
		rollback, second := s.east.start("rollback "+name, "").await(question), s.east.start(s.move, "").await(question)
		first := s.east.start(s.move+" --yes", "").await("to end: " + server.GetName())
		unfence := s.east.start("unfence "+name, "").await(question)

		// In mid-step, the move has the lock.
		var others []*operator
		for _, line := range []string{"rollback " + name, "fence " + name, "unfence " + name, s.move} {
			others = append(others, s.east.start(line+" --yes", ""))
		}
		for _, other := range others {
			other.wantRefusal("is locked by move (run by ")
		}
		s.east.start("verify --fix "+name, "").wantRefusal("FenceInPlace")
		s.east.start("restore --yes "+name, "").wantRefusal("ClusterExists")

		s.east.Patch(t, server, `{"metadata":{"finalizers":null}}`)
		first.await("objects are in, and released")
		for waiting, refusal := range map[*operator]string{rollback: "is fenced by `move`", unfence: "TargetMayRun", second: "PlanChanged"} {
			waiting.sayYes()
			waiting.wantRefusal(refusal)
		}
		s.east.expectNoPods(hosted)
	})

	// The lock of a move that is frozen is taken over. The etcd is unmanaged, so none runs.
	for _, step := range []string{"fencing the source", "waiting for Backup", "waiting for the target", "checking the final backup on"} {
		t.Run("a move is frozen at "+step+", and someone unfences", func(t *testing.T) {
			t.Parallel()
			hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), EtcdVolumes: fixture.NoVolumes})
			cluster.Must(t, unstructured.SetNestedField(hosted.HostedCluster().Object, map[string]any{"managementType": "Unmanaged", "unmanaged": map[string]any{
				"endpoint": "https://etcd.example.com:2379", "tls": map[string]any{"clientSecret": map[string]any{"name": hosted.Name + "-ssh-key"}},
			}}, "spec", "etcd"))
			s := newTwoSites(t, hosted)
			s.east.Apply(t, hosted)
			s.east.run(0, "fence "+key(hosted)+" --yes")
			move := s.east.start(s.move+" --yes", step).await(step)
			s.east.run(0, "unfence "+key(hosted)+" --yes", "held by move")
			cluster.Must(t, move.cmd.Process.Signal(syscall.SIGCONT))
			move.wantRefusal("no longer holds the cluster's lock")
			if s.east.expectNoFence(hosted); len(s.west.restores()) > 0 {
				t.Error("the move went on to the target")
			}
			// Its backup is no licence for a second copy.
			if backups := s.east.backups(); step != "fencing the source" {
				s.west.Sync(t, s.east.WaitBackup(t, backups[0].Name).Name)
				s.west.outcomes(1, "restore "+key(hosted)+" --yes")["hosted"].expect(t, "refused", "SourceMayRun")
			}
		})
	}
}
