package actions

import (
	"context"
	"errors"

	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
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
	record, err := hypershift.RecordOf(cluster, input.Backup.Name)
	if record == nil {
		return err
	}
	return a.call(pollTimeout, func(ctx context.Context, c *kube.Client) error {
		settings, err := config.Load(ctx, c, input.Backup.Namespace)
		if err != nil {
			return err
		}
		if record.Method == hypershift.EtcdSnapshot {
			err = snapshotRequest(c, input.Backup, step{stepSnapshot, cluster.ControlPlane(), settings.OperatorNamespace}).Cancel(ctx)
		}
		// A backup that died with the server has no archive, so its own deletion never comes here.
		return errors.Join(err, etcd.Sweep(ctx, c, settings.OperatorNamespace))
	})
}
