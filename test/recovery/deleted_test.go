//go:build e2e

package recovery

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// siteFor starts a Velero that can back up and restore a hosted cluster's volumes. prefix is as for VeleroOptions.
func siteFor(t *testing.T, api *cluster.APIServer, hosted *fixture.Cluster, prefix string) (shell, *model.Snapshotter) {
	driver := model.StartSnapshotter(t, api, cluster.Name("csi")+".example.com")
	driver.Adopt(hosted.Objects)
	model.PretendToFill(t, api, hosted.ControlPlaneNamespace)
	return shell{t, api.StartVelero(t, cluster.VeleroOptions{Features: []string{"EnableCSI"}, Intercept: driver.Intercept, Prefix: prefix})}, driver
}

// alone returns the one management cluster of a hosted cluster, and its instances.
func alone(t *testing.T, hosted *fixture.Cluster) (shell, *cloud.Cloud) {
	sh, driver := siteFor(t, cluster.Source(t), hosted, "")
	nodes := cloud.New(t, hosted)
	sh.Apply(t, hosted)
	driver.Provision(t, hosted.ControlPlaneNamespace)
	return sh, nodes
}

func (s shell) awaitGone(obj *unstructured.Unstructured) {
	s.t.Helper()
	cluster.Eventually(s.t, func() error {
		if live := s.Live(s.t, obj); live != nil {
			time.Sleep(300 * time.Millisecond)
			return fmt.Errorf("%s %s is still there, with the finalizers %v", obj.GetKind(), obj.GetName(), live.GetFinalizers())
		}
		return nil
	})
}

func awaitDocuments(t *testing.T, documents *model.Documents) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if !documents.Exist.Load() {
			return errors.New("the OIDC documents are not in their bucket")
		}
		return nil
	})
}

// HyperShift's teardown and its OIDC bucket are modelled.
func TestDeletedClusterComesBackHealthy(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Finalizers: true, Pools: []fixture.Pool{
		{Name: "one", Replicas: 1}, {Name: "four", Replicas: 4},
		{Name: "one-repaired", Replicas: 1, AutoRepair: true}, {Name: "four-repaired", Replicas: 4, AutoRepair: true},
	}})
	sh, nodes := alone(t, hosted)
	documents := &model.Documents{}
	model.StartTeardown(t, sh.APIServer, hosted, documents)
	manager := nodes.Manage(t, sh.APIServer, model.Options{})
	awaitDocuments(t, documents)
	manager.AwaitNodes(t)
	backUp(t, sh.Velero, sh.Velero, hosted)

	sh.Delete(t, hosted.HostedCluster())
	sh.awaitGone(hosted.HostedCluster())
	if len(nodes.Terminated()) != 10 || documents.Exist.Load() {
		t.Fatalf("the deletion terminated %v, and left the documents: %t", nodes.Terminated(), documents.Exist.Load())
	}

	nodes.Haunt(t)
	restored := sh.outcomes(0, "restore "+key(hosted)+" --yes", "says that its instance is gone", "replacing Machine four-")["hosted"]
	restored.expect(t, "healthy", "LostMachinesReplaced")
	manager.AwaitNodes(t)
	awaitDocuments(t, documents)
	sh.run(0, "verify "+key(hosted))
	if launched := nodes.Launched(); len(launched) != 10 || len(nodes.Terminated()) != 10 {
		t.Errorf("launched %v, and terminated %v", launched, nodes.Terminated())
	}
	for _, machine := range hosted.All("Machine") {
		if nodes.HasNode(t, machine.GetName()) {
			t.Errorf("the guest still has the Node of %s", machine.GetName())
		}
	}
}

// The deletion unbinds each host, which is modelled, as is the Agent provider.
func TestADeletedAgentClusterComesBackOnNewHosts(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{
		Namespace: cluster.Name("clusters"), Platform: fixture.Agent, AgentRBAC: true, Finalizers: true,
		Pools: []fixture.Pool{{Name: "four", Replicas: 4}},
	})
	sh, nodes := alone(t, hosted)
	model.StartTeardown(t, sh.APIServer, hosted, &model.Documents{})
	manager := nodes.Manage(t, sh.APIServer, model.Options{})
	manager.AwaitNodes(t)
	backUp(t, sh.Velero, sh.Velero, hosted)
	sh.Delete(t, hosted.HostedCluster())
	sh.awaitGone(hosted.HostedCluster())
	const unbind = `{"metadata":{"labels":{"agentMachineRef":null}},"spec":{"clusterDeploymentName":null}}`
	for _, agent := range hosted.All("Agent") {
		cluster.Must(t, sh.Client.Patch(t.Context(), agent.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(unbind))))
	}

	nodes.Haunt(t)
	restore := "restore " + key(hosted) + " --yes"
	sh.outcomes(1, restore, "give the command restore --allow-new-nodes")["hosted"].expect(t, "refused", "AgentMissing")
	sh.outcomes(0, restore+" --allow-new-nodes", "HostReplaced")["hosted"].expect(t, "healthy", "LostMachinesReplaced")
	manager.AwaitNodes(t)
	sh.run(0, "verify "+key(hosted))
	if launched := nodes.Launched(); len(launched) != 4 || len(nodes.Terminated()) != 4 {
		t.Errorf("took the hosts %v, and unbound %v", launched, nodes.Terminated())
	}
	for _, machine := range hosted.All("Machine") {
		if nodes.HasNode(t, machine.GetName()) {
			t.Errorf("the guest still has the Node of %s", machine.GetName())
		}
	}
}

// On Agent, to terminate an instance is to unbind its host. Cluster API's controllers
// run throughout, although a real fence stops them.
func TestAClusterDeletedUnderAFenceKeepsItsHosts(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.Agent, AgentRBAC: true, Finalizers: true})
	sh, nodes := alone(t, hosted)
	model.StartTeardown(t, sh.APIServer, hosted, &model.Documents{})
	model.StartWorkloads(t, sh.APIServer, hosted)
	manager := nodes.Manage(t, sh.APIServer, model.Options{})
	manager.AwaitNodes(t)
	backup := backUp(t, sh.Velero, sh.Velero, hosted)

	abandon := "retire " + key(hosted) + " --abandon --yes"
	sh.outcomes(1, abandon)["hosted"].expect(t, "refused", "RetireRefused")
	sh.run(0, "fence "+key(hosted)+" --yes")
	sh.Delete(t, hosted.HostedCluster())
	sh.run(1, "restore "+key(hosted)+" --yes", "retire "+key(hosted)+" --abandon")
	sh.outcomes(0, abandon, "loses all that this copy has written since", backup.Name)["hosted"].expect(t, "retired", "CopyAbandoned")

	nodes.CutOff(t)
	sh.killAt("restore "+key(hosted)+" --yes", "waiting for nodes")
	nodes.Reconnect(t)
	sh.outcomes(0, "restore "+key(hosted)+" --yes")["hosted"].expect(t, "healthy")
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)
	sh.expectNoFence(hosted)
}
