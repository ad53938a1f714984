package etcd

import (
	"context"
	"errors"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Sweep removes the credentials, and their requests, of backups that will never
// poll them again. Velero tells no plugin when a backup dies with the server.
func Sweep(ctx context.Context, c *kube.Client, operatorNamespace string) error {
	secrets, err := c.AllMetadata(ctx, hypershift.Secrets, operatorNamespace, client.HasLabels{credentialLabel})
	if err != nil {
		return err
	}
	var errs []error
	for _, secret := range secrets {
		name, ok := hypershift.ParseName(secret.GetAnnotations()[backupAnnotation])
		if !ok {
			continue
		}
		backup, err := kube.Find[velerov1.Backup](ctx, c, name.Namespace, name.Name)
		labels := secret.GetLabels()
		if backup != nil && string(backup.UID) == labels[velerov1.BackupUIDLabel] && phase.IsRunning(backup.Status.Phase) {
			continue
		}
		// The credential goes last: it is the only pointer to the request.
		if err == nil {
			err = c.Remove(ctx, ordering.NewID(hypershift.EtcdBackups, labels[credentialLabel], secret.GetName()))
		}
		if err == nil {
			err = c.Remove(ctx, ordering.IDOf(secret))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
