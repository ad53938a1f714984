//go:build e2e

package commands

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func restoreOf(backup *cluster.Backup) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}
}

func TestVerifyWaitsThroughARestoreWithAModelledOperator(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	hosted := create(t, source.APIServer, fixture.Options{Pools: []fixture.Pool{{Replicas: 2, AutoRepair: true}, {Replicas: 1, UpgradedInPlace: true}}})
	backup := source.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	sh, verify := on(t, target.Kubeconfig), words("verify "+key(hosted))
	sh.says(2, verify, "there is no hosted cluster")
	sh.says(1, append(verify, "--wait", "--timeout=1s"), "timed out", "ClusterMissing")

	var stdout bytes.Buffer
	waiting := sh.command(append(verify, "--wait", "--timeout="+cluster.Timeout.String())...)
	waiting.Stdout = &stdout
	pipe, err := waiting.StderrPipe()
	cluster.Must(t, err)
	cluster.Must(t, waiting.Start())
	progress := bufio.NewReader(pipe)
	for _, want := range []string{"to be created", "waiting for control-plane (no HostedCluster)"} {
		if line, _ := progress.ReadString('\n'); !strings.Contains(line, want) {
			t.Errorf("progress: %q, want %q", line, want)
		}
	}

	// Velero says Completed before etcd has started.
	target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted)
	sh.finds(1, verify, "EtcdNoQuorum", "ControlPlaneUnavailable", "NodeNotReady", "NewerInstancesLeft")
	model.Start(t, target.APIServer, model.Options{Namespaces: hosted.Namespaces(), ControlPlane: true})
	rest, _ := io.ReadAll(progress)
	if err := waiting.Wait(); err != nil || !strings.Contains(stdout.String(), "3 of the backup's 3 Machines kept") {
		t.Fatalf("%v\n%s%s", err, rest, &stdout)
	}
	t.Logf("%s%s", rest, &stdout)
	writesNothing(t, target.APIServer, hosted, func() {
		sh.finds(0, words("verify "+hosted.Name+" -n "+hosted.Namespace+" --fix"), "NewerInstancesLeft")
	})
}

