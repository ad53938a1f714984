//go:build e2e

package recovery

import (
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// startPair returns a source and a target that share a bucket and a modelled CSI
// driver, to which it moves the volumes of the clusters.
func startPair(t *testing.T, clusters ...*fixture.Cluster) (source, target *cluster.Velero) {
	name, csi := cluster.Name("csi")+".example.com", []string{"EnableCSI"}
	driver := model.StartSnapshotter(t, cluster.Source(t), name)
	var planes []string
	for _, hosted := range clusters {
		driver.Adopt(hosted.Objects)
		planes = append(planes, hosted.ControlPlaneNamespace)
	}
	model.PretendToFill(t, cluster.Target(t), planes...)
	theirs := model.StartSnapshotter(t, cluster.Target(t), name, planes...)
	source = cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Features: csi, Intercept: driver.Intercept})
	return source, cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Features: csi, Intercept: theirs.Intercept, Prefix: source.Prefix})
}

// backUp takes a backup with etcd's volumes, which the target then knows.
func backUp(t *testing.T, source, target *cluster.Velero, hosted *fixture.Cluster) *cluster.Backup {
	t.Helper()
	backup := source.Backup(t, &velerov1.Backup{Spec: hosted.Backup().Spec}).Expect(t, velerov1.BackupPhaseCompleted)
	target.Sync(t, backup.Name)
	return backup
}

// nextSecond makes the next backup newer than the last: Velero's times are whole seconds.
func nextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

func TestRestoreBringsAFleetBack(t *testing.T) {
	t.Parallel()
	namespace := cluster.Name("clusters")
	quick := fixture.New(fixture.Options{Namespace: namespace, Name: "quick", Platform: fixture.Agent, AgentRBAC: true})
	late := fixture.New(fixture.Options{Namespace: namespace, Name: "late"})
	refused := fixture.New(fixture.Options{Namespace: namespace, Name: "refused"})
	fleet := []*fixture.Cluster{quick, late, refused}

	source, target := startPair(t, fleet...)
	nodes, backups := map[*fixture.Cluster]*cloud.Cloud{}, map[*fixture.Cluster]string{}
	for _, hosted := range fleet {
		nodes[hosted] = cloud.New(t, hosted)
		source.Apply(t, hosted)
		backups[hosted] = backUp(t, source, target, hosted).Name
		nodes[hosted].CutOff(t)
	}
	nextSecond()
	damaged := backUp(t, source, target, late)
	damaged.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool { return obj.GetName() != "root-ca" })

	sh := shell{t, target}
	sh.outcomes(1, "restore --all --yes")["late"].expect(t, "refused", "SourceMayRun")
	sh.run(2, "restore --all --source-is-down", "nothing was changed")
	sh.run(0, "restore "+key(late)+" --source-is-down --dry-run", backups[late], damaged.Name, "BackupNotRestorable", "hypershift fix dr-oidc-iam")
	manifests := strings.Split(sh.run(0, "restore --all --source-is-down --dry-run -o yaml"), "---\n")
	if len(sh.restores()) > 0 || len(manifests) != 4 {
		t.Fatalf("so far there are %d Restores, and %d were printed", len(sh.restores()), len(manifests)-1)
	}

	allow := target.Refuse(t, refused.All("Machine")...)
	managers := map[*fixture.Cluster]*cloud.Manager{}
	for _, hosted := range fleet {
		managers[hosted] = nodes[hosted].Manage(t, target.APIServer, model.Options{})
	}
	// GitOps applies one of the Restores, and the command creates the others.
	applied := &velerov1.Restore{}
	cluster.Must(t, yaml.UnmarshalStrict([]byte(manifests[1]), applied))
	target.Create(t, applied)
	restore := "restore --all --source-is-down --yes"
	sh.killAt(restore, key(quick)+": ")
	sh.killAt(restore, key(quick)+": waiting for nodes")

	// One cluster's nodes are back, another's are not, and the third is not whole.
	nodes[quick].Reconnect(t)
	sh.killAt(restore, key(late)+": waiting for nodes")
	target.Patch(t, late.Get("Route", "kube-apiserver"), `{"status":{"ingress":[{"host":"api","routerName":"default","routerCanonicalHostname":"router.west.example.com"}]}}`)
	sh.killAt(restore, key(quick)+": healthy")
	first := sh.outcomes(1, restore+" --no-wait", "set DNS: api."+late.InfraID+".example.com CNAME router.west.example.com", "webhook")
	first["late"].expect(t, "released")
	first["refused"].expect(t, "failed", "RestoreFailed")
	if first["late"].Restore != applied.Name || first["late"].DNS[0].Value != "router.west.example.com" {
		t.Errorf("the late cluster, whose Restore is %s: %+v", applied.Name, first["late"])
	}
	sh.run(1, "restore "+key(late)+" --yes --timeout 2s", "TimedOut")

	// A newer backup must not be mixed into the half-restored cluster.
	backUp(t, source, target, refused)
	allow()
	nodes[late].Reconnect(t)
	sh.killAt(restore, key(refused)+": objects are in, and released")
	nodes[refused].Reconnect(t)
	table := sh.run(0, restore)
	for _, hosted := range fleet {
		managers[hosted].AwaitNodes(t)
		nodes[hosted].ExpectUntouched(t)
		sh.expectNoFence(hosted)
		rows := strings.Split(strings.TrimSpace(table), "\n")
		if !slices.ContainsFunc(rows[len(rows)-3:], func(row string) bool {
			return strings.Contains(row, key(hosted)) && strings.Contains(row, backups[hosted]) && strings.HasSuffix(row, "healthy")
		}) {
			t.Errorf("the table does not end with %s, healthy from %s", key(hosted), backups[hosted])
		}
	}
	for _, r := range sh.restores() {
		if r.Spec.BackupName != backups[refused] && r.Status.Phase != velerov1.RestorePhaseCompleted || !strings.HasSuffix(r.Name, "-1") && r.Spec.BackupName != backups[refused] {
			t.Errorf("Restore %s of %s is %s", r.Name, r.Spec.BackupName, r.Status.Phase)
		}
	}
}
