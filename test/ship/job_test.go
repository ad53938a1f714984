//go:build e2e

package ship

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// backUpAndRestore has Velero do the plugin's main job with the binary in the
// folder plugins, and with the Backup and Restore that deploy gives to users.
func backUpAndRestore(t *testing.T, plugins string) {
	t.Helper()
	cluster.Root(t) // found once, from the working directory that Velero must not inherit
	t.Chdir(t.TempDir())
	source, target := cluster.StartPair(t, cluster.VeleroOptions{PluginDir: plugins})
	if loaded := source.CLI(t, "plugin", "get"); !strings.Contains(loaded, "hcp-dr") {
		t.Fatalf("Velero did not load the plugin:\n%s", loaded)
	}
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Name: "example"})
	cluster.Must(t, hosted.Apply(t.Context(), source.Client))

	backup, restore := manifest[velerov1.Backup](t, "backup.yaml"), manifest[velerov1.Restore](t, "restore.yaml")
	for _, namespaces := range [][]string{backup.Spec.IncludedNamespaces, restore.Spec.IncludedNamespaces} {
		for i := range namespaces {
			namespaces[i] = strings.Replace(namespaces[i], "clusters", hosted.Namespace, 1)
		}
	}
	backup.Annotations = hosted.Backup().Annotations // this cluster has no volumes to snapshot
	source.Backup(t, backup).Expect(t, velerov1.BackupPhaseCompleted)
	target.Restore(t, restore).Expect(t, velerov1.RestorePhaseCompleted)

	live := func(object *unstructured.Unstructured) *unstructured.Unstructured {
		got := &unstructured.Unstructured{}
		got.SetGroupVersionKind(object.GroupVersionKind())
		cluster.Must(t, target.Client.Get(t.Context(), client.ObjectKeyFromObject(object), got))
		return got
	}
	restored := live(hosted.HostedCluster())
	if restored.GetAnnotations()["hypershift.openshift.io/restored-from-backup"] != "true" {
		t.Errorf("the plugin did not tag the HostedCluster: %v", restored.GetAnnotations())
	}
	if until, held, _ := unstructured.NestedString(restored.Object, "spec", "pausedUntil"); held {
		t.Errorf("the HostedCluster is still paused until %s", until)
	}
	pool := hosted.Pools[0]
	created := target.Requests(t).Created()
	position := func(name string) int {
		return slices.IndexFunc(created, func(key string) bool { return strings.HasSuffix(key, "/"+name) })
	}
	for _, name := range []string{pool.Token, pool.UserData} {
		want := hosted.Get("Secret", name)
		got := live(want)
		if diff := cmp.Diff(want.GetAnnotations(), got.GetAnnotations()) + cmp.Diff(want.Object["data"], got.Object["data"]); diff != "" {
			t.Errorf("Secret %s (-original +restored):\n%s", name, diff)
		}
		if first := position(pool.Name); first < 0 || position(name) < first {
			t.Errorf("Secret %s was not created after its NodePool: %v", name, created)
		}
	}
}
