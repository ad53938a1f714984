//go:build e2e

// Package bench measures what the plugin costs, against the same work by Velero
// alone in the same run. docs/performance.md has the method and the figures.
//
//	BENCH_ROUNDS  the number of timed rounds of every comparison
//	BENCH_QPS     Velero's --client-qps and --client-burst, in place of its 100
//	BENCH_AGAINST a commit whose plugin takes the place of Velero alone
//
// A missed time or memory target is printed, and fails nothing. A request for
// each item, a lost Secret and a hold that is left or lapses do fail.
package bench

import (
	"fmt"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestMain(m *testing.M) {
	cluster.KeepDescriptions = true
	cluster.Main(m)
}

// handWritten is the list of resources that HyperShift's own command line gives
// a Backup on AWS.
var handWritten = []string{
	"serviceaccounts", "roles", "rolebindings", "pods", "persistentvolumeclaims", "persistentvolumes", "configmaps",
	"priorityclasses", "poddisruptionbudgets", "secrets", "services", "deployments", "statefulsets", "routes.route.openshift.io",
	"hostedclusters.hypershift.openshift.io", "nodepools.hypershift.openshift.io", "hostedcontrolplanes.hypershift.openshift.io",
	"clusters.cluster.x-k8s.io", "machinedeployments.cluster.x-k8s.io", "machinesets.cluster.x-k8s.io", "machines.cluster.x-k8s.io",
	"awsclusters.infrastructure.cluster.x-k8s.io", "awsmachinetemplates.infrastructure.cluster.x-k8s.io", "awsmachines.infrastructure.cluster.x-k8s.io",
}

func largeCluster(b *testing.B) (whole, listed *workload) {
	whole = hostedClusters(b, 1, fixture.Options{Size: 1300, EtcdMembers: 3, Pools: fixture.Pools(3, grownPool)})
	listed = &workload{backup: whole.backup.DeepCopy(), objects: whole.objects}
	listed.backup.Spec.IncludedResources = handWritten
	return whole, listed
}

func BenchmarkClusterBackup(b *testing.B) {
	r := newRig(b, usersFlags(b))
	whole, listed := largeCluster(b)
	t := newTable(b, "Backup of a hosted cluster of 1,300 objects")
	t.add("both namespaces", r.backups(whole, rounds(b, 9)), 1.10)
	t.add("hand-written list", r.backups(listed, rounds(b, 9)), 0)
}

// restoreTarget is wider where Velero's rate limit does not hide the plugin's work.
func restoreTarget(b *testing.B) float64 {
	if setting(b, "BENCH_QPS", 100) > 100 {
		return 1.3
	}
	return 1.05
}

func BenchmarkClusterRestore(b *testing.B) {
	r := newRig(b, usersFlags(b))
	whole, listed := largeCluster(b)
	t := newTable(b, "Restore of a hosted cluster of 1,300 objects")
	both := r.restores(whole, rounds(b, 5))
	t.add("both namespaces", both, restoreTarget(b))
	t.add("hand-written list", r.restores(listed, rounds(b, 1)), 0)
	idle := both.with.median(func(s sample) float64 { return s.idle.Seconds() })
	t.note("With both namespaces the release waits %.2f s for the HostedCluster to be two seconds old. The rest is %.2fx.", idle, (both.with.seconds()-idle)/both.alone.seconds())
}

func BenchmarkApplication(b *testing.B) {
	const items = 5000
	r, app := newRig(b, usersFlags(b)), application(b, items)
	t := newTable(b, "An application of 5,000 Secrets and ConfigMaps")
	backup, restore := r.backups(app, rounds(b, 5)), r.restores(app, rounds(b, 1))
	t.add("backup", backup, 1.10)
	t.add("restore", restore, 1.10)
	if extra := backup.extraRequests() + restore.extraRequests(); extra > items/100 {
		b.Errorf("%d items of an application cost %d extra requests", items, extra)
	}
}

// BenchmarkExtraRequests only counts, so Velero runs as fast as it can.
func BenchmarkExtraRequests(b *testing.B) {
	r := newRig(b, nil)
	t := newTable(b, "Extra API requests, with no limit on Velero's rate")
	measure := func(name string, clusters, pools, size int) int {
		w := hostedClusters(b, clusters, fixture.Options{Size: size, Pools: fixture.Pools(pools, grownPool)})
		backup, restore := r.backups(w, 1), r.restores(w, 1)
		t.add(name+": backup", backup, 0)
		t.add(name+": restore", restore, 0)
		return backup.extraRequests() + restore.extraRequests()
	}
	small, large := measure("1 pool", 1, 1, 0), measure("500 objects", 1, 1, 500)
	measure("5 pools", 1, 5, 0)
	measure("3 clusters", 3, 1, 0)
	t.note("Target: other items add no request. They add %d: %s", large-small, verdict(large <= small))
	if large > small {
		b.Errorf("a cluster costs %d extra requests, and %d once it has more Secrets and ConfigMaps", small, large)
	}
}

func BenchmarkFleet(b *testing.B) {
	r := newRig(b, usersFlags(b))
	t := newTable(b, "A fleet in one backup and one restore")
	sizes := []int{5, 50}
	var backups, restores []comparison
	var fleet *workload
	for _, n := range sizes {
		fleet = hostedClusters(b, n, fixture.Options{Pools: []fixture.Pool{grownPool}})
		backup, restore := r.backups(fleet, rounds(b, 1)), r.restores(fleet, rounds(b, 1))
		t.add(fmt.Sprintf("%d clusters: backup", n), backup, 0)
		t.add(fmt.Sprintf("%d clusters: restore", n), restore, 0)
		backups, restores = append(backups, backup), append(restores, restore)
	}
	growth := func(name string, pair []comparison) {
		each := func(i int) float64 { return pair[i].with.seconds() / float64(sizes[i]) }
		ratio := each(1) / each(0)
		t.note("Target: %s time per cluster within 1.2x. %.2f s at %d, %.2f s at %d, %.2fx: %s", name, each(0), sizes[0], each(1), sizes[1], ratio, verdict(ratio <= 1.2))
	}
	growth("backup", backups)
	growth("restore", restores)
	peak := max(backups[1].with.peakMiB(), restores[1].with.peakMiB())
	t.note("Target: plugin under 150 MiB. %.0f MiB: %s", peak, verdict(peak < 150))

	restoreUnderJanitor(b, fleet, r.source.with.Prefix)
	t.note("Target: under the modelled janitor, no Secret lost and no hold left or lapsed early: %s", verdict(!b.Failed()))
}

func restoreOf(backup string) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup}}
}
