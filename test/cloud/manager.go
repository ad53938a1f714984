package cloud

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// Manager is what one management cluster runs for the hosted cluster: Cluster
// API's own controllers, the modelled provider and the modelled operator.
type Manager struct {
	// Operator is nil after Provide.
	Operator *model.Operator

	cloud *Cloud
	api   *cluster.APIServer
	stop  func()
}

// Manage runs the hosted cluster's controllers on api, until Stop or the end of
// t. On a source, call it after Apply; on a target, before the restore. Of opts
// it fills in Namespaces, ControlPlane and RealClusterAPI.
func (c *Cloud) Manage(t cluster.T, api *cluster.APIServer, opts model.Options) *Manager {
	t.Helper()
	m := c.Provide(t, api)
	opts.Namespaces, opts.ControlPlane, opts.RealClusterAPI = append(c.hosted.Namespaces(), opts.Namespaces...), true, true
	m.Operator = model.Start(t, api, opts)
	return m
}

// Provide is Manage without the modelled operator, for a test that starts its
// own. Health checks begin only once the HostedControlPlane says initialized.
func (c *Cloud) Provide(t cluster.T, api *cluster.APIServer) *Manager {
	t.Helper()
	stopControllers := api.StartClusterAPI(t, c.hosted.ControlPlaneNamespace)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	m := &Manager{cloud: c, api: api, stop: func() {
		stopControllers()
		cancel()
		running.Wait()
	}}
	t.Cleanup(m.stop)
	running.Go(c.startProvider(ctx, t, api))
	return m
}

// Stop ends the controllers, as the death of the management cluster or a scale
// to zero would. Its API server stays. Manage starts them anew.
func (m *Manager) Stop() {
	m.stop()
	if m.Operator != nil {
		m.Operator.Stop()
	}
}

// List returns the hosted cluster's Cluster API objects of a kind, as v1beta2.
func (m *Manager) List(t cluster.T, kind string) []unstructured.Unstructured {
	t.Helper()
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(clusterAPI.WithKind(kind))
	cluster.Must(t, m.api.Client.List(t.Context(), list, client.InNamespace(m.cloud.hosted.ControlPlaneNamespace)))
	return list.Items
}

// AwaitNodes waits until Cluster API has taken the cluster over and has nothing
// left to do: nothing is paused or being deleted, each scaler has as many
// Machines as it wants, and each Machine whose instance has joined has its Node.
// What it has not launched or terminated by then, it will not, bar health checks.
func (m *Manager) AwaitNodes(t cluster.T) {
	t.Helper()
	m.await(t, func() error {
		machines := m.List(t, "Machine")
		if len(machines) == 0 && len(m.cloud.hosted.All("Machine")) > 0 {
			return fmt.Errorf("%s has no Machine", m.cloud.hosted.ControlPlaneNamespace)
		}
		for _, object := range slices.Concat(m.List(t, "MachineDeployment"), m.List(t, "MachineSet"), machines) {
			if reason := m.unsettled(&object); reason != "" {
				return fmt.Errorf("%s %s %s: %v", object.GetKind(), object.GetName(), reason, object.Object["status"])
			}
		}
		return nil
	})
}

// unsettled returns what Cluster API has yet to do for an object, or "".
func (m *Manager) unsettled(object *unstructured.Unstructured) string {
	number := func(path ...string) int64 {
		value, _, _ := unstructured.NestedInt64(object.Object, path...)
		return value
	}
	switch {
	case object.GetDeletionTimestamp() != nil:
		return "is being deleted"
	case isPaused(object) || fixture.Holds(object, "Paused"):
		return "is paused"
	case len(object.GetOwnerReferences()) == 0 || number("status", "observedGeneration") != object.GetGeneration():
		return "is not reconciled"
	case object.GetKind() == "MachineSet" && number("status", "replicas") != number("spec", "replicas"):
		return "is scaling"
	case object.GetKind() == "MachineDeployment" && number("status", "replicas") < number("spec", "replicas"):
		return "is scaling"
	case object.GetKind() == "Machine" && text(object, "spec", "providerID") == "":
		return "has no instance"
	case object.GetKind() == "Machine" && m.cloud.joined(object.GetName()) && text(object, "status", "nodeRef", "name") == "":
		return "has not found its Node"
	}
	return ""
}

// AwaitPaused waits until Cluster API has looked at each MachineDeployment,
// MachineSet and Machine, and reports it paused. With no Cluster it is at once.
func (m *Manager) AwaitPaused(t cluster.T) {
	t.Helper()
	m.await(t, func() error {
		if len(m.List(t, "Cluster")) == 0 {
			return nil
		}
		for _, object := range slices.Concat(m.List(t, "MachineDeployment"), m.List(t, "MachineSet"), m.List(t, "Machine")) {
			if !fixture.Holds(&object, "Paused") {
				return fmt.Errorf("%s %s is not paused: %v", object.GetKind(), object.GetName(), object.Object["status"])
			}
		}
		return nil
	})
}

// await polls at a pace that leaves the controllers some of the machine.
func (m *Manager) await(t cluster.T, check func() error) {
	t.Helper()
	cluster.Eventually(t, func() error {
		err := check()
		if err != nil {
			time.Sleep(300 * time.Millisecond)
		}
		return err
	})
}

func (c *Cloud) joined(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[name] != nil && c.instances[name].joined
}
