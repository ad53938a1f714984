package restore

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// hostStatusAnnotation is where Metal3 looks for the status of a host that has
// none. It takes the annotation off when it has read it.
const hostStatusAnnotation = "baremetalhost.metal3.io/status"

// agentProviderObject holds an AgentMachine or AgentCluster, whose controller
// ignores the Cluster's pause.
func (r *Run) agentProviderObject(ctx context.Context, it *Item) error {
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	return r.holdInPlace(ctx, it, ordering.ID{})
}

// clusterDeployment keeps the deletion of a restored ClusterDeployment from
// wiping the cluster's hosts.
func (r *Run) clusterDeployment(ctx context.Context, it *Item) error {
	if hosted, err := r.isControlPlane(ctx, it.ID.Namespace); !hosted {
		return err
	}
	if err := r.skipIfLive(ctx, it, "a live ClusterDeployment is never written"); err != nil {
		return err
	}
	return unstructured.SetNestedField(it.Object, true, "spec", "preserveOnDelete")
}

func (r *Run) skipIfLive(ctx context.Context, it *Item, why string) error {
	live, err := r.client.Find(ctx, r.target(it.ID))
	if live != nil {
		it.skip(why)
	}
	return err
}

func (r *Run) agent(ctx context.Context, it *Item) error {
	controlPlane, err := r.controlPlaneOfAgent(ctx, it.Archived)
	if controlPlane == "" {
		return err
	}
	r.hosts[hostOf(it.Archived)] = controlPlane
	// An Agent outlives a fenced copy that is removed, and Velero keeps it as it is.
	agents, err := r.live.Objects(ctx, hypershift.Agents, it.ID.Namespace)
	if live := agents[it.ID]; live != nil && fence.IsFenced(live) && hypershift.BoundTo(live) == controlPlane {
		if occupied, err := r.isOccupied(ctx, controlPlane); occupied || err != nil {
			return err
		}
		return r.client.Edit(ctx, live.DeepCopy(), func(obj *unstructured.Unstructured) { _ = fence.Undo(obj) }) // a damaged mark stays
	}
	return err
}

func hostOf(agent *unstructured.Unstructured) ordering.ID {
	return ordering.NewID(hypershift.BareMetalHosts, agent.GetNamespace(), agent.GetLabels()[hypershift.AgentHostLabel])
}

// controlPlaneOfAgent returns "" for an Agent that is spare, or serves a
// cluster that is not hosted.
func (r *Run) controlPlaneOfAgent(ctx context.Context, agent *unstructured.Unstructured) (string, error) {
	namespace := hypershift.BoundTo(agent)
	if agent.GetLabels()[hypershift.AgentMachineLabel] != "" {
		return namespace, nil
	}
	if hosted, err := r.isControlPlane(ctx, namespace); !hosted {
		return "", err
	}
	return namespace, nil
}

// bareMetalHost brings a host back with its status. Without one Metal3 takes it
// for new, and inspects and cleans it; an older spec can deprovision it too.
func (r *Run) bareMetalHost(ctx context.Context, it *Item) error {
	controlPlane, err := r.controlPlaneOfHost(ctx, it.ID)
	if controlPlane == "" {
		return err
	}
	if err := r.skipIfLive(ctx, it, "an older spec could deprovision the live host"); err != nil {
		return err
	}
	if it.Archived.Object["status"] == nil {
		return nil
	}
	status, err := json.Marshal(it.Archived.Object["status"])
	kube.Annotate(it, hostStatusAnnotation, string(status))
	return err
}

// controlPlaneOfHost asks the host's Agent, which Velero restores earlier.
func (r *Run) controlPlaneOfHost(ctx context.Context, host ordering.ID) (string, error) {
	if controlPlane, ok := r.hosts[host]; ok {
		return controlPlane, nil
	}
	host = r.target(host)
	agents, err := r.restored.Objects(ctx, hypershift.Agents, host.Namespace)
	for _, agent := range agents {
		if hostOf(agent) == host {
			return r.controlPlaneOfAgent(ctx, agent)
		}
	}
	return "", err
}
