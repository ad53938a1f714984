//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestRoundTrip(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: []fixture.Pool{
		{Name: "plain", Replicas: 2}, {Name: "upgraded", Replicas: 1, InPlace: true, UpgradedInPlace: true}, {Name: "new", NotIgnited: true},
	}})
	cp := c.ControlPlaneNamespace
	cluster.Must(t, unstructured.SetNestedField(c.HostedCluster().Object, "true", "spec", "pausedUntil"))
	cluster.Must(t, unstructured.SetNestedField(c.Get("NodePool", "plain").Object, "2001-01-01T00:00:00Z", "spec", "pausedUntil"))
	karpenter := yamlObject(t, `{apiVersion: v1, kind: Secret, data: {token: dA==}, metadata: {namespace: `+cp+`, name: token-default-karpenter-1,
		labels: {hypershift.openshift.io/managed-by-karpenter: "true"}, annotations: {hypershift.openshift.io/nodePool: `+c.Namespace+`/default-karpenter}}}`)
	malformed := yamlObject(t, `{apiVersion: v1, kind: Secret, data: {token: dA==}, metadata: {namespace: `+cp+`, name: token-odd,
		annotations: {hypershift.openshift.io/nodePool: ../../odd}}}`)
	ownerless := yamlObject(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: `+cp+`, name: debug}, spec: {containers: [{name: a, image: a}]}}`)
	request := yamlObject(t, `{apiVersion: hypershift.openshift.io/v1beta1, kind: HCPEtcdBackup, metadata: {namespace: `+cp+`, name: old},
		spec: {storage: {storageType: S3, s3: {bucket: bucket, region: region, keyPrefix: p, credentials: {name: c}}}}}`)
	c.Objects = append(c.Objects, karpenter, malformed)
	source.Apply(t, c)
	source.Create(t, ownerless.DeepCopy(), request.DeepCopy())

	backup := source.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	restore := target.Restore(t, restoreFrom(backup, "")).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Restored(t, target.APIServer, c)

	t.Run("tags the archived and the restored HostedCluster, and writes nothing at backup", func(t *testing.T) {
		archived, restored := backup.Archive(t)[cluster.KeyOf(c.HostedCluster())], target.Live(t, c.HostedCluster())
		if archived.GetAnnotations()[restoredFromBackup] != "true" || restored.GetAnnotations()[restoredFromBackup] != "true" {
			t.Errorf("archived with %v, restored with %v", archived.GetAnnotations(), restored.GetAnnotations())
		}
		if requests := source.Requests(t).ByPlugin(); len(requests) == 0 || len(requests.Writes()) > 0 {
			t.Errorf("of the backup's %d requests, these wrote: %+v", len(requests), requests.Writes())
		}
	})
	t.Run("sets ignition-reached only for a pool that had ignited", func(t *testing.T) {
		for _, pool := range c.Pools {
			_, reached := target.Live(t, c.Get("Secret", pool.Token)).GetAnnotations()[fixture.IgnitionReachedKey]
			if reached == pool.NotIgnited {
				t.Errorf("pool %s has ignition-reached: %v", pool.Name, reached)
			}
		}
	})
	t.Run("asks for no NodePool for Karpenter's or a malformed Secret", func(t *testing.T) {
		if warnings := slices.Concat(backup.Warnings(t), restore.Warnings(t)); len(warnings) > 0 {
			t.Errorf("warnings: %q", warnings)
		}
		expect.Message(t, strings.Split(restore.Log(t), "\n"), "level=warning", "token-odd", "not <namespace>/<name>")
		for _, secret := range []*unstructured.Unstructured{karpenter, malformed} {
			if got := target.Live(t, secret).GetAnnotations(); !cmp.Equal(secret.GetAnnotations(), got) {
				t.Errorf("%s has annotations %v", secret.GetName(), got)
			}
		}
	})
	t.Run("returns each pool's status before the HostedCluster exists", func(t *testing.T) {
		requests := target.Requests(t).Writes()
		created := slices.IndexFunc(requests, func(r cluster.Request) bool {
			return r.Verb == "create" && strings.HasPrefix(r.Resource, "hostedclusters")
		})
		for _, pool := range c.All("NodePool") {
			if !slices.ContainsFunc(requests[:created], func(r cluster.Request) bool { return r.Name == pool.GetName() && r.Subresource == "status" }) {
				t.Errorf("no status was written for %s in time", pool.GetName())
			}
			if diff := cmp.Diff(source.Live(t, pool).Object["status"], target.Live(t, pool).Object["status"]); diff != "" {
				t.Errorf("status of %s (-source +target):\n%s", pool.GetName(), diff)
			}
		}
	})
	t.Run("creates the Cluster after its machines", func(t *testing.T) {
		created := target.Requests(t).Created()
		last := slices.Index(created, cluster.KeyOf(c.All("Cluster")[0]))
		for _, machine := range slices.Concat(c.All("Machine"), c.All("MachineSet"), c.All("MachineDeployment")) {
			if at := slices.Index(created, cluster.KeyOf(machine)); at < 0 || at > last {
				t.Errorf("%s came in place %d, and the Cluster in place %d", cluster.KeyOf(machine), at, last)
			}
		}
	})
	t.Run("skips owned Pods and HCPEtcdBackups, and no other Pod", func(t *testing.T) {
		archive := backup.Archive(t)
		for _, obj := range append(c.All("Pod"), request, ownerless) {
			if restored := target.Live(t, obj) != nil; archive[cluster.KeyOf(obj)] == nil || restored != (obj == ownerless) {
				t.Errorf("%s archived: %v, restored: %v", cluster.KeyOf(obj), archive[cluster.KeyOf(obj)] != nil, restored)
			}
		}
	})
	t.Run("policy update keeps a live Secret's ignition-reached, and holds nothing live", func(t *testing.T) {
		token := c.Get("Secret", c.Pools[2].Token)
		target.Patch(t, token, `{"metadata":{"annotations":{"`+fixture.IgnitionReachedKey+`":"True","added":"later"}}}`)
		again := target.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted)
		if got := target.Live(t, token).GetAnnotations(); got[fixture.IgnitionReachedKey] != "True" || got["added"] != "" {
			t.Errorf("annotations are %v, want ignition-reached kept and the rest rolled back", got)
		}
		for _, operation := range again.Operations(t) {
			if strings.Contains(operation.Spec.OperationID, "release") {
				t.Errorf("%s was held", operation.Spec.ResourceIdentifier.Name)
			}
		}
	})
}

func TestModelledClusterStaysHeldUntilItsMachineDeploymentsAreBack(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	// With these priorities the Cluster no longer comes last.
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Flags: []string{"--restore-resource-priorities=namespaces,secrets,configmaps"}})
	shared := cluster.Name("clusters")
	pools := []fixture.Pool{{Replicas: 3, Autoscaled: true}}
	c, fresh := fixture.New(fixture.Options{Namespace: shared, Name: "a", Pools: pools}), fixture.New(fixture.Options{Namespace: shared, Name: "b"})
	source.Apply(t, c, fresh)
	backup := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: append(c.Namespaces(), fresh.ControlPlaneNamespace)}))
	operator := model.Start(t, target.APIServer, model.Options{Namespaces: c.Namespaces()})

	partial := restoreFrom(backup, "", c.Namespaces()...)
	partial.Spec.ExcludedResources = []string{"machinedeployments.cluster.x-k8s.io"}
	failed := target.Restore(t, partial).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, failed.Errors(t), "stays held", "machinedeployments.cluster.x-k8s.io "+c.ControlPlaneNamespace+"/a-pool-0 is missing", "Restore again")
	operator.Settle(t)
	for _, obj := range []*unstructured.Unstructured{c.HostedCluster(), c.All("NodePool")[0]} {
		if end, err := time.Parse(time.RFC3339, expect.PauseOf(target.Live(t, obj))); err != nil || time.Until(end) < 23*time.Hour {
			t.Errorf("%s is held until %s: %v", obj.GetKind(), end, err)
		}
	}
	if paused, _, _ := unstructured.NestedBool(target.Live(t, c.All("Cluster")[0]).Object, "spec", "paused"); !paused {
		t.Error("the Cluster is not paused")
	}

	// The user takes the pause over, which a second restore must leave alone.
	target.Patch(t, c.HostedCluster(), `{"spec":{"pausedUntil":"true"}}`)
	cluster.Must(t, unstructured.SetNestedField(c.HostedCluster().Object, "true", "spec", "pausedUntil"))
	target.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate, c.Namespaces()...)).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Unharmed(t, target.APIServer, operator, c)
	expect.Restored(t, target.APIServer, c)

	partial.Spec.IncludedNamespaces = fresh.Namespaces()
	partial.Annotations = map[string]string{"hcp-dr.github.io/allow-new-nodes": "true"}
	target.Restore(t, partial).Expect(t, velerov1.RestorePhaseCompleted)
	if until := expect.PauseOf(target.Live(t, fresh.HostedCluster())); until != "" {
		t.Errorf("with new nodes wanted, the cluster is held until %s", until)
	}
}

func TestModelledPoolRestoredBesideItsLiveCluster(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	velero.Apply(t, c)
	backup := velero.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
	for _, obj := range []*unstructured.Unstructured{c.All("NodePool")[0], c.Get("Secret", c.Pools[0].Token), c.Get("Secret", c.Pools[0].UserData)} {
		velero.Patch(t, obj, `{"metadata":{"finalizers":null}}`)
		cluster.Must(t, velero.Client.Delete(t.Context(), obj.DeepCopy()))
	}
	operator := model.Start(t, velero.APIServer, model.Options{Namespaces: c.Namespaces(), Lag: time.Second})
	velero.Restore(t, restoreFrom(backup, "")).Expect(t, velerov1.RestorePhaseCompleted)
	expect.Unharmed(t, velero.APIServer, operator, c)
	if live := velero.Live(t, c.HostedCluster()); live.GetAnnotations()[restoredFromBackup] != "" || expect.PauseOf(live) != "" {
		t.Errorf("the live HostedCluster was written: %v", live.GetAnnotations())
	}
}

func TestRestoresThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	source.Apply(t, c)
	backup := source.Backup(t, c.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	alone := target.Restore(t, restoreFrom(backup, "", c.Namespace)).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, alone.Errors(t), "HostedCluster "+c.Namespace, c.ControlPlaneNamespace+" is missing", "the restore does not include it")

	mapped := restoreFrom(backup, "")
	mapped.Spec.NamespaceMapping = map[string]string{c.Namespace: "x-" + c.Namespace, c.ControlPlaneNamespace: "x-" + c.ControlPlaneNamespace}
	errors := target.Restore(t, mapped).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
	for _, kind := range []string{"HostedCluster", "NodePool", "HostedControlPlane"} {
		expect.Message(t, errors, kind+" "+c.Namespace, "namespaceMapping", "cannot move")
	}
	for _, key := range target.Requests(t).Created() {
		if strings.HasPrefix(key, "hosted") || strings.HasPrefix(key, "nodepools") {
			t.Errorf("%s was created", key)
		}
	}

	// The pool's Secrets come, and the pool is not in the archive.
	backup.Rewrite(t, func(key string, _ *unstructured.Unstructured) bool { return !strings.HasPrefix(key, "nodepools") })
	orphaned := target.Restore(t, restoreFrom(backup, "")).Expect(t, velerov1.RestorePhasePartiallyFailed)
	expect.Message(t, orphaned.Errors(t), c.Pools[0].Name+" is missing", "stays held")
	if annotations := target.Live(t, c.Get("Secret", c.Pools[0].Token)).GetAnnotations(); annotations[fixture.NodePoolKey] != "" {
		t.Errorf("the token is exposed to the janitor: %v", annotations)
	}
}
