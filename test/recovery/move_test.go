//go:build e2e

package recovery

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// The command is killed at each stage. The source's etcd is real, and the target's
// fill only pretends. Cluster API's controllers run on both sides throughout,
// although a real fence stops the source's.
func TestMoveKeepsNodes(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: []fixture.Pool{
		{Replicas: 3, Autoscaled: true, AutoRepair: true}, {Replicas: 1, InPlace: true, AutoRepair: true},
	}})
	neighbour := fixture.New(fixture.Options{Namespace: hosted.Namespace, Name: "hosted-eu"})
	// The API server's Pod takes its time to end, and writes until then.
	server := hosted.All("Pod")[slices.IndexFunc(hosted.All("Pod"), func(pod *unstructured.Unstructured) bool { return pod.GetName() != "etcd-0" })]
	server.SetFinalizers([]string{"example.com/still-writing"})
	nodes := cloud.New(t, hosted)
	etcd := etcdtest.Apply(t, source.APIServer, hosted, etcdtest.V36)
	source.Apply(t, neighbour)
	east, west := shell{t, source}, shell{t, target}
	to := func(v *cluster.Velero) string {
		return fmt.Sprintf("move %s --to-kubeconfig %s --to-velero-namespace %s", key(hosted), v.Kubeconfig, v.Namespace)
	}

	// On the target, another cluster has a NodePool with the name of one of ours.
	namesake := hosted.All("NodePool")[0].DeepCopy()
	namesake.SetOwnerReferences(nil)
	cluster.Must(t, unstructured.SetNestedField(namesake.Object, "another", "spec", "clusterName"))
	target.CreateNamespace(t, hosted.Namespace)
	target.Apply(t, &fixture.Cluster{Objects: []*unstructured.Unstructured{namesake}})
	east.finds("ImmutableConflict", to(target)+" --dry-run")
	target.Delete(t, namesake)

	run := func(api *cluster.APIServer) *cloud.Manager {
		model.StartWorkloads(t, api, hosted)
		model.Start(t, api, model.Options{Namespaces: hosted.Namespaces(), RealClusterAPI: true})
		return nodes.Provide(t, api)
	}
	oldManager, newManager := run(source.APIServer), run(target.APIServer)
	fills := model.PretendToFill(t, target.APIServer, hosted.ControlPlaneNamespace)
	oldManager.AwaitNodes(t)
	var written []string
	write := func(key string) {
		_, err := etcd.Client(t, "etcd-0").Put(t.Context(), key, "written")
		cluster.Must(t, err)
		written = append(written, key)
	}
	write("before the move")

	neighbours := east.settings(neighbour)
	east.outcomes(1, to(source)+" --yes")["hosted"].expect(t, "refused", "TargetIsSource")
	east.run(2, to(target), "directSnapshot", "nothing was changed")
	east.expectNoFence(hosted)

	move := to(target) + " --yes"
	east.killAt(move, "fencing the source")
	east.killAt(move, "to end: "+server.GetName())
	stuck := east.outcomes(1, move+" --timeout 2s")["hosted"]
	if stuck.expect(t, "failed", "TimedOut"); stuck.Move.MayRun != "source" || !strings.Contains(stuck.Move.WayBack[0], "unfence") || len(east.backups()) > 0 {
		t.Fatalf("while a writer runs there are %d backups, and the move says %+v", len(east.backups()), stuck.Move)
	}
	write("under the fence, by the last writer")
	source.Patch(t, server, `{"metadata":{"finalizers":null}}`)
	for _, stage := range []string{"waiting for Backup", "checking Backup", "stopping the source's etcd", "waiting for the target"} {
		east.killAt(move, stage)
	}
	east.expectNoPods(hosted)
	if len(east.backups()) != 1 || len(west.restores()) > 0 {
		t.Fatalf("before the handover there are %d backups and %d restores", len(east.backups()), len(west.restores()))
	}
	target.Sync(t, east.backups()[0].Name)
	nodes.CutOff(t)
	for _, stage := range []string{"checking the final backup on the target", "handing the cluster over", key(hosted) + ": ", "waiting for nodes"} {
		east.killAt(move, stage)
	}
	east.outcomes(1, "unfence "+key(hosted)+" --yes")["hosted"].expect(t, "refused", "TargetMayRun")

	// etcd and the control plane come up, and DNS follows.
	target.Apply(t, &fixture.Cluster{Objects: []*unstructured.Unstructured{hosted.Get("PersistentVolumeClaim", "data-etcd-0"), hosted.Get("Pod", "etcd-0")}})
	available := fmt.Sprintf(`"conditions":[{"type":"Available","status":"True","reason":"AsExpected","message":"","lastTransitionTime":%q}]`, time.Now().UTC().Format(time.RFC3339))
	target.Patch(t, hosted.Get("HostedControlPlane", hosted.Name), `{"status":{"ready":true,"initialized":true,"externalManagedControlPlane":true,`+available+`}}`)
	target.Patch(t, hosted.HostedCluster(), `{"status":{`+available+`}}`)
	nodes.Reconnect(t)
	moved := east.outcomes(0, move)["hosted"]
	if moved.expect(t, "healthy", "NotProtected"); moved.Move.MayRun != "target" || moved.Move.DowntimeSeconds < 1 || len(moved.Move.WayBack) > 0 {
		t.Errorf("the move says %+v", moved.Move)
	}
	east.run(0, move, "Downtime: ", "stays fenced")

	newManager.AwaitNodes(t)
	oldManager.AwaitPaused(t)
	nodes.ExpectUntouched(t)
	filledFrom, _, _ := strings.Cut(strings.TrimPrefix(fills.URL(hosted.ControlPlaneNamespace), target.Store.URL+"/"+target.Store.Bucket+"/"), "?")
	for _, key := range written {
		if !bytes.Contains(target.Store.Get(t, filledFrom), []byte(key)) {
			t.Errorf("the write %q is not in the snapshot that the target's members were given", key)
		}
	}
	east.expectNoPods(hosted)
	west.expectNoFence(hosted)
	east.expectSettings(neighbour, neighbours)
	if len(west.restores()) != 1 || len(east.backups()) != 1 || target.Live(t, neighbour.HostedCluster()) != nil {
		t.Errorf("there are %d restores and %d backups, or the neighbour came along", len(west.restores()), len(east.backups()))
	}
}
