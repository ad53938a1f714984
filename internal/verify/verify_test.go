package verify

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

type codes = []report.Code

// fault is one thing wrong with a cluster, and all that verify must say of it.
type fault struct {
	options fixture.Options
	damage  func(*scene)
	want    codes
	healthy bool
	says    string
}

func testFaults(t *testing.T, faults map[string]fault) {
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, f.options)
			if f.damage != nil {
				f.damage(s)
			}
			result := s.finds(Verifier{}, f.want...)
			if text := fmt.Sprint(result.Clusters[0]); result.OK != f.healthy || !strings.Contains(text, f.says) || strings.Contains(text, "c2VjcmV0") {
				t.Errorf("want healthy %v and %q: %s", f.healthy, f.says, text)
			}
		})
	}
}

func TestASoundClusterIsHealthy(t *testing.T) {
	testFaults(t, map[string]fault{
		"AWS":       {healthy: true, says: "2 of 2 nodes healthy; 2 of the backup's 2 Machines kept"},
		"Agent":     {healthy: true, options: fixture.Options{Platform: fixture.Agent, Publishing: fixture.NodePort}},
		"v1beta2":   {healthy: true, options: fixture.Options{Platform: fixture.Azure, ClusterAPIVersion: "v1beta2"}},
		"all pools": {healthy: true, options: fixture.Options{Pools: []fixture.Pool{{Replicas: 3, Autoscaled: true}, {Replicas: 1, UpgradedInPlace: true}, {NotIgnited: true, AutoRepair: true}}}},
		"None":      {healthy: true, options: fixture.Options{Platform: fixture.None}, want: codes{report.NodeHealthNotChecked}},
		"KubeVirt": {healthy: true, options: fixture.Options{Platform: fixture.KubeVirt}, want: codes{report.NodesReplacedOnPurpose}, damage: func(s *scene) {
			s.first("Machine").SetName("new")
		}},
		"restored": {healthy: true, want: codes{report.NewerInstancesLeft}, says: "left running", damage: func(s *scene) {
			s.restored()
			s.reportNodes("True")
		}},
		"no backup": {healthy: true, want: codes{report.NodesNotChecked}, damage: func(s *scene) { s.tarball = nil }},
		"a rollout that has ended": {
			healthy: true, options: fixture.Options{Pools: []fixture.Pool{{Replicas: 1, Rollout: fixture.ConfigRollout}}}, want: codes{report.NodesReplacedOnPurpose},
			damage: func(s *scene) {
				kube.Annotate(s.first("NodePool"), hypershift.ConfigVersionAnnotation, s.Pools[0].Token[strings.LastIndex(s.Pools[0].Token, "-")+1:])
				s.drop(s.first("Machine"), s.first("AWSMachine"))
				s.set(s.first("MachineDeployment"), "spec.replicas", int64(1))
				s.reportNodes("True")
			},
		},
	})
}

// The NodePool says throughout, as the restore left it, that all its nodes are healthy.
func TestEachMachineNeedsAHealthyNode(t *testing.T) {
	testFaults(t, map[string]fault{
		"kubelets cut off":  {want: codes{report.NodeNotReady}, says: "0 of 2 nodes healthy", damage: func(s *scene) { s.reportNodes("Unknown") }},
		"no status":         {want: codes{report.NodeNotReady}, damage: func(s *scene) { delete(s.first("Machine").Object, "status") }},
		"a restored status": {want: codes{report.NodeNotConfirmed, report.NewerInstancesLeft}, damage: (*scene).restored},
		"the instance is gone": {want: codes{report.InstanceMissing}, says: "terminated", damage: func(s *scene) {
			s.set(s.first("AWSMachine"), "status.failureReason", "terminated")
		}},
		"no infrastructure machine": {want: codes{report.InstanceMissing}, damage: func(s *scene) { s.drop(s.first("AWSMachine")) }},
		"no Machine at all": {
			want: codes{report.TooFewMachines, report.InfrastructureWithoutMachine, report.MachinesReplaced}, says: "aws:///",
			damage: func(s *scene) { s.drop(s.All("Machine")...) },
		},
		"KubeVirt nodes still to be made": {options: fixture.Options{Platform: fixture.KubeVirt}, want: codes{report.TooFewMachines, report.NodesReplacedOnPurpose}, damage: func(s *scene) {
			s.drop(slices.Concat(s.All("Machine"), s.All("KubevirtMachine"))...)
		}},
		"an unhealthy Machine on its way out": {healthy: true, damage: func(s *scene) {
			old := s.first("Machine").DeepCopy()
			old.SetName("old")
			old.SetFinalizers([]string{"machine.cluster.x-k8s.io"})
			old.SetDeletionTimestamp(new(metav1.Now()))
			delete(old.Object, "status")
			s.Objects = append(s.Objects, old)
		}},
	})
}

