//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// wantNoWriteIn fails if a Velero server or its plugin has changed anything in the namespaces.
func wantNoWriteIn(t *testing.T, v *cluster.Velero, namespaces ...string) {
	t.Helper()
	for _, r := range v.Requests(t).Writes() {
		if r.Code < http.StatusBadRequest && (slices.Contains(namespaces, r.Namespace) || r.Resource == "namespaces" && slices.Contains(namespaces, r.Name)) {
			t.Errorf("the restore did %s %s", r.Verb, cluster.Key(r.Resource, r.Namespace, r.Name))
		}
	}
}

func TestARestoreNeverWritesIntoAnotherClustersControlPlane(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	for name, test := range map[string]struct {
		// other turns the options of the cluster in the backup into the live one's.
		other func(*fixture.Options)
		says  string
	}{
		"x/a-b over x-a/b":               {func(o *fixture.Options) { o.Namespace, o.Name = o.Namespace+"-a", "b" }, "-a/b"},
		"the same name, another infraID": {func(o *fixture.Options) { o.InfraID = "another" }, "infraID"},
		"made again, with new keys":      {func(*fixture.Options) {}, "root-ca"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := fixture.Options{Namespace: cluster.Name("x"), Name: "a-b"}
			archived := fixture.New(options)
			test.other(&options)
			live := fixture.New(options)
			source.Apply(t, archived)
			backup := source.Backup(t, archived.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
			target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
			target.Apply(t, live)

			for _, policy := range []velerov1.PolicyType{velerov1.PolicyTypeUpdate, velerov1.PolicyTypeNone} {
				restore := target.Restore(t, restoreFrom(backup, policy)).Expect(t, velerov1.RestorePhasePartiallyFailed)
				expect.Message(t, restore.Failures(t), test.says)
			}
			wantNoWriteIn(t, target, live.Namespaces()...)
			expect.Message(t, []string{target.Run(t, 1, "check", backup.Name, "--target")}, test.says)
		})
	}
}

func TestAPoolThatALabelMatchedByChanceIsStillANeighbours(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	shared, team := cluster.Name("clusters"), map[string]string{"team": "shop"}
	a, b := fixture.New(fixture.Options{Namespace: shared, Name: "a", Labels: team}), fixture.New(fixture.Options{Namespace: shared, Name: "b"})
	pool := b.All("NodePool")[0]
	pool.SetLabels(team)
	velero.Apply(t, a, b)
	backup := velero.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: []string{shared}, LabelSelector: &metav1.LabelSelector{MatchLabels: team}}))
	backup.Expect(t, velerov1.BackupPhaseCompleted)

	velero.Patch(t, pool, `{"spec":{"replicas":7}}`)
	velero.Patch(t, a.All("NodePool")[0], `{"spec":{"replicas":7}}`)
	velero.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted)
	for c, want := range map[*fixture.Cluster]int64{a: 2, b: 7} {
		if got, _, _ := unstructured.NestedInt64(velero.Live(t, c.All("NodePool")[0]).Object, "spec", "replicas"); got != want {
			t.Errorf("the pool of %s has %d replicas, want %d", c.Name, got, want)
		}
	}
}

// With a Schedule for each cluster, each backup also holds the others' objects
// in the shared namespace, as they were at that time.
func TestEachClusterEndsWithTheObjectsOfItsOwnBackup(t *testing.T) {
	t.Parallel()
	for name, noPlugin := range map[string]bool{"backups with the plugin": false, "backups without it": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: noPlugin})
			target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
			shared := cluster.Name("clusters")
			a, b := fixture.New(fixture.Options{Namespace: shared, Name: "a"}), fixture.New(fixture.Options{Namespace: shared, Name: "b"})
			source.Apply(t, a.RetainVolumes(), b.RetainVolumes())
			hostedFleet{a, b}.pretendToFill(t, target.APIServer)
			ofA := source.Backup(t, a.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
			for _, changed := range []*unstructured.Unstructured{b.Get("Secret", b.PullSecret), b.Get("ConfigMap", b.Pools[0].Name+"-config")} {
				source.Patch(t, changed, `{"data":{"newer":"dHJ1ZQ=="}}`)
				changed.Object["data"] = source.Live(t, changed).Object["data"]
			}
			ofB := source.Backup(t, b.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

			for _, backup := range []*cluster.Backup{ofA, ofB} {
				target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
			}
			expect.Restored(t, target.APIServer, a)
			expect.Restored(t, target.APIServer, b)
		})
	}
}

func TestOneDamagedSecretOfALiveClusterIsMended(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	shared := cluster.Name("clusters")
	a, b := fixture.New(fixture.Options{Namespace: shared, Name: "a"}), fixture.New(fixture.Options{Namespace: shared, Name: "b"})
	damaged, neighbours := a.Get("Secret", "a-ssh-key"), b.Get("Secret", "b-ssh-key")
	velero.Apply(t, a, b)
	backup := velero.Backup(t, a.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	const changed = "Y2hhbmdlZA=="
	for _, namespaces := range [][]string{{shared}, nil} {
		for _, secret := range []*unstructured.Unstructured{damaged, neighbours} {
			velero.Patch(t, secret, `{"data":{"id_rsa.pub":"`+changed+`"}}`)
		}
		restore := restoreFrom(backup, velerov1.PolicyTypeUpdate, namespaces...)
		restore.Spec.IncludedResources = []string{"secrets"}
		velero.Restore(t, restore).Expect(t, velerov1.RestorePhaseCompleted)
		expect.RestoredCopy(t, velero.APIServer, damaged)
		if textAt(velero.Live(t, neighbours), "data", "id_rsa.pub") != changed {
			t.Errorf("restoring %q rolled the neighbour's Secret back", namespaces)
		}
	}
}

// That is how the API server answers while HyperShift's conversion webhook is down.
func TestAnApplicationIsRestoredWhileHostedClustersCannotBeListed(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Intercept: withFaults(func(r *http.Request) int {
		if strings.HasPrefix(r.URL.Path, "/apis/hypershift.openshift.io/v1beta1/") {
			return http.StatusInternalServerError
		}
		return 0
	})})
	namespace := cluster.Name("shop")
	secret := yamlObject(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: `+namespace+`, name: token-api}, data: {k: dg==}}`)
	settings := yamlObject(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: `+namespace+`, name: settings}, data: {k: v}}`)
	source.CreateNamespace(t, namespace)
	source.Create(t, secret.DeepCopy(), settings.DeepCopy())
	backup := source.Backup(t, &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{namespace}}}).Expect(t, velerov1.BackupPhaseCompleted)

	target.CreateNamespace(t, namespace)
	target.Create(t, settings.DeepCopy())
	target.Patch(t, settings, `{"data":{"k":"damaged"}}`)
	target.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted)
	expect.RestoredCopy(t, target.APIServer, secret)
	expect.RestoredCopy(t, target.APIServer, settings)
}