func TestVerifyJudgesAFleetWithAClusterThatGitOpsMadeAgain(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	target := cluster.StartAPIServer(t, cluster.APIOptions{}).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	original := create(t, source.APIServer, fixture.Options{Name: "prod"})
	backup := source.Backup(t, original.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	// The same names and IDs, and new keys.
	create(t, target.APIServer, original.Options)
	create(t, target.APIServer, fixture.Options{Name: "staging"})
	sh := on(t, target.Kubeconfig)
	sh.finds(0, words("verify --all"), "NodesNotChecked")
	sh.says(2, words("verify prdo"), "there is no hosted cluster", key(original))

	target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	sh.finds(1, words("verify prod"), "OtherCluster")
	for _, c := range sh.finds(1, words("verify --all"), "OtherCluster", "NodesNotChecked").Clusters {
		if (c.Verdict == "healthy") != (c.Name == "staging") {
			t.Errorf("%s is %s", c.Name, c.Verdict)
		}
	}
}

// The test plays the controllers, on a cluster that no restore made.
func TestVerifyNamesWhatDiffersFromTheBackup(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	api := v.APIServer
	hosted := create(t, api, fixture.Options{})
	backup := v.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	sh, pool := on(t, v.Kubeconfig), hosted.Pools[0].Name
	verify := words("verify " + key(hosted) + " --backup " + backup.Name)
	remove := func(obj *unstructured.Unstructured) { cluster.Must(t, api.Client.Delete(t.Context(), obj.DeepCopy())) }

	sh.finds(0, verify[:2:2], "NodesNotChecked")
	sh.finds(0, verify)
	shell{t: t, env: sh.env, stdin: backup.Tarball(t)}.finds(0, append(verify[:2:2], "--backup", "-"))
	sh.says(2, append(verify[:2:2], "--backup", "typo"), `no backup "typo"`)

	api.Patch(t, hosted.Get("ConfigMap", pool+"-config"), `{"data":{"config":"password: hunter2"}}`)
	sh.finds(0, verify, "HashInputChanged")
	remove(hosted.Get("ConfigMap", "nto-mc-"+pool))
	moved := base64.StdEncoding.EncodeToString([]byte("clusters: [{cluster: {server: 'https://new.example.com'}}]"))
	api.Patch(t, hosted.Get("Secret", hosted.Name+"-admin-kubeconfig"), `{"data":{"kubeconfig":"`+moved+`"}}`)
	api.Patch(t, hosted.Get("MachineDeployment", pool), `{"spec":{"template":{"spec":{"bootstrap":{"dataSecretName":"user-data-new"}}}}}`)
	machine := hosted.All("Machine")[0]
	remove(machine)
	replacement := machine.DeepCopy()
	replacement.SetName("replacement")
	replacement.SetUID("")
	api.Create(t, replacement)
	sh.says(1, verify, "ConfigHashChanged", "MachinesReplaced", "MachinesAdded",
		pool+"-config has other content", "nto-mc-"+pool+" is gone", "now https://new.example.com", machine.GetName())
	if out, _ := sh.run(1, verify...); strings.Contains(out, "hunter2") {
		t.Error("it printed a ConfigMap's content")
	}

	// The HostedCluster says EtcdAvailable throughout.
	remove(hosted.Get("NodePool", pool))
	api.Patch(t, hosted.Get("Pod", "etcd-0"), `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	sh.says(1, verify, "PoolNotRestored", "EtcdNoQuorum")
}

// The cluster is as a restore without the plugin leaves it: the janitor took its
// Secrets, and the operator made new ones that no node will ever ask for.
func TestVerifyFixMarksLostIgnitionUnderAModelledOperator(t *testing.T) {
	t.Parallel()
	api := cluster.Target(t)
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	hosted.Remove("Secret", hosted.Pools[0].Token)
	hosted.Remove("Secret", hosted.Pools[0].UserData)
	hosted.Remove("MachineHealthCheck", hosted.Pools[0].Name)
	cluster.Must(t, hosted.Apply(t.Context(), api.Client))
	sh, verify := on(t, api.Kubeconfig), words("verify "+key(hosted))
	sh.says(1, verify, "is about to lose ReachedIgnitionEndpoint")

	model.Start(t, api, model.Options{Namespaces: hosted.Namespaces()}).Settle(t)
	sh.says(1, verify, "IgnitionNotReached", "HealthCheckMissing", "OCPBUGS-77621")
	writesNothing(t, api, hosted, func() { sh.says(1, append(verify, "--fix", "--dry-run"), "dry run", hosted.Pools[0].Token) })
	sh.says(0, append(verify, "--fix", "--wait", "--timeout=2m"), "set hypershift.openshift.io/ignition-reached", "1 of 1 MachineHealthCheck")
}

func TestVerifyFixDoesNotMarkAPoolThatNeverIgnited(t *testing.T) {
	t.Parallel()
	api := cluster.Source(t)
	hosted := create(t, api, fixture.Options{Pools: []fixture.Pool{{Replicas: 2, NotIgnited: true}, {NotIgnited: true, AutoRepair: true}}})
	writesNothing(t, api, hosted, func() {
		out := on(t, api.Kubeconfig).finds(1, words("verify --fix "+key(hosted)), "IgnitionNotReached", "NodesNotChecked", "NodeNotReady")
		if len(out.Clusters[0].Findings) != 4 {
			t.Errorf("an empty pool was faulted: %+v", out.Clusters[0].Findings)
		}
	})
}

// killRestore starts a restore, and kills Velero as it creates the first object
// whose path ends so.
func killRestore(t *testing.T, hosted *fixture.Cluster, at string) (*cluster.Velero, string) {
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	cluster.Must(t, hosted.Apply(t.Context(), source.Client))
	backup := source.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	var fired atomic.Bool
	reached, killed := make(chan struct{}), make(chan struct{})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Intercept: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, at) && fired.CompareAndSwap(false, true) {
				close(reached)
				<-killed
				return
			}
			next.ServeHTTP(w, r)
		})
	}})
	name := target.StartRestore(t, restoreOf(backup))
	select {
	case <-reached:
	case <-time.After(cluster.Timeout):
		t.Fatalf("the restore never created %s", at)
	}
	target.Kill()
	close(killed)
	return target, name
}

func TestVerifyFixReleasesADeadRestoreButNotARunningOne(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.Agent, Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})})
	mine, users := hosted.Pools[0].Name, hosted.Pools[1].Name
	cluster.Must(t, unstructured.SetNestedField(hosted.Get("NodePool", users).Object, "true", "spec", "pausedUntil"))
	// HyperShift passes a pause on like this.
	const paused = "cluster.x-k8s.io/paused"
	cluster.Must(t, unstructured.SetNestedField(hosted.Get("MachineDeployment", users).Object, "true", "metadata", "annotations", paused))
	target, restore := killRestore(t, hosted, "/statefulsets")
	api := target.APIServer
	sh, verify := on(t, target.Kubeconfig), words("verify "+key(hosted)+" --download-timeout=5s")

	for _, pool := range []string{mine, users} {
		api.Patch(t, hosted.Get("MachineDeployment", pool), `{"metadata":{"annotations":{"`+paused+`":"true"}}}`)
	}
	until, _, _ := unstructured.NestedString(api.Live(t, hosted.HostedCluster()).Object, "spec", "pausedUntil")
	api.Patch(t, hosted.Get("HostedControlPlane", hosted.Name), `{"spec":{"pausedUntil":"`+until+`"}}`)

	writesNothing(t, api, hosted, func() { sh.says(1, append(verify, "--fix", "--allow-new-nodes"), "RestoreRunning", restore) })

	target.Restart(t)
	target.WaitRestore(t, restore).Expect(t, velerov1.RestorePhaseFailed)
	verify = verify[:2:2]
	var planned output
	writesNothing(t, api, hosted, func() {
		planned = sh.finds(1, append(verify, "--fix", "--dry-run"), "HoldLeft", "ShieldLeft", "EtcdNoQuorum", "ControlPlaneUnavailable", "NodeNotReady", "NewerInstancesLeft")
	})
	done := sh.finds(1, append(verify, "--fix"), "ClusterPaused", "EtcdNoQuorum", "ControlPlaneUnavailable", "NodeNotReady", "NewerInstancesLeft")
	if len(planned.Fixes) == 0 || len(planned.Fixes) != len(done.Fixes) || planned.Fixes[0].Applied || !done.Fixes[0].Applied {
		t.Errorf("planned %+v\ndid %+v", planned.Fixes, done.Fixes)
	}
	for _, kind := range []string{"HostedCluster", "HostedControlPlane", "NodePool", "MachineDeployment", "AgentMachine", "AgentCluster", "Secret"} {
		for _, obj := range hosted.All(kind) {
			found := api.Live(t, obj)
			found.SetManagedFields(nil)
			text, _ := json.Marshal(found)
			if bytes.Contains(text, []byte("hcp-dr.github.io/")) || bytes.Contains(text, []byte("paused")) != (obj.GetName() == users) {
				t.Errorf("only the user's own pause should be left, but %s is %s", kind, text)
			}
		}
	}
}

func TestVerifyFixKeepsAHoldThatProtectsNodes(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	target, restore := killRestore(t, hosted, "/machinedeployments")
	target.Restart(t)
	target.WaitRestore(t, restore).Expect(t, velerov1.RestorePhaseFailed)
	sh, fix := on(t, target.Kubeconfig), words("verify --fix "+key(hosted))
	writesNothing(t, target.APIServer, hosted, func() { sh.says(1, fix, "FixRefused", "not whole", "--allow-new-nodes") })
	sh.says(1, append(fix, "--allow-new-nodes"), "ReleasedNotWhole", "MachinesReplaced", "TooFewMachines", "none left")
}

func TestVerifyFixUnshieldsAnUnlabelledSecretOnlyIfItsPoolExists(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: fixture.Pools(2, fixture.Pool{Replicas: 1})})
	target, restore := killRestore(t, hosted, "/statefulsets")
	target.Restart(t)
	target.WaitRestore(t, restore).Expect(t, velerov1.RestorePhaseFailed)
	for _, pool := range hosted.Pools {
		target.Patch(t, hosted.Get("Secret", pool.Token), `{"metadata":{"labels":null}}`)
	}
	gone := hosted.Get("NodePool", hosted.Pools[1].Name)
	target.Patch(t, gone, `{"metadata":{"finalizers":null}}`)
	cluster.Must(t, target.Client.Delete(t.Context(), gone.DeepCopy()))

	// Without the pool the cluster is not whole, and would stay held altogether.
	on(t, target.Kubeconfig).says(1, words("verify --fix --allow-new-nodes "+key(hosted)), "ShieldLeft")
	for i, pool := range hosted.Pools {
		_, visible := target.Live(t, hosted.Get("Secret", pool.Token)).GetAnnotations()["hypershift.openshift.io/nodePool"]
		if want := i == 0; visible != want {
			t.Errorf("the janitor can see %s: %t, want %t", pool.Token, visible, want)
		}
	}
}
