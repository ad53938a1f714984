package archived

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Machine is a Cluster API Machine, archived or live.
type Machine struct {
	Name       string
	Pool       string // the NodePool's name
	ProviderID string
	Deleting   bool
}

// MachineOf reads a Machine.
func MachineOf(obj *unstructured.Unstructured) Machine {
	meta := func(path ...string) string { return hypershift.String(obj, append([]string{"metadata"}, path...)...) }
	_, pool, _ := strings.Cut(meta("annotations", hypershift.NodePoolAnnotation), "/")
	return Machine{
		Name: obj.GetName(),
		// A pool's MachineDeployment, or its in-place MachineSet, has the pool's name.
		Pool:       cmp.Or(pool, meta("labels", hypershift.ClusterAPIGroup+"/deployment-name"), meta("labels", hypershift.ClusterAPIGroup+"/set-name")),
		ProviderID: hypershift.String(obj, "spec", "providerID"),
		Deleting:   meta("deletionTimestamp") != "",
	}
}

// Hosted is one hosted cluster as a backup has it.
type Hosted struct {
	*Inventory
	ID      ordering.ID
	Cluster hypershift.Cluster
	Pools   []hypershift.Pool
	// Closure is every object of the cluster, and Dangling what they refer to in vain.
	Closure  []ordering.ID
	Dangling []ordering.Edge
	// Machines holds each pool's, by name.
	Machines map[string][]Machine
}

// Hosted returns nil if the backup has no such HostedCluster that can be read.
func (inv *Inventory) Hosted(id ordering.ID) *Hosted {
	obj := inv.Object(id)
	if obj == nil {
		return nil
	}
	h := &Hosted{Inventory: inv, ID: id, Cluster: hypershift.Cluster{Unstructured: obj}, Machines: map[string][]Machine{}}
	h.Closure, h.Dangling = inv.Graph.Closure(id)
	controlPlane := h.Cluster.ControlPlane()
	for _, member := range h.Closure {
		switch member.GroupResource {
		case hypershift.NodePools:
			if obj := inv.Object(member); obj != nil && (hypershift.Pool{Unstructured: obj}).ControlPlane() == controlPlane {
				h.Pools = append(h.Pools, hypershift.Pool{Unstructured: obj})
			}
		case hypershift.Machines:
			if machine := inv.Facts(member).Machine; machine != nil {
				h.Machines[machine.Pool] = append(h.Machines[machine.Pool], *machine)
			}
		}
	}
	return h
}

// AdminKubeconfig names the Secret from which HyperShift reads the API server's address.
func (h *Hosted) AdminKubeconfig() ordering.ID {
	name := hypershift.String(h.Cluster.Unstructured, "status", "kubeconfig", "name")
	return ordering.NewID(hypershift.Secrets, h.ID.Namespace, cmp.Or(name, h.ID.Name+"-admin-kubeconfig"))
}

// Rollout returns the condition that says that a pool is replacing or
// upgrading its nodes, or "".
func Rollout(pool hypershift.Pool) string {
	for _, condition := range []string{"UpdatingVersion", "UpdatingConfig", "UpdatingPlatformMachineTemplate"} {
		if hypershift.ConditionOf(pool.Unstructured, condition).True() {
			return condition
		}
	}
	return ""
}
