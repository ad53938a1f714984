//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// HyperShift's HCPEtcdBackup controller is modelled, Entra ID is a fake, and
// stand-ins replace the fill's Pods and Velero's own Azure plugin.
func TestEtcdSnapshotComesBackFromAzurite(t *testing.T) {
	t.Parallel()
	azure, plugins := azurite.Start(t), t.TempDir()
	cluster.Must(t, os.Symlink(cluster.Plugin(t), filepath.Join(plugins, filepath.Base(cluster.Plugin(t)))))
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{PluginDir: plugins, Env: []string{azure.LinkObjectStore(t, plugins)}})
	location, secret := azure.Location(velero.Namespace, "prefix")
	velero.Create(t, secret, location)
	cluster.Eventually(t, func() error {
		if err := velero.Client.Get(t.Context(), client.ObjectKeyFromObject(location), location); err != nil || location.Status.Phase == velerov1.BackupStorageLocationPhaseAvailable {
			return err
		}
		return fmt.Errorf("the location is %+v", location.Status)
	})
	const key = "https://vault.vault.azure.net/keys/etcd"
	fleet := newEtcdFleet("a")
	hosted, plane := fleet.get("a"), fleet.plane("a")
	setField(t, hosted.HostedCluster(), map[string]any{"platform": "Azure", "azure": map[string]any{"encryptionKeyURL": key}}, "spec", "etcd", "managed", "backup")
	fleet.apply(t, velero.APIServer)
	controller, operator := useEtcdSnapshots(t, velero, model.EtcdBackupOptions{Endpoint: azure.URL, Authority: azure.Authority, HTTP: azure.HTTP})

	spec := fleet.backupByLabel()
	spec.Spec.StorageLocation = location.Name
	backup := velero.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	wantCredentials(t, velero.APIServer, operator, 0)
	if got := textAt(awaitReason(t, controller, plane, "BackupSucceeded"), "spec", "storage", "azureBlob", "encryptionKeyURL"); got != key {
		t.Errorf("the request's key is %q", got)
	}

	velero.Delete(t, hosted.Objects...)
	fills := fleet.pretendToFill(t, velero.APIServer)
	velero.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	if got, _ := download(t, azure.HTTP, azure.URL, fills.URL(plane)); !bytes.Equal(got, controller.Uploaded(plane)) {
		t.Errorf("the members' URL gave %d bytes that are not the snapshot", len(got))
	}
	if strings.Contains(velero.Log(), "sig=") || strings.Contains(velero.Log(), azure.Key) {
		t.Error("the log holds a signed URL or the account's key")
	}
}
