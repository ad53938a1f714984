package actions

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// An error from a handler keeps the item from being restored, and makes the
// restore PartiallyFailed. It is the only way to be heard: a warning is just a
// line in the log.
var restoreHandlers = map[schema.GroupResource]func(*restoreRun, context.Context, *restoreItem) error{
	hypershift.HostedClusters:      (*restoreRun).hostedCluster,
	hypershift.NodePools:           (*restoreRun).nodePool,
	hypershift.HostedControlPlanes: (*restoreRun).controlPlane,
	hypershift.Secrets:             (*restoreRun).secret,

	hypershift.ConfigMaps:         (*restoreRun).shared,
	hypershift.NetworkAttachments: (*restoreRun).shared,
	hypershift.InfraEnvs:          (*restoreRun).shared,
	hypershift.NMStateConfigs:     (*restoreRun).shared,

	hypershift.Clusters:           (*restoreRun).clusterAPICluster,
	hypershift.AgentClusters:      (*restoreRun).agentProviderObject,
	hypershift.AgentMachines:      (*restoreRun).agentProviderObject,
	hypershift.Agents:             (*restoreRun).agent,
	hypershift.BareMetalHosts:     (*restoreRun).bareMetalHost,
	hypershift.ClusterDeployments: (*restoreRun).clusterDeployment,

	hypershift.Pods:                    (*restoreRun).pod,
	hypershift.StatefulSets:            (*restoreRun).statefulSet,
	hypershift.VirtualMachineInstances: (*restoreRun).virtualMachineInstance,
	hypershift.EtcdBackups:             (*restoreRun).etcdBackup,

	hypershift.PersistentVolumeClaims: (*restoreRun).claim,
	hypershift.PersistentVolumes:      (*restoreRun).volume,
	hypershift.DataVolumes:            (*restoreRun).dataVolume,
	hypershift.VolumeSnapshots:        (*restoreRun).volumeSnapshot,
}

// restoreItem is the object that Velero is about to create, and what we ask of
// Velero for it.
type restoreItem struct {
	*unstructured.Unstructured
	// archived still has its status and owners.
	archived *unstructured.Unstructured
	id       ordering.ID
	log      logrus.FieldLogger

	first   []ordering.ID
	steps   []step
	skipped bool
}

func (it *restoreItem) skip(why string) {
	it.skipped = true
	it.log.Infof("Not restoring %s: %s", it.id, why)
}

type restoreAction struct {
	environment
	log logrus.FieldLogger

	mu  sync.Mutex // Velero restores one item at a time, and one restore in a process
	run *restoreRun
}

func (*restoreAction) Name() string { return actionName }

func (*restoreAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: resourceNames(restoreHandlers)}, nil
}

// within calls f with the state of this restore.
func (a *restoreAction) within(restore *velerov1.Restore, timeout time.Duration, f func(context.Context, *restoreRun) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.call(timeout, func(ctx context.Context, c *kube.Client) error {
		if a.run == nil || a.run.restore.UID != restore.UID {
			a.run = newRestoreRun(c, restore)
		}
		return f(ctx, a.run)
	})
}

func (a *restoreAction) Execute(input *velero.RestoreItemActionExecuteInput) (*velero.RestoreItemActionExecuteOutput, error) {
	it := &restoreItem{
		Unstructured: &unstructured.Unstructured{Object: input.Item.UnstructuredContent()},
		archived:     &unstructured.Unstructured{Object: input.ItemFromBackup.UnstructuredContent()},
	}
	it.id = ordering.IDOf(it.Unstructured)
	it.log = a.log.WithFields(itemFields(it.id))
	handle := restoreHandlers[it.id.GroupResource]
	if _, err := a.connect(); handle == nil || err != nil && !isHyperShifts(it) {
		return velero.NewRestoreItemActionExecuteOutput(input.Item), nil
	}
	err := a.within(input.Restore, itemTimeout, func(ctx context.Context, run *restoreRun) error {
		if err := handle(run, ctx, it); err != nil {
			return err
		}
		// One operation serves a cluster, however many items ask for it.
		it.steps = slices.DeleteFunc(it.steps, func(s step) bool { return run.begun[s] })
		for _, s := range it.steps {
			run.begun[s] = true
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s %s/%s is not restored: %w", it.GetKind(), it.id.Namespace, it.id.Name, err)
	}
	return &velero.RestoreItemActionExecuteOutput{
		UpdatedItem: it.Unstructured, SkipRestore: it.skipped, OperationID: operationID(it.steps...),
		AdditionalItems: identifiers(it.first), WaitForAdditionalItems: len(it.first) > 0,
	}, nil
}

func isHyperShifts(it *restoreItem) bool {
	_, token := hypershift.PoolOfSecret(it)
	return it.id.Group == hypershift.Group || it.id.GroupResource == hypershift.Secrets && token
}

// Progress is first called when every item is in.
func (a *restoreAction) Progress(id string, restore *velerov1.Restore) (velero.OperationProgress, error) {
	steps, err := parseOperation(id)
	if err != nil || slices.ContainsFunc(steps, func(s step) bool { return restoreSteps[s.verb] == nil }) {
		return velero.OperationProgress{}, unknownOperation(id)
	}
	var failures []string
	err = a.within(restore, pollTimeout, func(ctx context.Context, run *restoreRun) error {
		for _, s := range steps {
			failed, err := restoreSteps[s.verb](run, ctx, s)
			if err != nil {
				return err
			}
			failures = append(failures, failed...)
		}
		return nil
	})
	if err != nil {
		return pending(fmt.Sprintf("Will try again: %v", err)), nil
	}
	return finished("Done", failures...), nil
}

// Cancel leaves a hold in place: what kept it from being lifted still stands,
// and it ends by itself.
func (*restoreAction) Cancel(string, *velerov1.Restore) error { return nil }

// AreAdditionalItemsReady waits for nothing. It is the first moment at which a
// NodePool that was pulled forward can get its status on Velero 1.14, which
// matters when its HostedCluster is live.
func (a *restoreAction) AreAdditionalItemsReady(pools []velero.ResourceIdentifier, restore *velerov1.Restore) (bool, error) {
	for _, id := range pools {
		err := a.within(restore, itemTimeout, func(ctx context.Context, run *restoreRun) error {
			return run.returnStatus(ctx, ordering.ID(id))
		})
		if err != nil {
			a.log.Infof("The status of %s comes back later: %v", ordering.ID(id), err)
		}
	}
	return true, nil
}