func TestEveryPauseIsReportedWhoeverSetIt(t *testing.T) {
	faults := map[string]fault{
		"a user's on a pool": {healthy: true, want: codes{report.ClusterPaused}, damage: func(s *scene) {
			s.set(s.first("NodePool"), "spec.pausedUntil", "true")
			pause(s.first("MachineDeployment"))
		}},
		"a user's on the cluster": {want: codes{report.ClusterPaused, report.ObjectPaused}, damage: func(s *scene) {
			s.set(s.HostedCluster(), "spec.pausedUntil", "true")
			s.set(s.first("Cluster"), "spec.paused", true)
		}},
		"one that has run out":      {healthy: true, damage: func(s *scene) { s.set(s.HostedCluster(), "spec.pausedUntil", "2020-01-01T00:00:00Z") }},
		"left on the scaler":        {want: codes{report.PauseLeft}, damage: func(s *scene) { pause(s.first("MachineDeployment")) }},
		"left on the control plane": {want: codes{report.PauseLeft}, damage: func(s *scene) { s.set(s.first("HostedControlPlane"), "spec.pausedUntil", "true") }},
		"rollouts":                  {want: codes{report.ObjectPaused}, damage: func(s *scene) { s.set(s.first("MachineDeployment"), "spec.paused", true) }},
		"machine management": {want: codes{report.ObjectPaused}, damage: func(s *scene) {
			kube.Annotate(s.HostedCluster(), "hypershift.openshift.io/disable-machine-management", "true")
		}},
		"a user's on auto-repair": {healthy: true, want: codes{report.AutoRepairPaused}, damage: func(s *scene) { pause(s.first("MachineHealthCheck")) }},
		"auto-repair, by a restore that waits": {want: codes{report.AutoRepairHeld}, says: "Restore velero/undo", damage: func(s *scene) {
			s.withRestore(velerov1.RestorePhaseWaitingForPluginOperations)
			autorepair.Place(s.first("MachineHealthCheck"), undo, time.Now())
		}},
		"auto-repair, by a restore that is gone": {want: codes{report.AutoRepairLeftOff}, damage: func(s *scene) {
			autorepair.Place(s.first("MachineHealthCheck"), undo, time.Now())
		}},
		"a running restore": {want: codes{report.RestoreRunning}, damage: func(s *scene) { s.hold(velerov1.RestorePhaseInProgress) }},
		"a dead restore":    {want: codes{report.HoldLeft, report.ShieldLeft}, damage: func(s *scene) { s.hold(velerov1.RestorePhaseFailed) }},
	}
	for _, kind := range []string{"Cluster", "MachineSet", "Machine", "AgentCluster", "AgentMachine"} {
		faults[kind] = fault{options: fixture.Options{Platform: fixture.Agent}, want: codes{report.ObjectPaused}, damage: func(s *scene) { pause(s.first(kind)) }}
	}
	testFaults(t, faults)
}

