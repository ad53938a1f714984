//go:build e2e

package recovery

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestRestoreBringsOnePoolBack(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: []fixture.Pool{
		{Name: "orphaned", Replicas: 2, AutoRepair: true}, {Name: "destroyed", Replicas: 2, AutoRepair: true}, {Name: "unwanted", Replicas: 1},
	}})
	nodes := cloud.New(t, hosted)
	velero.Apply(t, hosted)
	// A pool needs none of etcd's data.
	withPools := velero.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	// The test plays the garbage collector. Of one pool it spares the Machines.
	sh, dead := shell{t, velero}, []string{}
	for _, obj := range slices.Backward(hosted.Objects) {
		pool, machine := poolOf(obj), strings.HasSuffix(obj.GetKind(), "Machine")
		switch {
		case pool == "orphaned" && obj.GetKind() == "Machine":
			sh.Patch(t, obj, `{"metadata":{"ownerReferences":null}}`)
		case pool == "" || pool == "orphaned" && machine:
		default:
			cluster.Must(t, velero.Client.Delete(t.Context(), obj.DeepCopy()))
			if obj.GetKind() == "Machine" {
				nodes.Vanish(t, obj.GetName())
				dead = append(dead, obj.GetName())
			}
		}
	}
	nextSecond()
	manager := nodes.Manage(t, velero.APIServer, model.Options{})
	nodes.Reconnect(t)

	restore := "restore " + key(hosted) + " --yes --pool "
	sh.outcomes(1, "restore "+key(hosted)+" --yes")["hosted"].expect(t, "refused", "ClusterExists")
	sh.outcomes(1, restore+"mistyped")["hosted"].expect(t, "refused", "PoolCannotReturn")
	sh.killAt(restore+"orphaned", key(hosted)+": ")
	sh.outcomes(0, restore+"orphaned", "Resume Restore")["hosted"].expect(t, "healthy")
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)

	// The newest backup is sound, and lacks the pool.
	velero.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	destroyed := sh.outcomes(0, restore+"destroyed", "gets new nodes")["hosted"]
	destroyed.expect(t, "healthy")
	cluster.Eventually(t, func() error {
		if launched := nodes.Launched(); len(launched) != 2 {
			return fmt.Errorf("launched %v", launched)
		}
		return nil
	})
	manager.AwaitNodes(t)
	machines := manager.List(t, "Machine")
	if destroyed.Backup.Name != withPools.Name || len(machines) != 4 || len(nodes.Terminated()) > 0 ||
		slices.ContainsFunc(machines, func(m unstructured.Unstructured) bool { return slices.Contains(dead, m.GetName()) }) {
		t.Errorf("from backup %s there are %d Machines, and %v were terminated", destroyed.Backup.Name, len(machines), nodes.Terminated())
	}
	for _, obj := range hosted.Objects {
		if poolOf(obj) == "unwanted" && sh.Live(t, obj) != nil {
			t.Errorf("%s %s of another pool came back too", obj.GetKind(), client.ObjectKeyFromObject(obj))
		}
	}
}

// poolOf returns the name of the pool that an object is, or is part of.
func poolOf(obj *unstructured.Unstructured) string {
	if obj.GetKind() == "NodePool" || obj.GetKind() == "MachineHealthCheck" {
		return obj.GetName()
	}
	_, pool, _ := strings.Cut(obj.GetAnnotations()[fixture.NodePoolKey], "/")
	return pool
}
