// Package restore decides what is done to each item of a restore, and finishes
// the restore once every item is in.
package restore

import (
	"context"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// An error from a handler keeps the item from being restored, and makes the
// restore PartiallyFailed. It is the only way to be heard: a warning is just a
// line in the log.
var handlers = map[schema.GroupResource]handler{
	hypershift.HostedClusters:      (*Run).hostedCluster,
	hypershift.NodePools:           (*Run).nodePool,
	hypershift.HostedControlPlanes: (*Run).controlPlane,
	hypershift.Secrets:             (*Run).secret,

	hypershift.ConfigMaps:         (*Run).skipIfNeighbourUsesIt,
	hypershift.NetworkAttachments: (*Run).skipIfNeighbourUsesIt,
	hypershift.InfraEnvs:          (*Run).skipIfNeighbourUsesIt,
	hypershift.NMStateConfigs:     (*Run).skipIfNeighbourUsesIt,

	hypershift.Clusters:           (*Run).clusterAPICluster,
	hypershift.AgentClusters:      (*Run).agentProviderObject,
	hypershift.AgentMachines:      (*Run).agentProviderObject,
	hypershift.Agents:             (*Run).agent,
	hypershift.BareMetalHosts:     (*Run).bareMetalHost,
	hypershift.ClusterDeployments: (*Run).clusterDeployment,

	hypershift.Pods:                    (*Run).pod,
	hypershift.StatefulSets:            (*Run).statefulSet,
	hypershift.VirtualMachineInstances: (*Run).virtualMachineInstance,
	hypershift.EtcdBackups:             (*Run).etcdBackup,

	hypershift.PersistentVolumeClaims: (*Run).claim,
	hypershift.PersistentVolumes:      (*Run).volume,
	hypershift.DataVolumes:            (*Run).dataVolume,
	hypershift.VolumeSnapshots:        (*Run).volumeSnapshot,
}

type handler func(*Run, context.Context, *Item) error

// Resources returns the resources whose items Handle must see.
func Resources() []schema.GroupResource { return slices.Collect(maps.Keys(handlers)) }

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

// IsHyperShifts reports whether the item shows by itself that it is part of a
// hosted cluster. Any other passes through when the API server cannot tell.
func (it *Item) IsHyperShifts() bool {
	_, token := hypershift.PoolOfSecret(it)
	return it.ID.Group == hypershift.Group || it.ID.GroupResource == hypershift.Secrets && token
}

func (it *Item) skip(why string) {
	it.Skipped = true
	it.Log.Infof("Not restoring %s: %s", it.ID, why)
}

// Handle edits an item, and fills in what is asked of Velero.
func (r *Run) Handle(ctx context.Context, it *Item) error {
	handle := handlers[it.ID.GroupResource]
	if handle == nil {
		return nil
	}
	if err := handle(r, ctx, it); err != nil {
		return err
	}
	// One operation serves a cluster, however many items ask for it.
	it.Operations = slices.DeleteFunc(it.Operations, func(op Operation) bool { return r.begun[op] })
	for _, op := range it.Operations {
		r.begun[op] = true
	}
	return nil
}