func TestTheControlPlaneIsJudged(t *testing.T) {
	testFaults(t, map[string]fault{
		"no quorum":        {want: codes{report.EtcdNoQuorum}, damage: func(s *scene) { s.Remove("Pod", "etcd-0") }},
		"a member down":    {healthy: true, options: fixture.Options{EtcdMembers: 3}, want: codes{report.EtcdMemberDown, report.EtcdHashNotChecked}, damage: func(s *scene) { s.Remove("Pod", "etcd-0") }},
		"not available":    {want: codes{report.ControlPlaneUnavailable}, damage: func(s *scene) { s.set(s.HostedCluster(), "status.conditions", []any{}) }},
		"no HostedCluster": {want: codes{report.ClusterMissing}, damage: func(s *scene) { s.drop(s.HostedCluster()) }},
		"no root CA":       {want: codes{report.SigningKeyMissing}, says: "root-ca", damage: func(s *scene) { s.Remove("Secret", "root-ca") }},
		"no health check":  {want: codes{report.HealthCheckMissing}, damage: func(s *scene) { s.drop(s.first("MachineHealthCheck")) }},
		"a token made anew": {want: codes{report.IgnitionNotReached}, damage: func(s *scene) {
			kube.Unannotate(s.Get("Secret", s.Pools[0].Token), hypershift.IgnitionReachedAnnotation)
		}},
	})
}

func TestTheClusterIsComparedWithItsBackup(t *testing.T) {
	newKey := func(s *scene, secrets ...string) {
		for _, name := range secrets {
			s.Get("Secret", name).Object["data"] = fixture.New(fixture.Options{}).Get("Secret", name).Object["data"]
		}
	}
	agent := fixture.Options{Platform: fixture.Agent, Publishing: fixture.NodePort}
	testFaults(t, map[string]fault{
		"made again by GitOps": {want: codes{report.OtherCluster}, says: "new keys", damage: func(s *scene) {
			newKey(s, "root-ca", "sa-signing-key")
			s.HostedCluster().SetUID("made-again")
		}},
		"two keys, under its old UID": {want: codes{report.KeyChanged}, says: "repair", damage: func(s *scene) { newKey(s, "root-ca", "sa-signing-key") }},
		"another infraID":             {want: codes{report.OtherCluster}, damage: func(s *scene) { s.set(s.HostedCluster(), "spec.infraID", "other") }},
		"one key":                     {want: codes{report.KeyChanged}, damage: func(s *scene) { newKey(s, "root-ca") }},
		"a node port": {options: agent, want: codes{report.ServiceChanged}, says: "node port 1,", damage: func(s *scene) {
			hypershift.Objects(s.Get("Service", "kube-apiserver"), "spec", "ports")[0].Object["nodePort"] = int64(1)
		}},
		"a Service's type": {options: agent, want: codes{report.ServiceChanged}, damage: func(s *scene) { s.set(s.Get("Service", "kube-apiserver"), "spec.type", "ClusterIP") }},
		"a load balancer": {healthy: true, want: codes{report.LoadBalancerChanged}, damage: func(s *scene) {
			service := s.Get("Service", "kube-apiserver")
			s.set(service, "status.loadBalancer.ingress", []any{map[string]any{"hostname": "old.example.com"}})
			s.backUp()
			s.set(service, "status.loadBalancer.ingress", []any{map[string]any{"hostname": "new.example.com"}})
		}},
		"a host that was unbound":   {options: agent, want: codes{report.AgentChanged}, damage: func(s *scene) { s.set(s.first("Agent"), "spec.clusterDeploymentName", map[string]any{}) }},
		"a host of another Machine": {options: agent, want: codes{report.AgentChanged}, damage: func(s *scene) { kube.Label(s.first("Agent"), hypershift.AgentMachineLabel, "other") }},
		"a pool": {options: fixture.Options{Pools: []fixture.Pool{{Replicas: 1}, {}}}, want: codes{report.PoolNotRestored}, damage: func(s *scene) {
			pool := s.Pools[1]
			s.drop(s.All("NodePool")[1], s.All("MachineDeployment")[1], s.All("MachineSet")[1], s.Get("Secret", pool.Token), s.Get("Secret", pool.UserData))
		}},
		"an input of the hash": {healthy: true, want: codes{report.HashInputChanged}, says: "has other content", damage: func(s *scene) {
			s.set(s.Get("ConfigMap", s.Pools[0].Name+"-config"), "data.config", "c2VjcmV0")
		}},
		"the hash": {want: codes{report.ConfigHashChanged}, damage: func(s *scene) {
			s.set(s.first("MachineDeployment"), "spec.template.spec.bootstrap.dataSecretName", "user-data-new")
			for _, secret := range []string{"user-data-new", "token-new"} {
				s.Objects = append(s.Objects, s.Get("Secret", s.Pools[0].UserData).DeepCopy())
				s.Objects[len(s.Objects)-1].SetName(secret)
			}
		}},
		"another instance": {want: codes{report.MachinesReplaced}, damage: func(s *scene) { s.set(s.first("Machine"), "spec.providerID", "other") }},
		"another Machine":  {want: codes{report.MachinesReplaced, report.MachinesAdded}, damage: func(s *scene) { s.first("Machine").SetName("new") }},
	})
}

