//go:build e2e

package e2e

import (
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestEtcdVolumesThatNothingCapturesFailTheBackup(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	fleet := newEtcdFleet("bound", "unmanaged")
	fleet.add(fixture.Options{Name: "unbound", EtcdVolumes: fixture.UnboundVolumes})
	fleet.add(fixture.Options{Name: "new", EtcdVolumes: fixture.NoVolumes})
	down := fleet.add(fixture.Options{Name: "down", EtcdMembers: 3})
	down.Remove("Pod", "etcd-0")
	down.Remove("Pod", "etcd-1")
	setField(t, fleet.get("unmanaged").HostedCluster(), map[string]any{"managementType": "Unmanaged", "unmanaged": map[string]any{
		"endpoint": "https://etcd.example.com:2379", "tls": map[string]any{"clientSecret": map[string]any{"name": "unmanaged-ssh-key"}},
	}}, "spec", "etcd")
	fleet.apply(t, velero.APIServer)
	of := func(name string) string { return "HostedCluster " + fleet.namespace() + "/" + name }

	backup := velero.Backup(t, fleet.backup("bound", "unbound", "down", "new")).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), of("bound"), "has no etcd data", "neither a snapshot nor a file-system backup", "volume snapshots or file-system backup")
	expect.Message(t, backup.Errors(t), of("unbound"), "has no etcd data")
	expect.Message(t, backup.Errors(t), of("new"), "has no etcd data", "data-etcd-0 is missing")
	// Its EtcdAvailable condition is True all the while.
	expect.Message(t, backup.Warnings(t), of("down"), "no quorum (1 ready, 2 needed)")
	expect.NoMessage(t, backup.Warnings(t), of("bound"), "quorum")
	expect.Message(t, backup.Warnings(t), of("bound"), "by the method volumeSnapshot, and not by directSnapshot")

	excluding := fleet.backup("bound")
	excluding.Spec.ExcludedResources = []string{"pvc"}
	expect.Message(t, velero.Backup(t, excluding).Expect(t, velerov1.BackupPhasePartiallyFailed).Errors(t), "has no etcd data", "data-etcd-0 is missing")

	warnings := velero.Backup(t, fleet.backup("unmanaged")).Expect(t, velerov1.BackupPhaseCompleted).Warnings(t)
	expect.Message(t, warnings, of("unmanaged"), "unmanaged etcd")
}
