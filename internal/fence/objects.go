package fence

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

var (
	replicaSets = schema.GroupResource{Group: "apps", Resource: "replicasets"}
	cronJobs    = schema.GroupResource{Group: "batch", Resource: "cronjobs"}
)

// providers lists, by platform, the Cluster API provider's resources whose
// deletion destroys something.
var providers = map[string][]schema.GroupResource{
	"AWS":       infrastructure("awsmachines", "awsclusters"),
	"Azure":     infrastructure("azuremachines", "azureclusters"),
	"GCP":       infrastructure("gcpmachines", "gcpclusters"),
	"IBMCloud":  infrastructure("ibmvpcclusters"),
	"KubeVirt":  infrastructure("kubevirtmachines", "kubevirtclusters"),
	"OpenStack": infrastructure("openstackservers", "openstackmachines", "openstackclusters"),
	"PowerVS":   infrastructure("ibmpowervsmachines", "ibmpowervsclusters"),
	"Agent":     {hypershift.AgentMachines, hypershift.AgentClusters},
}

func infrastructure(names ...string) []schema.GroupResource {
	var resources []schema.GroupResource
	for _, name := range names {
		resources = append(resources, schema.GroupResource{Group: hypershift.InfrastructureGroup, Resource: name})
	}
	return resources
}

// group is the objects of one resource that get the same changes.
type group struct {
	resource  schema.GroupResource
	namespace string
	// selects, if set, picks among those in the namespace.
	selects func(*unstructured.Unstructured) bool
	changes []field
}

// guards lists what Pause changes besides the HostedCluster. HyperShift copies
// a pause downwards, so they are changed from the bottom up: else we would note
// its copy of our pause as the value to put back. MachineHealthChecks are left
// to those who hold auto-repair; they do nothing while the Cluster is paused.
func guards(cluster hypershift.Cluster) []group {
	return append(poolGuards(cluster), planeGuards(cluster)...)
}

func planeGuards(cluster hypershift.Cluster) []group {
	namespace, pauses := cluster.ControlPlane(), []field{pausedAnnotation}
	// In a deletion HyperShift lifts this one again and again, so the fence would never settle.
	if cluster.GetDeletionTimestamp() == nil {
		pauses = append(pauses, paused)
	}
	return []group{
		{resource: hypershift.Clusters, namespace: namespace, changes: pauses},
		{resource: hypershift.HostedControlPlanes, namespace: namespace, changes: []field{pausedUntil, cloudCleanup}},
	}
}

func poolGuards(cluster hypershift.Cluster) []group {
	namespace := cluster.ControlPlane()
	var groups []group
	for _, resource := range slices.Concat(providers[cluster.Platform()],
		[]schema.GroupResource{hypershift.Machines, hypershift.MachineSets, hypershift.MachineDeployments}) {
		groups = append(groups, group{resource: resource, namespace: namespace, changes: []field{pausedAnnotation}})
	}
	if hosts := cluster.AgentNamespace(); hosts != "" {
		bound := func(agent *unstructured.Unstructured) bool { return hypershift.BoundTo(agent) == namespace }
		groups = append(groups,
			group{resource: hypershift.ClusterDeployments, namespace: namespace, changes: []field{preserveOnDelete}},
			group{hypershift.Agents, hosts, bound, []field{skipSpokeCleanup}})
	}
	ours := func(pool *unstructured.Unstructured) bool {
		return hypershift.Pool{Unstructured: pool}.ClusterName() == cluster.GetName()
	}
	return append(groups, group{hypershift.NodePools, cluster.GetNamespace(), ours, []field{pausedUntil}})
}

// workloads lists what Stop changes. Operators go first, as some of them ignore
// a pause and would scale their operands up again.
func workloads(namespace string) []group {
	operator := func(obj *unstructured.Unstructured) bool { return strings.HasSuffix(obj.GetName(), "-operator") }
	unfinished := func(job *unstructured.Unstructured) bool {
		return IsFenced(job) || !isOurs(job) && !hypershift.ConditionOf(job, "Complete").True() &&
			!hypershift.ConditionOf(job, "Failed").True()
	}
	return []group{
		{hypershift.Deployments, namespace, operator, []field{replicas}},
		{hypershift.Deployments, namespace, not(operator), []field{replicas}},
		{hypershift.StatefulSets, namespace, not(isEtcdSet), []field{replicas}},
		{cronJobs, namespace, nil, []field{suspend}},
		{hypershift.Jobs, namespace, unfinished, []field{suspend}},
	}
}

func etcdSets(namespace string) []group {
	return []group{{hypershift.StatefulSets, namespace, isEtcdSet, []field{replicas}}}
}

func not(f func(*unstructured.Unstructured) bool) func(*unstructured.Unstructured) bool {
	return func(obj *unstructured.Unstructured) bool { return !f(obj) }
}

// isEtcdSet also takes in the shards, which are named "etcd-<shard>".
func isEtcdSet(set *unstructured.Unstructured) bool {
	return set.GetName() == hypershift.EtcdName || strings.HasPrefix(set.GetName(), hypershift.EtcdName+"-")
}

func isEtcdMember(pod *unstructured.Unstructured) bool {
	for _, owner := range pod.GetOwnerReferences() {
		if owner.Kind == "StatefulSet" && strings.HasPrefix(owner.Name, hypershift.EtcdName+"-") {
			return true
		}
	}
	return hypershift.IsEtcdPod(pod.GetName())
}

// isOurs reports whether a Pod or Job does this project's work under the fence.
func isOurs(obj *unstructured.Unstructured) bool {
	for key := range obj.GetLabels() {
		if strings.HasPrefix(key, hypershift.Prefix) {
			return true
		}
	}
	return false
}

// Running returns the names of those of a control plane's Pods that a fence
// must see gone: etcd's members, and the others. A Pod that is terminating
// still runs. KubeVirt's Pods are the nodes and their disks, and stay.
func Running(pods []*unstructured.Unstructured) (etcd, others []string) {
	for _, pod := range pods {
		phase, labels := hypershift.String(pod, "status", "phase"), pod.GetLabels()
		switch {
		case phase == "Succeeded" || phase == "Failed":
		case isEtcdMember(pod):
			etcd = append(etcd, pod.GetName())
		case labels["kubevirt.io"] == "" && labels["cdi.kubevirt.io"] == "" && !isOurs(pod):
			others = append(others, pod.GetName())
		}
	}
	return etcd, others
}

// each calls do with every object of the groups, in their order.
func (f *Fence) each(ctx context.Context, groups []group, do func(*unstructured.Unstructured, group) error) error {
	for _, g := range groups {
		objects, err := f.Client.All(ctx, g.resource, g.namespace)
		if err != nil {
			return err
		}
		for _, obj := range objects {
			if g.selects != nil && !g.selects(obj) {
				continue
			}
			if err := do(obj, g); err != nil {
				return err
			}
		}
	}
	return nil
}
