package actions

import (
	"context"

	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/backup"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// deleteAction removes, with a backup, what it created in the cluster.
// HyperShift never deletes a failed HCPEtcdBackup; Velero deletes the snapshot.
type deleteAction struct{ environment }

func (deleteAction) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: []string{hypershift.HostedClusters.String()}}, nil
}

func (a deleteAction) Execute(input *velero.DeleteItemActionExecuteInput) error {
	cluster := hypershift.Cluster{Unstructured: &unstructured.Unstructured{Object: input.Item.UnstructuredContent()}}
	return a.call(pollTimeout, func(ctx context.Context, c *kube.Client) error {
		return backup.NewRun(c, input.Backup).CleanUp(ctx, cluster)
	})
}
