//go:build e2e

package recovery

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// HyperShift's teardown and its OIDC bucket are modelled. Cluster API's controllers run
// on the source throughout, although a real fence stops them.
func TestRetireDestroysNothing(t *testing.T) {
	t.Parallel()
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Finalizers: true})
	neighbour := fixture.New(fixture.Options{Namespace: hosted.Namespace, Name: "hosted-eu"})
	shared := hosted.Get("Secret", hosted.PullSecret)
	cluster.Must(t, unstructured.SetNestedField(neighbour.HostedCluster().Object, shared.GetName(), "spec", "pullSecret", "name"))
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	west, _ := siteFor(t, cluster.Target(t), hosted, source.Prefix)
	east, target, nodes, documents := shell{t, source}, west.Velero, cloud.New(t, hosted), &model.Documents{}
	etcdtest.Apply(t, source.APIServer, hosted, etcdtest.V36)
	source.Apply(t, neighbour)
	model.StartWorkloads(t, source.APIServer, hosted)
	model.Start(t, source.APIServer, model.Options{Namespaces: hosted.Namespaces(), RealClusterAPI: true})
	for _, site := range []shell{east, west} {
		model.StartTeardown(t, site.APIServer, hosted, documents)
	}
	nodes.Provide(t, source.APIServer).AwaitNodes(t)
	manager := nodes.Manage(t, target.APIServer, model.Options{})
	awaitDocuments(t, documents)
	east.run(0, "protect "+key(hosted)+" --yes --no-wait --every 7d --keep 30d")

	to := fmt.Sprintf(" %s --to-kubeconfig %s --to-velero-namespace %s", key(hosted), target.Kubeconfig, target.Namespace)
	retire := "retire" + to + " --yes"
	east.outcomes(1, retire, "is not fenced")["hosted"].expect(t, "refused", "RetireRefused")
	nodes.CutOff(t)
	east.killAt("move"+to+" --yes", "waiting for nodes")
	east.outcomes(1, retire, "is not healthy")["hosted"].expect(t, "refused", "RetireRefused")
	target.Apply(t, &fixture.Cluster{Objects: append(hosted.All("PersistentVolume"), hosted.All("PersistentVolumeClaim")...)})
	nodes.Reconnect(t)
	east.run(0, "move"+to+" --yes")
	east.outcomes(1, retire, "no restorable backup that was taken on")["hosted"].expect(t, "refused", "RetireRefused")
	own := hosted.Backup()
	own.Annotations["hcp-dr.github.io/etcd-backup-method"] = "volumeSnapshot"
	target.Backup(t, own).Expect(t, velerov1.BackupPhaseCompleted)

	neighbours := east.settings(neighbour)
	east.run(0, "retire"+to+" --dry-run", "data-etcd-0", "hosted-ssh-key", "which HostedCluster hosted-eu uses", "ManagedCluster")
	deleting := func(plural string) step { return step{plural, sends(http.MethodDelete, plural)} }
	for i, at := range []step{
		deleting("schedules"), deleting("secrets"), deleting("deployments"), deleting("awsmachines"), deleting("machines"),
		deleting("hostedcontrolplanes"), {"namespace", func(r *http.Request) bool {
			return r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "/namespaces/"+hosted.ControlPlaneNamespace)
		}}, deleting("nodepools"), deleting("hostedclusters"),
	} {
		o := &operator{t: t, name: "retire"}
		o.set(at)
		o.start(east, retire)
		o.goOnTo(at)
		cluster.Must(t, o.cmd.Process.Kill())
		o.await("ended", o.hasEnded)
		east.dropLocks(retire)
		if i == 3 {
			east.outcomes(1, "unfence "+key(hosted)+" --yes --target-is-down", "partly removed")["hosted"].expect(t, "refused")
		}
	}
	east.outcomes(0, retire)["hosted"].expect(t, "retired")
	east.run(0, retire, "nothing of it is here")

	for _, obj := range hosted.Objects {
		if left := obj.GetNamespace() != "" && east.Live(t, obj) != nil; left != (obj == shared) {
			t.Errorf("%s %s is left: %t", obj.GetKind(), client.ObjectKeyFromObject(obj), left)
		}
	}
	var schedules velerov1.ScheduleList
	cluster.Must(t, source.Client.List(t.Context(), &schedules, client.InNamespace(source.Namespace)))
	if len(schedules.Items) > 0 || !documents.Exist.Load() {
		t.Errorf("%d Schedules are left, and the OIDC documents exist: %t", len(schedules.Items), documents.Exist.Load())
	}
	east.expectSettings(neighbour, neighbours)
	manager.AwaitNodes(t)
	nodes.ExpectUntouched(t)

	// The control: a plain delete of a copy that is not fenced.
	target.Delete(t, hosted.HostedCluster())
	west.awaitGone(hosted.HostedCluster())
	if len(nodes.Terminated()) != len(hosted.All("Machine")) || documents.Exist.Load() {
		t.Errorf("a plain delete terminated %v, and left the documents: %t", nodes.Terminated(), documents.Exist.Load())
	}
}
