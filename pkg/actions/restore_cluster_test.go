package actions

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// emptyWorld has a cluster's control-plane Namespace, which Velero creates
// before it asks about anything in it, and nothing else.
func emptyWorld(t *testing.T, c *fixture.Cluster) *world {
	t.Helper()
	w := newWorld(t, c.Get("Namespace", c.ControlPlaneNamespace))
	w.archived = c.Objects
	return w
}

func pausedUntil(obj *unstructured.Unstructured) string {
	return hypershift.String(obj, "spec", "pausedUntil")
}

// restoreAll restores and creates the objects, and returns the operations begun.
func (w *world) restoreAll(objects ...*unstructured.Unstructured) []string {
	w.t.Helper()
	var operations []string
	for _, obj := range objects {
		out := w.mustRestore(obj)
		if w.live(obj) == nil {
			w.create(out.Unstructured)
		}
		if out.operation != "" {
			operations = append(operations, out.operation)
		}
	}
	return operations
}

// poll polls each operation in a new process, and returns the failures.
func (w *world) poll(operations []string) []string {
	w.t.Helper()
	var failures []string
	for _, id := range operations {
		w.restart()
		progress, err := w.restores.Progress(id, w.restore)
		// The fill's Pods only pretend, for two rounds, and then have to go.
		for tries := 0; err == nil && progress.OperationUnits == "etcd members" && tries < 5; tries++ {
			if err = fixture.PretendToFill(w.t.Context(), w.client); err == nil {
				w.restart()
				progress, err = w.restores.Progress(id, w.restore)
			}
		}
		if err != nil || !progress.Completed {
			w.t.Fatalf("operation %s: %+v, %v", id, progress, err)
		}
		if progress.Err != "" {
			failures = append(failures, progress.Err)
		}
	}
	return failures
}

func TestRestoreTagsAndHoldsAHostedCluster(t *testing.T) {
	c := fixture.New(fixture.Options{})
	archived := c.HostedCluster()
	archived.Object["spec"].(map[string]any)["fieldOfTheFuture"] = int64(1<<53 + 1)
	kube.Annotate(archived, velerov1.MustIncludeAdditionalItemAnnotation, "true")
	out := emptyWorld(t, c).mustRestore(archived)

	end, err := time.Parse(time.RFC3339, pausedUntil(out.Unstructured))
	if err != nil || end.Before(time.Now().AddDate(100, 0, 0)) {
		t.Errorf("pausedUntil is %q, want a time that never comes", pausedUntil(out.Unstructured))
	}
	if out.operation != "v1/release/clusters-hosted" {
		t.Errorf("operation is %q", out.operation)
	}
	hold.Undo(out.Unstructured)
	if diff := cmp.Diff(archived.Object["spec"], out.Object["spec"]); diff != "" {
		t.Errorf("spec (-archived +restored):\n%s", diff)
	}
	if want := map[string]string{restoredKey: "true", hypershift.FillAnnotation: "nightly"}; !cmp.Equal(want, out.GetAnnotations()) {
		t.Errorf("annotations are %v, want %v", out.GetAnnotations(), want)
	}
}

func TestRestorePutsANodePoolBeforeItsShieldedSecret(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := emptyWorld(t, c)
	for i, name := range []string{c.Pools[0].Token, c.Pools[0].UserData} {
		out := w.mustRestore(c.Get("Secret", name))
		if want := []string{"nodepools.hypershift.openshift.io clusters/hosted-pool-0"}; !slices.Equal(out.additional, want) {
			t.Errorf("%s asks for %q, want %q", name, out.additional, want)
		}
		annotations := out.GetAnnotations()
		if _, exposed := annotations[fixture.NodePoolKey]; exposed || annotations["hcp-dr.github.io/nodePool"] != "clusters/hosted-pool-0" {
			t.Errorf("%s has annotations %v, want the pool parked", name, annotations)
		}
		if begun := out.operation != ""; begun != (i == 0) {
			t.Errorf("%s begins operation %q; one should serve the cluster", name, out.operation)
		}
	}
	if out := w.mustRestore(c.All("NodePool")[0]); len(out.additional) > 0 {
		t.Errorf("the NodePool pulls %q forward", out.additional)
	}
}

