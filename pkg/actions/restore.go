package actions

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

type restoreAction struct {
	environment
	log logrus.FieldLogger

	mu  sync.Mutex // Velero restores one item at a time, and one restore in a process
	uid types.UID
	run *restore.Run
}

func (*restoreAction) Name() string { return actionName }

func (*restoreAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{ExcludedResources: resourceNames(restore.Ignored()...)}, nil
}

// within calls f with the state of this restore.
func (a *restoreAction) within(
	r *velerov1.Restore, timeout time.Duration, f func(context.Context, *restore.Run) error,
) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.call(timeout, func(ctx context.Context, c *kube.Client) error {
		if a.run == nil || a.uid != r.UID {
			a.uid, a.run = r.UID, restore.NewRun(c, r)
			a.run.Open, a.run.Log = a.open, a.log
		}
		return f(ctx, a.run)
	})
}

func (a *restoreAction) Execute(
	input *velero.RestoreItemActionExecuteInput,
) (*velero.RestoreItemActionExecuteOutput, error) {
	it := &restore.Item{
		Unstructured: &unstructured.Unstructured{Object: input.Item.UnstructuredContent()},
		Archived:     &unstructured.Unstructured{Object: input.ItemFromBackup.UnstructuredContent()},
	}
	it.ID = ordering.IDOf(it.Unstructured)
	it.Log = a.log.WithFields(itemFields(it.ID))
	if _, err := a.connect(); err != nil && !it.BelongsToHyperShift() {
		return velero.NewRestoreItemActionExecuteOutput(input.Item), nil
	}
	if err := a.within(input.Restore, itemTimeout, func(ctx context.Context, run *restore.Run) error {
		return run.Handle(ctx, it)
	}); err != nil {
		return nil, fmt.Errorf("%s %s/%s is not restored: %w", it.GetKind(), it.ID.Namespace, it.ID.Name, err)
	}
	return &velero.RestoreItemActionExecuteOutput{
		UpdatedItem: it.Unstructured, SkipRestore: it.Skipped, OperationID: restoreOperationID(it.Operations),
		AdditionalItems: identifiers(it.First), WaitForAdditionalItems: len(it.First) > 0,
	}, nil
}

// Progress is first called when every item is in. It polls an ID's operations
// in order, up to the first that is not done.
func (a *restoreAction) Progress(id string, r *velerov1.Restore) (velero.OperationProgress, error) {
	ops, err := parseRestoreOperations(id)
	if err != nil {
		return velero.OperationProgress{}, err
	}
	return poll(func() (progress operation.Progress, err error) {
		err = a.within(r, pollTimeout, func(ctx context.Context, run *restore.Run) (err error) {
			for _, op := range ops {
				earlier := progress.Failures
				if progress, err = op.Poll(ctx, run); err != nil || !progress.Done {
					return err
				}
				progress.Failures = append(earlier, progress.Failures...)
			}
			return nil
		})
		return progress, err
	}), nil
}

// Cancel leaves a hold in place: what kept it from being lifted still stands,
// and Velero has failed the Restore.
func (*restoreAction) Cancel(string, *velerov1.Restore) error { return nil }

// AreAdditionalItemsReady waits for nothing. It is the first moment at which a
// NodePool that was pulled forward can get its status on Velero 1.14, which
// matters when its HostedCluster is live.
func (a *restoreAction) AreAdditionalItemsReady(pools []velero.ResourceIdentifier, r *velerov1.Restore) (bool, error) {
	for _, id := range pools {
		err := a.within(r, itemTimeout, func(ctx context.Context, run *restore.Run) error {
			return run.ReturnStatus(ctx, ordering.ID(id))
		})
		if err != nil {
			a.log.Infof("The status of %s comes back later: %v", ordering.ID(id), err)
		}
	}
	return true, nil
}
