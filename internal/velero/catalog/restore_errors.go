package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/util/results"
)

// operation is the part that we read of Velero's record of a restore's operation.
type operation struct {
	Status struct{ Error string }
}

// RestoreErrors returns what `velero restore describe --details` would show as
// the errors of a Restore. With an error it still returns those that it could read.
func (v *Velero) RestoreErrors(ctx context.Context, restore *velerov1.Restore) ([]string, error) {
	messages := slices.Clone(restore.Status.ValidationErrors)
	if reason := restore.Status.FailureReason; reason != "" {
		messages = append(messages, reason)
	}
	if len(messages) > 0 {
		return messages, nil
	}
	backup, err := v.Find(ctx, restore.Spec.BackupName)
	if err != nil {
		return nil, err
	}
	// A Restore's files are in its backup's location, under its own name.
	backup.Name = restore.Name
	outcome, resultsErr := readSideFile[map[string]results.Result](ctx, v.Source(backup), restoreResults)
	failed := outcome["errors"]
	messages = slices.Concat(failed.Velero, failed.Cluster)
	for _, namespace := range slices.Sorted(maps.Keys(failed.Namespaces)) {
		messages = append(messages, failed.Namespaces[namespace]...)
	}
	if restore.Status.RestoreItemOperationsFailed == 0 {
		return messages, resultsErr
	}
	operations, err := readSideFile[[]operation](ctx, v.Source(backup), restoreOperations)
	for _, op := range operations {
		if text := op.Status.Error; text != "" && !slices.ContainsFunc(messages, func(m string) bool {
			return strings.Contains(m, text)
		}) {
			messages = append(messages, text)
		}
	}
	return messages, errors.Join(resultsErr, err)
}
