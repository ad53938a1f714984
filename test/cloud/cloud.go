// Package cloud lets Cluster API's own controllers judge what a restore does
// to a hosted cluster's nodes. It models what lies beneath them: a provider
// that counts the instances that it launches and terminates, and the kubelets
// that keep a Node for each on a real guest API server.
//
//	func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }
//
//	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
//	nodes := cloud.New(t, hosted)
//	cluster.Must(t, hosted.Apply(t.Context(), source.Client))
//	backup := source.Backup(t, hosted.Backup())
//
//	manager := nodes.Manage(t, target.APIServer, model.Options{})
//	target.Restore(t, restore)
//	manager.AwaitNodes(t)
//	nodes.ExpectUntouched(t)
//
// A source that no one manages is a dead one, and costs nothing.
package cloud

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// Cloud holds the instances of one hosted cluster, whichever management
// clusters know of them. An instance has the name of its Machine.
type Cloud struct {
	hosted *fixture.Cluster
	guest  client.Client

	mu                   sync.Mutex
	instances            map[string]*instance
	launched, terminated []string
	// cutOff keeps new instances from joining.
	cutOff bool
}

type instance struct {
	name, providerID string
	// joined is set once it has a Node.
	joined bool
}

// New gives each of the fixture's Machines an instance, and a Node if the
// Machine has a nodeRef. Call it before Apply: it adds to Objects the Secret by
// which Cluster API finds the guest, and names the Nodes in the Machines.
func New(t cluster.T, hosted *fixture.Cluster) *Cloud {
	t.Helper()
	guest := cluster.Guest(t)
	c := &Cloud{hosted: hosted, guest: guest.Client, instances: map[string]*instance{}}
	for _, machine := range hosted.All("Machine") {
		i := &instance{name: machine.GetName(), providerID: text(machine, "spec", "providerID")}
		c.instances[i.name] = i
		if text(machine, "status", "nodeRef", "name") != "" {
			cluster.Must(t, unstructured.SetNestedField(machine.Object, c.NodeName(i.name), "status", "nodeRef", "name"))
			cluster.Must(t, c.report(t.Context(), i, fixture.Holds(machine, "NodeHealthy")))
		}
	}

	kubeconfig, err := os.ReadFile(guest.Kubeconfig)
	cluster.Must(t, err)
	secret := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret",
		"data": map[string]any{"value": base64.StdEncoding.EncodeToString(kubeconfig)},
	}}
	secret.SetNamespace(hosted.ControlPlaneNamespace)
	secret.SetName(hosted.InfraID + "-kubeconfig")
	secret.SetLabels(map[string]string{"cluster.x-k8s.io/cluster-name": hosted.InfraID})
	hosted.Objects = append(hosted.Objects, secret)
	return c
}

// NodeName returns the name of an instance's Node on cluster.Guest.
func (c *Cloud) NodeName(name string) string { return c.hosted.InfraID + "-" + name }

// Launched lists the instances that were launched since New, in order. On the
// Agent platform these are spare hosts that were taken.
func (c *Cloud) Launched() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.launched)
}

// Terminated lists the instances that a provider has terminated, in order.
func (c *Cloud) Terminated() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.terminated)
}

// ExpectUntouched fails t if any instance was launched or terminated.
func (c *Cloud) ExpectUntouched(t cluster.T) {
	t.Helper()
	if launched, terminated := c.Launched(), c.Terminated(); len(launched)+len(terminated) > 0 {
		t.Errorf("nodes were replaced: launched %q, terminated %q", launched, terminated)
	}
}

// CutOff makes Nodes Unknown, as when their kubelets cannot reach the guest's
// API server. With no names it takes all, and new instances do not join.
func (c *Cloud) CutOff(t cluster.T, names ...string) {
	t.Helper()
	c.connect(t, false, names)
}

// Reconnect makes Nodes Ready, all if none is named. An instance that had not
// joined does so now, such as the new one of a fixture's Rollout.
func (c *Cloud) Reconnect(t cluster.T, names ...string) {
	t.Helper()
	c.connect(t, true, names)
}

func (c *Cloud) connect(t cluster.T, ready bool, names []string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(names) == 0 {
		c.cutOff = !ready
	}
	for _, name := range names {
		if c.instances[name] == nil {
			t.Fatalf("the cloud has no instance %s", name)
		}
	}
	for name, i := range c.instances {
		if (len(names) == 0 || slices.Contains(names, name)) && (ready || i.joined) {
			cluster.Must(t, c.report(t.Context(), i, ready))
		}
	}
}

// Vanish ends an instance behind Cluster API's back, and removes its Node, as
// a cloud controller would. Terminated does not count it.
func (c *Cloud) Vanish(t cluster.T, name string) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.instances[name] == nil {
		t.Fatalf("the cloud has no instance %s", name)
	}
	cluster.Must(t, c.remove(t.Context(), name))
}

// Haunt gives the guest a Node for each of the fixture's Machines whose instance is gone,
// as an etcd from a backup does.
func (c *Cloud) Haunt(t cluster.T) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, machine := range c.hosted.All("Machine") {
		if c.instances[machine.GetName()] == nil {
			cluster.Must(t, c.report(t.Context(), &instance{name: machine.GetName(), providerID: text(machine, "spec", "providerID")}, false))
		}
	}
}

// HasNode reports whether the guest has a Node for an instance.
func (c *Cloud) HasNode(t cluster.T, name string) bool {
	t.Helper()
	err := c.guest.Get(t.Context(), client.ObjectKey{Name: c.NodeName(name)}, &corev1.Node{})
	cluster.Must(t, client.IgnoreNotFound(err))
	return err == nil
}

// report is one heartbeat of an instance's kubelet, or the lack of one.
func (c *Cloud) report(ctx context.Context, i *instance, ready bool) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.NodeName(i.name)}, Spec: corev1.NodeSpec{ProviderID: i.providerID}}
	now := metav1.Now()
	condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now}
	if !ready {
		condition.Status, condition.Reason = corev1.ConditionUnknown, "NodeStatusUnknown"
	}
	before := node.DeepCopy()
	node.Status.Conditions = []corev1.NodeCondition{condition}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, LastTransitionTime: now})
	}
	if i.joined {
		return client.IgnoreNotFound(c.guest.Status().Patch(ctx, node, client.MergeFrom(before)))
	}
	i.joined = true
	return c.guest.Create(ctx, node)
}

// launch starts an instance and returns its ID. As a real provider finds an
// instance by its tags, asking twice for one name starts only one.
func (c *Cloud) launch(ctx context.Context, name string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.instances[name]; i != nil && slices.Contains(c.launched, name) {
		return i.providerID, nil
	}
	c.launched = append(c.launched, name)
	i := &instance{name: name, providerID: fmt.Sprintf("cloud:///%s/%d", c.hosted.InfraID, len(c.launched))}
	if err := c.remove(ctx, name); err != nil {
		return "", err
	}
	c.instances[name] = i
	if c.cutOff {
		return i.providerID, nil
	}
	return i.providerID, c.report(ctx, i, true)
}

func (c *Cloud) runs(name, providerID string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[name] != nil && c.instances[name].providerID == providerID
}

func (c *Cloud) terminate(ctx context.Context, name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.instances[name] == nil {
		return nil
	}
	c.terminated = append(c.terminated, name)
	return c.remove(ctx, name)
}

func (c *Cloud) remove(ctx context.Context, name string) error {
	delete(c.instances, name)
	return client.IgnoreNotFound(c.guest.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: c.NodeName(name)}}))
}

func text(object *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}