func TestAMistypedClusterIsAnErrorAndNoVerdict(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.tarball = nil
	v := s.verifier(Verifier{})
	v.Cluster.Name = "typo"
	if result, err := v.Once(t.Context()); !errors.Is(err, hypershift.ErrUnknownCluster) {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestWaitOutlastsAnOutageAndEndsOnceAllIsWell(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.reportNodes("Unknown")
	var told []string
	result, err := Wait(t.Context(), s.verifier(Verifier{}), time.Hour, job.Pace{Poll: time.Microsecond, Progress: func(status string) {
		if told = append(told, status); len(told) == 1 {
			s.api.Fault = syscall.ECONNREFUSED
			return
		}
		s.api.Fault = nil
		s.reportNodes("True")
	}})
	if err != nil || !result.OK || len(told) != 2 || !strings.HasPrefix(told[0], "waiting for nodes (0 of 2") || !strings.HasPrefix(told[1], "will try again") {
		t.Errorf("told %q, then %v, %v", told, result, err)
	}
}

func TestAFleetHasAVerdictForEachCluster(t *testing.T) {
	s := newScene(t, fixture.Options{Name: "well"})
	sick, half := newScene(t, fixture.Options{Name: "sick"}), newScene(t, fixture.Options{Name: "half"})
	sick.reportNodes("Unknown")
	for _, obj := range append(sick.Objects, half.first("NodePool")) {
		if strings.Contains(obj.GetNamespace()+obj.GetName(), "sick") || obj.GetKind() == "NodePool" {
			s.Objects = append(s.Objects, obj)
		}
	}
	s.tarball = nil
	result, err := (&Fleet{Each: *s.verifier(Verifier{})}).Once(t.Context())
	s.must(err)
	var got []string
	for _, c := range result.Clusters {
		got = append(got, c.Name+" "+string(c.Verdict))
	}
	if want := []string{"half unhealthy", "sick unhealthy", "well healthy"}; !slices.Equal(got, want) || result.OK {
		t.Errorf("got %q and ok %v, want %q", got, result.OK, want)
	}
}

func TestANeighboursBackupIsNothingToCompareWith(t *testing.T) {
	s := newScene(t, fixture.Options{})
	s.tarball = archivetest.Tarball(t, s.HostedCluster(), s.first("NodePool"))
	if result, err := s.verifier(Verifier{}).Once(t.Context()); err == nil || !strings.Contains(err.Error(), "only as a neighbour") {
		t.Errorf("got %+v, %v", result, err)
	}
}
