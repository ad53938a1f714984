//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// asCreated returns a function that gives the first object of obj's kind and
// namespace to be created from now on, as it was created.
func asCreated(t *testing.T, api *cluster.APIServer, obj *unstructured.Unstructured) func(*testing.T) *unstructured.Unstructured {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(obj.GroupVersionKind())
	watcher, err := api.Client.Watch(t.Context(), list, client.InNamespace(obj.GetNamespace()))
	cluster.Must(t, err)
	t.Cleanup(watcher.Stop)
	return func(t *testing.T) *unstructured.Unstructured {
		if api.Live(t, obj) == nil {
			t.Fatalf("%s was not created", cluster.KeyOf(obj))
		}
		event := <-watcher.ResultChan()
		if event.Type != watch.Added {
			t.Fatalf("watching %s: %v", cluster.KeyOf(obj), event)
		}
		return event.Object.(*unstructured.Unstructured)
	}
}

func TestEveryPlatformComesBackUnderTheModelledOperator(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	shared, nightly := cluster.Name("clusters"), map[string]string{"backup": "nightly"}
	clusters, namespaces := map[fixture.Platform]*fixture.Cluster{}, []string{shared}
	for _, platform := range fixture.Platforms {
		c := fixture.New(fixture.Options{
			Namespace: shared, Name: strings.ToLower(string(platform)), Platform: platform, Labels: nightly, Pools: []fixture.Pool{{Replicas: 2, Autoscaled: true}},
		})
		source.Apply(t, c)
		clusters[platform], namespaces = c, append(namespaces, c.ControlPlaneNamespace)
	}
	neighbour := fixture.New(fixture.Options{Namespace: shared, Name: "neighbour", Platform: fixture.Agent})
	source.Apply(t, neighbour)
	agent, kubeVirt := clusters[fixture.Agent], clusters[fixture.KubeVirt]
	agentMachine, agentCluster := asCreated(t, target.APIServer, agent.All("AgentMachine")[0]), asCreated(t, target.APIServer, agent.All("AgentCluster")[0])

	backup := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: []string{shared}, LabelSelector: &metav1.LabelSelector{MatchLabels: nightly}}))
	archive := backup.Expect(t, velerov1.BackupPhaseCompleted).Archive(t)
	operator := model.Start(t, target.APIServer, model.Options{Namespaces: namespaces})
	restore := target.Restore(t, restoreFrom(backup, "")).Expect(t, velerov1.RestorePhaseCompleted)
	if warnings := slices.Concat(backup.Warnings(t), restore.Warnings(t)); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
	for platform, c := range clusters {
		t.Run(string(platform), func(t *testing.T) {
			wantArchived(t, archive, c)
			expect.Unharmed(t, target.APIServer, operator, c)
			expect.Restored(t, target.APIServer, c)
		})
	}

	t.Run("Agent takes only its own hosts", func(t *testing.T) {
		for _, obj := range slices.Concat(neighbour.All("Agent"), neighbour.All("BareMetalHost"), neighbour.All("NMStateConfig")) {
			if archive[cluster.KeyOf(obj)] != nil {
				t.Errorf("the neighbour's %s is in the archive", cluster.KeyOf(obj))
			}
		}
	})
	t.Run("Agent objects are created paused", func(t *testing.T) {
		for _, obj := range []*unstructured.Unstructured{agentMachine(t), agentCluster(t)} {
			if _, paused := obj.GetAnnotations()["cluster.x-k8s.io/paused"]; !paused {
				t.Errorf("%s was created with %v", cluster.KeyOf(obj), obj.GetAnnotations())
			}
		}
	})
	t.Run("only the restored ClusterDeployment is preserved on delete", func(t *testing.T) {
		for api, want := range map[*cluster.APIServer]bool{source.APIServer: false, target.APIServer: true} {
			if got, _, _ := unstructured.NestedBool(api.Live(t, agent.All("ClusterDeployment")[0]).Object, "spec", "preserveOnDelete"); got != want {
				t.Errorf("preserveOnDelete is %v, want %v", got, want)
			}
		}
	})
	// No Metal3 runs here: this shows what it would be given.
	t.Run("a BareMetalHost comes with its status, and a live one is not written", func(t *testing.T) {
		host := agent.All("BareMetalHost")[0]
		var status struct{ Provisioning struct{ State string } }
		cluster.Must(t, json.Unmarshal([]byte(target.Live(t, host).GetAnnotations()["baremetalhost.metal3.io/status"]), &status))
		if status.Provisioning.State != "provisioned" {
			t.Errorf("its status is %+v", status)
		}
		source.Patch(t, host, `{"spec":{"image":{"url":"https://example.com/newer"}}}`)
		before := []*unstructured.Unstructured{source.Live(t, host), source.Live(t, agent.All("ClusterDeployment")[0])}
		source.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate, append(agent.Namespaces(), agent.AgentNamespace)...)).Expect(t, velerov1.RestorePhaseCompleted)
		for _, obj := range before {
			if diff := cmp.Diff(obj, source.Live(t, obj)); diff != "" {
				t.Errorf("the live %s (-before +after):\n%s", obj.GetKind(), diff)
			}
		}
	})
	t.Run("KubeVirt nodes are left out, whoever selects them", func(t *testing.T) {
		byName := source.Backup(t, kubeVirt.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
		target.Restore(t, restoreFrom(byName, "")).Expect(t, velerov1.RestorePhaseCompleted)
		named := byName.Archive(t)
		wantArchived(t, named, kubeVirt)
		for _, obj := range kubeVirt.Objects {
			if (expect.IsKubeVirtNode(obj) || obj.GetKind() == "VirtualMachineInstance") && target.Live(t, obj) != nil {
				t.Errorf("%s was restored", cluster.KeyOf(obj))
			}
			// Velero 1.14 archives an item that a plugin leaves out.
			if expect.IsKubeVirtNode(obj) && (archive[cluster.KeyOf(obj)] != nil || (named[cluster.KeyOf(obj)] != nil) != (source.Version == "1.14")) {
				t.Errorf("%s in the archive by label: %v, by namespace: %v", cluster.KeyOf(obj), archive[cluster.KeyOf(obj)] != nil, named[cluster.KeyOf(obj)] != nil)
			}
		}
	})
}
