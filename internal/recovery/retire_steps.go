package recovery

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

var endpointServices = schema.GroupResource{Group: hypershift.Group, Resource: "awsendpointservices"}

// With endpointServiceFinalizer, HyperShift's operator deletes an endpoint service and nothing else.
// The control plane's own finalizer would take the VPC endpoint and DNS records, which both copies share.
const endpointServiceFinalizer = hypershift.Group + "/hypershift-operator-finalizer"

// removal takes a stopped copy away. The HostedCluster goes last, so that a later run finds the rest by it.
type removal struct {
	job.Pace
	client    *kube.Client
	is        *hosted.View
	fence     *fence.Fence
	protector *protect.Protector
	// own are its objects in the shared namespace, and spentServices the AWSEndpointServices to end in the cloud too.
	own           []ordering.ID
	spentServices []string
}

func (r *removal) steps() []job.Step {
	return []job.Step{
		{Name: "making the fence final", Run: r.seal},
		{Name: "deleting its Schedule", Run: r.removeSchedule},
		{Name: "deleting its Secrets and ConfigMaps", Run: func(ctx context.Context) error {
			return kube.Do(r.own, func(id ordering.ID) error { return r.client.Remove(ctx, id) })
		}},
		{Name: "deleting its controllers", Run: r.removeControllers},
		{Name: "deleting its Machines, without their instances", Run: r.removeGuarded},
		{Name: "deleting its control-plane namespace", Run: func(ctx context.Context) error {
			return r.removeAndAwait(ctx, hosted.NamespaceID(r.is.ControlPlane))
		}},
		{Name: "deleting its NodePools", Run: r.removePools},
		{Name: "deleting its HostedCluster", Run: r.removeCluster},
	}
}

// seal puts back any guard that something has removed, such as the lack of the OIDC finalizer.
func (r *removal) seal(ctx context.Context) error {
	if !r.is.Exists() {
		return nil
	}
	if err := r.fence.StopEtcd(ctx); err != nil {
		return err
	}
	return r.fence.Note(ctx, func(m *fence.Mark) { m.For = fence.Retire })
}

func (r *removal) removeSchedule(ctx context.Context) error {
	plan, err := r.protector.Plan(ctx)
	if err != nil {
		return err
	}
	return r.protector.Run(ctx, plan)
}

// removeControllers leaves nothing in the namespace that could act on a deletion.
func (r *removal) removeControllers(ctx context.Context) error {
	if err := r.discardAll(ctx, hypershift.Deployments); err != nil {
		return err
	}
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		pods, err := r.client.All(ctx, hypershift.Pods, r.is.ControlPlane)
		if _, running := fence.Running(pods); len(running) > 0 {
			return "Pods to end: " + report.Some(running), err
		}
		return "", err
	})
}

// removeGuarded takes away all whose finalizer would destroy something, or wait for a stopped
// controller. Services and claims keep theirs, or load balancers and disks would leak.
func (r *removal) removeGuarded(ctx context.Context) error {
	served, err := r.client.Resources()
	if err != nil {
		return err
	}
	var resources []schema.GroupResource
	for _, resource := range served {
		if id := resource.GroupResource; resource.Namespaced && removalRank(id) > 0 {
			resources = append(resources, id)
		}
	}
	slices.SortStableFunc(resources, func(a, b schema.GroupResource) int { return removalRank(a) - removalRank(b) })
	return r.discardAll(ctx, resources...)
}

// removalRank is 0 for what goes with its namespace. What is owned goes before its owner, and so never by the garbage
// collector, which respects finalizers. A deletion that hangs on Cluster API's Cluster goes on once that is gone.
func removalRank(resource schema.GroupResource) int {
	switch {
	case resource == hypershift.Secrets:
		return 8 // OpenStack's and Azure's controllers put finalizers on their credentials
	case resource == hypershift.HostedControlPlanes:
		return 6
	case resource == hypershift.Clusters:
		return 7
	case resource == hypershift.MachineDeployments:
		return 5
	case resource == hypershift.MachineSets:
		return 4
	case resource == hypershift.Machines:
		return 3
	case hypershift.IsOfClusterAPI(resource):
		return 2
	case resource.Group == hypershift.Group && resource != hypershift.HostedClusters && resource != hypershift.NodePools,
		strings.HasSuffix(resource.Group, "k-orc.cloud"):
		return 1
	}
	return 0
}

func (r *removal) discardAll(ctx context.Context, resources ...schema.GroupResource) error {
	for _, resource := range resources {
		objects, err := r.client.AllMetadata(ctx, resource, r.is.ControlPlane)
		if err != nil {
			return err
		}
		err = kube.Do(objects, func(obj *unstructured.Unstructured) error {
			switch {
			case resource == hypershift.Secrets && len(obj.GetFinalizers()) == 0:
				return nil
			case resource == endpointServices && slices.Contains(r.spentServices, obj.GetName()):
				return r.client.Discard(ctx, obj, endpointServiceFinalizer)
			}
			return r.client.Discard(ctx, obj)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// removePools keeps HyperShift from seeing them go: it would delete an image cache on KubeVirt's infrastructure.
func (r *removal) removePools(ctx context.Context) error {
	return kube.Do(r.is.Pools, func(pool hypershift.Pool) error { return r.client.Discard(ctx, pool.Unstructured) })
}

// removeCluster leaves HyperShift nothing to destroy, so that it only clears the cluster's roles and bindings.
// Minutes have passed since the seal, in which GitOps may have undone it.
func (r *removal) removeCluster(ctx context.Context) error {
	cluster, err := r.client.Find(ctx, r.is.ID)
	if cluster != nil && !isDeleting(cluster) {
		err = r.seal(ctx)
	}
	if err != nil {
		return err
	}
	return r.removeAndAwait(ctx, r.is.ID)
}

func (r *removal) removeAndAwait(ctx context.Context, id ordering.ID) error {
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		obj, err := r.client.Find(ctx, id)
		switch {
		case obj == nil:
			return "", err
		case !isDeleting(obj):
			return id.String() + " to go", r.client.Remove(ctx, id)
		}
		return strings.TrimSuffix(id.String()+" to go: "+cmp.Or(
			hypershift.ConditionOf(obj, "NamespaceFinalizersRemaining").Message, strings.Join(obj.GetFinalizers(),
				", ")), ": "), nil
	})
}
