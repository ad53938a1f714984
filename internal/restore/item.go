// Package restore decides what is done to each item of a restore, and finishes
// the restore once every item is in.
package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// An error from a handler keeps the item from being restored, and makes the
// restore PartiallyFailed. It is the only way to be heard: a warning is just a
// line in the log.
var handlers = map[schema.GroupResource]func(*Run, context.Context, *Item) error{
	hypershift.HostedClusters:      (*Run).hostedCluster,
	hypershift.NodePools:           (*Run).nodePool,
	hypershift.HostedControlPlanes: (*Run).controlPlane,
	hypershift.Secrets:             (*Run).secret,
	hypershift.Services:            (*Run).service,

	hypershift.Clusters:            (*Run).clusterAPICluster,
	hypershift.MachineDeployments:  (*Run).scaler,
	hypershift.MachineSets:         (*Run).scaler,
	hypershift.MachineHealthChecks: (*Run).healthCheck,

	hypershift.AgentClusters:      (*Run).agentProviderObject,
	hypershift.AgentMachines:      (*Run).agentProviderObject,
	hypershift.Agents:             (*Run).agent,
	hypershift.BareMetalHosts:     (*Run).bareMetalHost,
	hypershift.ClusterDeployments: (*Run).clusterDeployment,

	hypershift.Machines:                (*Run).nodePart,
	hypershift.KubevirtMachines:        (*Run).nodePart,
	hypershift.VirtualMachines:         (*Run).nodePart,
	hypershift.DataVolumes:             (*Run).nodePart,
	hypershift.VirtualMachineInstances: (*Run).virtualMachineInstance,

	hypershift.Pods:                   (*Run).pod,
	hypershift.StatefulSets:           (*Run).etcdStatefulSet,
	hypershift.PersistentVolumeClaims: (*Run).claim,
	hypershift.PersistentVolumes:      (*Run).volume,
	hypershift.VolumeSnapshots:        (*Run).volumeSnapshot,
}

// Ignored returns the resources whose items Handle need not see. It must see all
// others, to keep each out of another cluster's control plane.
func Ignored() []schema.GroupResource {
	return []schema.GroupResource{{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}}
}

// Operation is work that Velero polls once every item is in, each time from a
// new process. So its fields hold all that a poll needs. After an error it is
// polled again.
type Operation interface {
	Poll(context.Context, *Run) (operation.Progress, error)
}

// Item is the object that Velero is about to create, and what we ask of Velero
// for it.
type Item struct {
	*unstructured.Unstructured
	// Archived still has its status and owners.
	Archived *unstructured.Unstructured
	ID       ordering.ID
	Log      logrus.FieldLogger

	// First is restored before the item.
	First      []ordering.ID
	Operations []Operation
	Skipped    bool
}

// BelongsToHyperShift reports whether the item shows by itself that it is part of a
// hosted cluster. Any other passes through when the API server cannot tell.
func (it *Item) BelongsToHyperShift() bool {
	_, token := hypershift.PoolOfSecret(it)
	return it.ID.Group == hypershift.Group || it.ID.GroupResource == hypershift.Secrets && token
}

func (it *Item) isHost() bool {
	return it.ID.Group == hypershift.Agents.Group || it.ID.GroupResource == hypershift.BareMetalHosts
}

// owner returns a HostedControlPlane's HostedCluster, or a token or user-data
// Secret's NodePool. The ID is zero if the item names none.
func (it *Item) owner() ordering.ID {
	if edges := ordering.Edges(it.ID, it.Unstructured); len(edges) > 0 {
		return edges[len(edges)-1].To
	}
	return ordering.ID{}
}

func (it *Item) skip(why string) {
	it.Skipped = true
	it.Log.Infof("Not restoring %s: %s", it.ID, why)
}

// Handle edits an item, and fills in what is asked of Velero.
func (r *Run) Handle(ctx context.Context, it *Item) error {
	if err := errors.Join(fence.Undo(it.Unstructured), fence.Undo(it.Archived)); err != nil {
		return err
	}
	err := r.handle(ctx, it)
	if it.ID.GroupResource == hypershift.PersistentVolumeClaims && (it.Skipped || err != nil) {
		err = errors.Join(err, r.settleDownload(ctx, it))
	}
	if err != nil {
		return err
	}
	// One operation serves a cluster, however many items ask for it.
	it.Operations = slices.DeleteFunc(it.Operations, func(op Operation) bool {
		begun := r.begun[op]
		r.begun[op] = true
		return begun
	})
	return nil
}

func (r *Run) handle(ctx context.Context, it *Item) error {
	// A Restore that brings one NodePool back into a live cluster lists its objects.
	list, narrowed := r.restore.Annotations[hypershift.OnlyObjectsAnnotation]
	if narrowed && !slices.Contains(hypershift.ListedObjects(list), it.ID.String()) {
		it.skip("the annotation " + hypershift.OnlyObjectsAnnotation + " does not list it")
		return nil
	}
	controlPlane, err := r.controlPlaneOf(ctx, it)
	if it.ID.GroupResource == hypershift.HostedClusters &&
		len(scope.OfRestore(r.restore).ControlPlanesOf(it.ID.Namespace)) > 0 {
		it.Operations = append(it.Operations, NamedOp{it.ID.Namespace})
	}
	if err == nil && controlPlane == "" {
		err = r.guardOutside(ctx, it)
	} else if err == nil {
		err = r.guardPlane(ctx, it, controlPlane)
	}
	if err != nil || it.Skipped {
		return err
	}
	if it.ID.GroupResource == hypershift.Leases && controlPlane != "" {
		it.skip("its controller would wait for a holder that is gone")
		return nil
	}
	if again, oneShot := hypershift.OneShot[it.ID.GroupResource]; oneShot && controlPlane != "" {
		it.skip("without its status it would " + again)
		return nil
	}
	if err := r.skipForeign(ctx, it, controlPlane); err != nil || it.Skipped {
		return err
	}
	if err := r.skipFormerNode(ctx, it, r.planes[controlPlane]); err != nil || it.Skipped {
		return err
	}
	r.warnOfReplacedNodes(it)
	if handler := handlers[it.ID.GroupResource]; handler != nil {
		return handler(r, ctx, it)
	}
	return nil
}