func TestRestoreLeavesOtherSecretsAsTheyAre(t *testing.T) {
	for name, tc := range map[string]struct {
		metadata string
		warning  bool
		reads    int64
	}{
		"an application's": {`name: token-api`, false, 0},
		"not a token":      {`name: pool-note, annotations: {hypershift.openshift.io/nodePool: clusters/p}`, false, 0},
		"Karpenter's": {`name: token-default-karpenter-1, annotations: {hypershift.openshift.io/nodePool: clusters/default-karpenter},
			labels: {hypershift.openshift.io/managed-by-karpenter: "true"}`, false, 1},
		"no namespace": {`name: token-p-1, annotations: {hypershift.openshift.io/nodePool: p}`, true, 1},
		"empty":        {`name: token-p-1, annotations: {hypershift.openshift.io/nodePool: ""}`, true, 1},
		"a path":       {`name: user-data-p-1, annotations: {hypershift.openshift.io/nodePool: clusters/../../p}`, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			secret := object(t, `{apiVersion: v1, kind: Secret, data: {k: dg==}, metadata: {namespace: clusters-a, `+tc.metadata+`}}`)
			w.create(object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: clusters-a}}`))
			w.mustRestore(object(t, `{apiVersion: v1, kind: Secret, metadata: {namespace: clusters-a, name: first}}`))
			w.reads.Store(0)
			out := w.mustRestore(secret)
			if !cmp.Equal(secret.Object, out.Object) || out.skipped || out.operation != "" || len(out.additional) > 0 || w.reads.Load() != tc.reads {
				t.Errorf("got %+v after %d reads, want it unchanged after %d", out, w.reads.Load(), tc.reads)
			}
			if warnings := w.logged(logrus.WarnLevel); tc.warning || len(warnings) > 0 {
				wantOne(t, warnings, "clusters-a/"+secret.GetName(), "not <namespace>/<name>")
			}
		})
	}
}

func TestReleaseGivesBackWhatWasBackedUp(t *testing.T) {
	c := fixture.New(fixture.Options{Pools: []fixture.Pool{{Replicas: 2, InPlace: true, UpgradedInPlace: true}, {NotIgnited: true}}})
	pools := c.All("NodePool")
	upgraded, unignited := c.Get("Secret", c.Pools[0].Token), c.Get("Secret", c.Pools[1].Token)
	_ = unstructured.SetNestedField(pools[0].Object, "2001-01-01T00:00:00Z", "spec", "pausedUntil")
	w := newWorldServing(t, c.Objects, nil)
	w.create(except(c.Objects, "NodePool", "HostedCluster", "StatefulSet", "Pod", upgraded.GetName(), unignited.GetName())...)
	w.serve(c.Objects...)
	operations := w.restoreAll(pools[0], upgraded, pools[1], unignited, c.HostedCluster())
	if got := (hypershift.Pool{Unstructured: w.live(pools[0])}).Version(); got != fixture.Version {
		t.Errorf("status.version is %q when the HostedCluster is created, want %s", got, fixture.Version)
	}

	w.fault = errors.New("too many requests")
	if progress, err := w.restores.Progress(operations[0], w.restore); err != nil || progress.Completed {
		t.Errorf("a passing fault gave %+v, %v; want the operation to go on", progress, err)
	}
	w.fault = nil
	if failures := w.poll(operations); len(failures) > 0 {
		t.Fatal(failures)
	}
	kube.Annotate(upgraded, fixture.IgnitionReachedKey, "True")
	kube.Annotate(c.HostedCluster(), restoredKey, "true")
	for _, want := range []*unstructured.Unstructured{pools[0], pools[1], upgraded, unignited, c.HostedCluster()} {
		got := w.live(want)
		diff := cmp.Diff(want.GetAnnotations(), got.GetAnnotations()) + cmp.Diff(want.GetLabels(), got.GetLabels()) + cmp.Diff(want.Object["spec"], got.Object["spec"])
		if diff != "" {
			t.Errorf("%s (-want +got):\n%s", want.GetName(), diff)
		}
	}
}

func TestASecretWithoutItsOwnersStaysShielded(t *testing.T) {
	c := fixture.New(fixture.Options{})
	token := c.Get("Secret", c.Pools[0].Token)
	for missing, objects := range map[string][]*unstructured.Unstructured{
		"nodepools.hypershift.openshift.io clusters/hosted-pool-0 is missing": {token, c.HostedCluster()},
		"hostedclusters.hypershift.openshift.io clusters/hosted is missing":   {c.All("NodePool")[0], token},
	} {
		w := emptyWorld(t, c)
		w.restore.Annotations = map[string]string{hypershift.AllowNewNodesAnnotation: "true"}
		wantOne(t, w.poll(w.restoreAll(objects...)), missing, "Restore again")
		if _, exposed := w.live(token).GetAnnotations()[fixture.NodePoolKey]; exposed {
			t.Errorf("%s, and the Secret was exposed to the janitor", missing)
		}
	}
}

func TestReleaseWaitsForARestoreThatIsStillCreating(t *testing.T) {
	c := fixture.New(fixture.Options{Pools: []fixture.Pool{}})
	w := emptyWorld(t, c)
	operations := w.restoreAll(c.HostedCluster())
	first, second := w.restore, w.restore.DeepCopy()
	second.Name, second.UID, second.Status.Phase = "again", "second-uid", velerov1.RestorePhaseInProgress
	if err := w.client.Create(t.Context(), second); err != nil {
		t.Fatal(err)
	}
	w.restore = second
	w.restoreAll(c.HostedCluster())
	if progress, _ := w.restores.Progress(operations[0], first); progress.Completed || pausedUntil(w.live(c.HostedCluster())) == "" {
		t.Errorf("the first restore lifted the second's hold: %+v", progress)
	}
}

func TestUpdateKeepsALiveSecretsIgnitionReached(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := worldOf(t, c)
	w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
	archived := c.Get("Secret", c.Pools[0].Token).DeepCopy()
	kube.Unannotate(archived, fixture.IgnitionReachedKey)
	out := w.mustRestore(archived)
	if diff := cmp.Diff(c.Get("Secret", c.Pools[0].Token).GetAnnotations(), out.GetAnnotations()); diff != "" || out.operation != "" {
		t.Errorf("operation %q; annotations (-live +item):\n%s", out.operation, diff)
	}
}

func TestRestoreRefusesAClusterThatCouldNotWork(t *testing.T) {
	c := fixture.New(fixture.Options{})
	deleting := c.HostedCluster().DeepCopy()
	deleting.SetFinalizers([]string{"hypershift.openshift.io/finalizer"})
	deleting.SetDeletionTimestamp(new(metav1.Now()))
	for name, tc := range map[string]struct {
		live  []*unstructured.Unstructured
		spec  velerov1.RestoreSpec
		items []string
		want  string
	}{
		"shared namespace mapped": {nil, velerov1.RestoreSpec{NamespaceMapping: map[string]string{"clusters": "x"}}, []string{"HostedCluster", "NodePool", "HostedControlPlane"}, "namespaceMapping moves clusters,"},
		"control plane mapped":    {nil, velerov1.RestoreSpec{NamespaceMapping: map[string]string{"clusters-hosted": "x"}}, []string{"HostedCluster", "NodePool", "HostedControlPlane"}, "namespaceMapping moves clusters-hosted"},
		"control plane left out":  {nil, velerov1.RestoreSpec{IncludedNamespaces: []string{"clusters"}}, []string{"HostedCluster", "NodePool"}, "clusters-hosted is missing: the restore does not include it"},
		"control plane not saved": {nil, velerov1.RestoreSpec{}, []string{"HostedCluster", "NodePool"}, "clusters-hosted is missing: the backup lacks it"},
		"still being deleted":     {[]*unstructured.Unstructured{deleting}, velerov1.RestoreSpec{}, []string{"HostedCluster"}, "still being deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, tc.live...)
			tc.spec.BackupName = w.backup.Name
			w.restore.Spec = tc.spec
			for _, kind := range tc.items {
				_, err := w.tryRestore(c.All(kind)[0])
				wantError(t, err, kind+" clusters", tc.want)
			}
		})
	}
}

func TestRestoreLeavesNeighboursAlone(t *testing.T) {
	a := fixture.New(fixture.Options{Name: "a", Platform: fixture.Agent, PullSecret: "shared"})
	b := fixture.New(fixture.Options{Name: "b", Platform: fixture.Agent, PullSecret: "shared"})
	for name, names := range map[string]func(*world) *[]string{
		"the backup names a":  func(w *world) *[]string { return &w.backup.Spec.IncludedNamespaces },
		"the restore names a": func(w *world) *[]string { return &w.restore.Spec.IncludedNamespaces },
	} {
		t.Run(name, func(t *testing.T) {
			w := worldOf(t, a, b)
			w.restore.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
			*names(w) = append(a.Namespaces(), a.AgentNamespace)
			if name == "the backup names a" {
				w.serve(archiveOf(t, true, a, b)...)
			}
			for _, obj := range b.Objects {
				if (obj.GetNamespace() == b.Namespace || obj.GetNamespace() == b.AgentNamespace) && !w.mustRestore(obj).skipped {
					t.Errorf("the neighbour's %s %s would be written", obj.GetKind(), obj.GetName())
				}
			}
			for _, obj := range []*unstructured.Unstructured{a.HostedCluster(), a.Get("Secret", "a-ssh-key"), a.All("NodePool")[0], a.All("Agent")[0], a.All("NMStateConfig")[0]} {
				if w.mustRestore(obj).skipped {
					t.Errorf("a's own %s is skipped", obj.GetKind())
				}
			}
		})
	}
}

func TestRestoreSkipsOnlyOwnedControlPlanePodsWithoutData(t *testing.T) {
	c := fixture.New(fixture.Options{})
	w := emptyWorld(t, c)
	w.addFileSystemBackup("clusters-hosted", "with-data")
	const owned = `, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: r, uid: u, controller: true}]`
	w.addFileSystemBackup("clusters-hosted", "with-scratch")
	for metadata, want := range map[string]bool{
		"namespace: clusters-hosted, name: owned" + owned:        true,
		"namespace: clusters-hosted, name: with-data" + owned:    false,
		"namespace: clusters-hosted, name: with-scratch" + owned: true,
		"namespace: clusters-hosted, name: debug":                false,
		"namespace: shop, name: owned" + owned:                   false,
	} {
		volume := "persistentVolumeClaim: {claimName: data}"
		if strings.Contains(metadata, "scratch") {
			volume = "emptyDir: {}"
		}
		if got := w.mustRestore(object(t, `{apiVersion: v1, kind: Pod, metadata: {`+metadata+`}, spec: {volumes: [{name: data, `+volume+`}]}}`)).skipped; got != want {
			t.Errorf("Pod %s skipped: %v, want %v", metadata, got, want)
		}
	}
}

func TestOperationIDsOfEarlierReleasesAreRead(t *testing.T) {
	w := newWorld(t)
	if failures := w.poll([]string{"v1/release/clusters-a", "v1/ignited/clusters-a/token-p-1,v1/release/clusters-a"}); len(failures) > 0 {
		t.Error(failures)
	}
	w.restore.Spec.IncludedNamespaces = []string{"clusters", "clusters-gone"}
	wantOne(t, w.poll([]string{"v1/named/clusters"}), "clusters-gone, which backup nightly lacks")
	if progress, err := w.backups.Progress("v1/keep/clusters/a", w.backup); err != nil || !progress.Completed || progress.Err != "" {
		t.Errorf("got %+v, %v", progress, err)
	}
	for _, id := range []string{"", "v1/release", "v2/release/clusters-a", "v1/dance/clusters-a"} {
		_, err := w.restores.Progress(id, w.restore)
		wantError(t, err, "not one that this plugin knows")
		_, err = w.backups.Progress(id, w.backup)
		wantError(t, err, "not one that this plugin knows")
	}
}

// Velero resolves AppliesTo before it restores CRDs, and then only a full name matches.
func TestAppliesToNamesResourcesInFull(t *testing.T) {
	w := newWorld(t)
	core := []string{"configmaps", "persistentvolumeclaims", "persistentvolumes", "pods", "secrets"}
	for _, action := range []velero.Applicable{w.backups, etcdPodAction{w.backups}, deleteAction{}} {
		selector, err := action.AppliesTo()
		if err != nil || len(selector.IncludedResources) == 0 {
			t.Fatalf("%T applies to everything, or fails: %v", action, err)
		}
		for _, name := range selector.IncludedResources {
			if !strings.Contains(name, ".") && !slices.Contains(core, name) {
				t.Errorf("%T names %q without its group", action, name)
			}
		}
	}
}

func TestOnlyAControlPlanesLeasesAreLeftOut(t *testing.T) {
	w := emptyWorld(t, fixture.New(fixture.Options{}))
	for namespace, want := range map[string]bool{"clusters-hosted": true, "shop": false} {
		if got := w.mustRestore(object(t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader, namespace: `+namespace+`}}`)).skipped; got != want {
			t.Errorf("a Lease in %s is skipped: %v", namespace, got)
		}
	}
}
