package cloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const (
	finalizer = "example.com/instance"
	pausedKey = "cluster.x-k8s.io/paused"
)

var clusterAPI = schema.GroupVersion{Group: "cluster.x-k8s.io", Version: "v1beta2"}

// provider models an infrastructure provider on one management cluster, after
// Cluster API's for AWS and for Agents.
type provider struct {
	cloud  *Cloud
	client client.Client
	// The informers' copies of the Cluster, and of the provider's own two kinds.
	clusters, infraClusters, infraMachines toolscache.Store
}

// startProvider returns a function that runs the provider until ctx ends.
func (c *Cloud) startProvider(ctx context.Context, t cluster.T, api *cluster.APIServer) (run func()) {
	t.Helper()
	watcher, err := dynamic.NewForConfig(api.Config)
	cluster.Must(t, err)
	informers := dynamicinformer.NewFilteredDynamicSharedInformerFactory(watcher, 0, c.hosted.ControlPlaneNamespace, nil)
	watch := func(kind schema.GroupVersionKind) toolscache.Store {
		mapping, err := api.Client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		cluster.Must(t, err)
		return informers.ForResource(mapping.Resource).Informer().GetStore()
	}
	infraCluster, infraMachine := c.hosted.ProviderKinds()
	p := &provider{c, api.Client, watch(clusterAPI.WithKind("Cluster")), watch(infraCluster), watch(infraMachine)}
	informers.Start(ctx.Done())
	return func() {
		var failure error
		for {
			select {
			case <-ctx.Done():
				if failure != nil && t.Failed() {
					t.Logf("the modelled provider's last error: %v", failure)
				}
				return
			case <-time.After(100 * time.Millisecond):
				// What fails, as a write from a stale cache does, is tried again.
				failure = p.reconcile(ctx)
			}
		}
	}
}

func (p *provider) reconcile(ctx context.Context) error {
	clusters := objects(p.clusters)
	if len(clusters) == 0 {
		return nil
	}
	if paused, _, _ := unstructured.NestedBool(clusters[0].Object, "spec", "paused"); paused {
		return nil
	}
	var failures []error
	for _, infra := range objects(p.infraClusters) {
		if !isPaused(infra) {
			failures = append(failures, p.setReady(ctx, infra))
		}
	}
	for _, infra := range objects(p.infraMachines) {
		owned := slices.ContainsFunc(infra.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.Kind == "Machine" })
		if owned && !isPaused(infra) {
			failures = append(failures, p.reconcileMachine(ctx, infra))
		}
	}
	return errors.Join(failures...)
}

// reconcileMachine adopts the instance of a machine that has an ID, and never
// launches another for it, even if that instance is gone.
func (p *provider) reconcileMachine(ctx context.Context, infra *unstructured.Unstructured) error {
	name, id := infra.GetName(), text(infra, "spec", "providerID")
	finalizers := infra.GetFinalizers()
	if infra.GetDeletionTimestamp() != nil {
		if !slices.Contains(finalizers, finalizer) {
			return nil
		}
		if err := p.cloud.terminate(ctx, name); err != nil {
			return err
		}
		infra.SetFinalizers(slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer }))
		return p.client.Update(ctx, infra)
	}
	if !slices.Contains(finalizers, finalizer) {
		infra.SetFinalizers(append(finalizers, finalizer))
		return p.client.Update(ctx, infra)
	}

	lost, err := p.lostItsHost(ctx, infra)
	if err != nil {
		return err
	}
	if id == "" || lost {
		if id, err = p.cloud.launch(ctx, name); err != nil {
			return err
		}
		if err := p.client.Patch(ctx, infra, mergePatch(fmt.Sprintf(`{"spec":{"providerID":%q}}`, id))); err != nil {
			return err
		}
	}
	if !p.cloud.runs(name, id) {
		return p.reportMissing(ctx, infra)
	}
	return p.setReady(ctx, infra)
}

// reportMissing says what AWS's provider says of an instance that it cannot find.
func (p *provider) reportMissing(ctx context.Context, infra *unstructured.Unstructured) error {
	if conditions, _, _ := unstructured.NestedSlice(infra.Object, "status", "conditions"); len(conditions) > 0 {
		return nil
	}
	condition := fixture.Condition("InstanceReady", false)
	condition["status"], condition["reason"], condition["message"] = "Unknown", "InstanceNotFound", "failed to find instance by id"
	infra.Object["status"] = map[string]any{"ready": false, "conditions": []any{condition}}
	return p.client.Status().Update(ctx, infra)
}

// lostItsHost reports whether the Agent provider would take a spare host for a
// machine: it has no status, and no Agent is labelled as its own.
func (p *provider) lostItsHost(ctx context.Context, infra *unstructured.Unstructured) (bool, error) {
	if _, known, _ := unstructured.NestedBool(infra.Object, "status", "ready"); known || p.cloud.hosted.Platform != fixture.Agent {
		return false, nil
	}
	agents := &unstructured.UnstructuredList{}
	agents.SetGroupVersionKind(schema.FromAPIVersionAndKind("agent-install.openshift.io/v1beta1", "Agent"))
	err := p.client.List(ctx, agents, client.InNamespace(p.cloud.hosted.AgentNamespace), client.MatchingLabels{"agentMachineRef": infra.GetName()})
	return len(agents.Items) == 0, err
}

func (p *provider) setReady(ctx context.Context, infra *unstructured.Unstructured) error {
	if is, _, _ := unstructured.NestedBool(infra.Object, "status", "ready"); is {
		return nil
	}
	status := `{"status":{"ready":true}}`
	if infra.GetKind() == "AgentCluster" {
		status = fmt.Sprintf(`{"status":{"ready":true,"clusterDeploymentReference":{"namespace":%q,"name":%q}}}`, infra.GetNamespace(), infra.GetName())
	}
	return p.client.Status().Patch(ctx, infra, mergePatch(status))
}

func mergePatch(patch string) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(patch))
}

func isPaused(object *unstructured.Unstructured) bool {
	_, paused := object.GetAnnotations()[pausedKey]
	return paused
}

// objects returns copies of what a store holds.
func objects(store toolscache.Store) (copies []*unstructured.Unstructured) {
	for _, item := range store.List() {
		copies = append(copies, item.(*unstructured.Unstructured).DeepCopy())
	}
	return copies
}
