//go:build e2e

package recovery

import (
	"fmt"
	"slices"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// BenchmarkRestoreFleet times `restore --all --no-wait`, from its start until
// every cluster is released, against creating the same Restores all at once and
// waiting for them. Each cluster has a backup of its own. Both sides run the
// plugin, with Velero's own request rate and polling interval, on an empty API
// server. etcd is unmanaged, so no wait for volumes hides the command's cost.
// A missed target is printed, and fails nothing.
func BenchmarkRestoreFleet(b *testing.B) {
	const clusters, limit = 50, 1.2
	source := cluster.StartAPIServer(b, cluster.APIOptions{}).StartVelero(b, cluster.VeleroOptions{})
	var fleet []*fixture.Cluster
	var backups []string
	for i := range clusters + 1 {
		hosted := fixture.New(fixture.Options{Name: fmt.Sprintf("hosted-%02d", i), EtcdVolumes: fixture.NoVolumes, Pools: []fixture.Pool{{Replicas: 3, Autoscaled: true, AutoRepair: true}}})
		cluster.Must(b, unstructured.SetNestedField(hosted.HostedCluster().Object, map[string]any{"managementType": "Unmanaged", "unmanaged": map[string]any{
			"endpoint": "https://etcd.example.com:2379", "tls": map[string]any{"clientSecret": map[string]any{"name": hosted.Name + "-ssh-key"}},
		}}, "spec", "etcd"))
		source.Apply(b, hosted)
		// One at a time: Velero looks only once a minute at backups that queue for one namespace.
		name := source.StartBackup(b, hosted.Backup())
		source.WaitBackup(b, name).Expect(b, velerov1.BackupPhaseCompleted)
		fleet, backups = append(fleet, hosted), append(backups, name)
	}
	source.Kill()

	plainly := func(target *cluster.Velero, from, to int) {
		var names []string
		for i := from; i < to; i++ {
			spec := velerov1.RestoreSpec{BackupName: backups[i], IncludedNamespaces: fleet[i].Namespaces(), PreserveNodePorts: new(true)}
			names = append(names, target.StartRestore(b, &velerov1.Restore{Spec: spec}))
		}
		// The test cluster's own wait polls too often to be fair.
		for slices.ContainsFunc(shell{b, target}.restores(), func(r velerov1.Restore) bool {
			return r.Status.CompletionTimestamp == nil && len(r.Status.ValidationErrors) == 0
		}) {
			time.Sleep(500 * time.Millisecond)
		}
		for _, name := range names {
			target.WaitRestore(b, name).Expect(b, velerov1.RestorePhaseCompleted)
		}
	}
	measure := func(restore func(*cluster.Velero)) time.Duration {
		api := cluster.StartAPIServer(b, cluster.APIOptions{})
		target := api.StartVelero(b, cluster.VeleroOptions{Prefix: source.Prefix, Flags: []string{
			"--client-qps=100", "--client-burst=100", "--item-operation-sync-frequency=10s", "--backup-sync-period=1m",
		}})
		defer target.Kill()
		for _, name := range backups {
			target.Sync(b, name)
		}
		// The first use of each resource is slow.
		plainly(target, 0, 1)
		start := time.Now()
		restore(target)
		return time.Since(start)
	}
	plain := measure(func(target *cluster.Velero) { plainly(target, 1, clusters+1) })
	command := measure(func(target *cluster.Velero) {
		out, err := shell{b, target}.command("restore --all --source-is-down --yes --no-wait --timeout 30m").CombinedOutput()
		if restores := len(shell{b, target}.restores()); err != nil || restores != clusters+1 {
			b.Fatalf("%v, with %d Restores:\n%s", err, restores, out)
		}
	})
	ratio := command.Seconds() / plain.Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratio, "x-plain")
	fmt.Printf("\n%d plain restores %.1f s, the command %.1f s: %.2fx, target %.1fx %s\n\n",
		clusters, plain.Seconds(), command.Seconds(), ratio, limit, map[bool]string{true: "met", false: "MISSED"}[ratio <= limit])
}
