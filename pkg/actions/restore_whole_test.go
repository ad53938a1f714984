package actions

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestAClusterStaysHeldUntilASecondRestoreMakesItWhole(t *testing.T) {
	for name, tc := range map[string]struct {
		platform fixture.Platform
		leftOut  []string
		named    string
	}{
		"Machines":             {leftOut: []string{"Machine"}, named: "0 of the 2 Machines"},
		"sets and Machines":    {leftOut: []string{"MachineSet", "Machine"}, named: "achine"},
		"etcd's volumes":       {leftOut: []string{"PersistentVolumeClaim"}, named: "data-etcd-0 is missing"},
		"the root CA":          {leftOut: []string{"root-ca"}, named: "secrets clusters-hosted/root-ca is missing"},
		"Services":             {leftOut: []string{"Service"}, named: "services clusters-hosted/kube-apiserver is missing"},
		"the hosts":            {fixture.Agent, []string{"Agent"}, "include namespace clusters-agents"},
		"the provider's Role":  {fixture.Agent, []string{"capi-provider-role"}, "capi-provider-role is missing"},
		"the HostedCluster":    {leftOut: []string{"HostedCluster"}, named: "clusters/hosted is missing"},
		"NodePools, and below": {leftOut: []string{"NodePool"}, named: "clusters/hosted-pool-0 is missing"},
	} {
		for _, plugin := range []bool{true, false} {
			instantly(t, fmt.Sprint(name, ", plugin ", plugin), func(t *testing.T) {
				c := fixture.New(fixture.Options{Platform: tc.platform, AgentRBAC: true})
				archived := archiveOf(t, plugin, c)
				w := targetFor(t, archived)
				wantOne(t, w.restoreFully(except(archived, tc.leftOut...)), "stays held", tc.named)
				if cluster := w.live(c.All("Cluster")[0]); !hold.IsHeld(cluster) {
					t.Error("Cluster API was let loose")
				}
				if tc.leftOut[0] == "PersistentVolumeClaim" && w.live(c.Get("StatefulSet", "etcd")) != nil {
					t.Error("etcd's StatefulSet is there to make empty volumes")
				}
				w.again()
				// The second restore need only bring what was missing.
				rest := slices.DeleteFunc(slices.Clone(archived), func(obj *unstructured.Unstructured) bool { return w.live(obj) != nil })
				if failures, marked := w.restoreFully(rest), w.marked(archived); len(failures)+len(marked) > 0 {
					t.Errorf("after the second restore: %q; marked: %q", failures, marked)
				}
			})
		}
	}
}

func TestANamespaceAloneIsNoControlPlane(t *testing.T) {
	c := fixture.New(fixture.Options{})
	archived := archiveOf(t, true, c)
	wantOne(t, targetFor(t, archived).restoreFully(append(c.All("Namespace"), c.HostedCluster())), "stays held", "namespaces clusters-hosted has nothing in it")
}

func TestAnEtcdVolumeThatWouldBeEmptyIsNotRestored(t *testing.T) {
	c := fixture.New(fixture.Options{})
	archived := except(archiveOf(t, true, c), "PersistentVolume")
	unlabelled := object(t, `{apiVersion: v1, kind: Namespace, metadata: {name: clusters-hosted}}`)
	namingThePlane := targetFor(t, archived, unlabelled)
	namingThePlane.backup.Spec.IncludedNamespaces = []string{c.ControlPlaneNamespace}
	for name, w := range map[string]*world{
		"an empty target":                  targetFor(t, archived),
		"a namespace made beforehand":      targetFor(t, archived, unlabelled),
		"and a backup that names it alone": namingThePlane,
	} {
		t.Run(name, func(t *testing.T) {
			w.restore.Spec.RestorePVs = new(false)
			wantOne(t, w.restoreFully(archived), "stays held", "data-etcd-0 is missing")
		})
	}
}

// pause pauses the first pool as its user would, and as HyperShift then reports.
func pause(c *fixture.Cluster) {
	pool := c.All("NodePool")[0]
	conditions, _, _ := unstructured.NestedSlice(pool.Object, "status", "conditions")
	_ = unstructured.SetNestedSlice(pool.Object, append([]any{map[string]any{"type": "ReconciliationActive", "status": "False"}}, conditions...), "status", "conditions")
	_ = unstructured.SetNestedField(pool.Object, "true", "spec", "pausedUntil")
}

func TestAPausedPoolNeedsTheTokenThatItsBackupHas(t *testing.T) {
	c := fixture.New(fixture.Options{})
	pause(c)
	archived := archiveOf(t, true, c)
	wantOne(t, targetFor(t, archived).restoreFully(except(archived, c.Pools[0].Token)), "stays held", c.Pools[0].Token+" is missing")
}

func TestAllowNewNodesReleasesAndLogsWhatWasMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.restore.Annotations = map[string]string{hypershift.AllowNewNodesAnnotation: " True\n"}
		out := w.run(except(archived, "Machine"))
		release := slices.IndexFunc(out.operations, func(id string) bool { return strings.Contains(id, "release") })
		if failures, marked := w.poll(out.operations[release:release+1]), w.marked(archived); len(failures)+len(marked) > 0 {
			t.Errorf("%q; marked: %q", failures, marked)
		}
		wantOne(t, w.logged(logrus.WarnLevel), "allow-new-nodes", c.All("Machine")[0].GetName())
	})
}

func TestAWholeClusterIsNotRefused(t *testing.T) {
	going := func(objects ...*unstructured.Unstructured) {
		for _, obj := range objects {
			obj.SetFinalizers([]string{"example.com/slow"})
			obj.SetDeletionTimestamp(new(metav1.Now()))
		}
	}
	two := fixture.Pools(2, fixture.Pool{Replicas: 2})
	for name, tc := range map[string]struct {
		options    fixture.Options
		change     func(*fixture.Cluster)
		pluginOnly bool
	}{
		"config rollout": {options: fixture.Options{Pools: []fixture.Pool{{Replicas: 2, Rollout: fixture.ConfigRollout}}}},
		"image rollout":  {options: fixture.Options{Platform: fixture.Agent, Pools: []fixture.Pool{{Replicas: 2, Rollout: fixture.ImageRollout}}}},
		"nodes down":     {options: fixture.Options{Pools: []fixture.Pool{{Replicas: 2, NodesDown: true}}}},
		"a paused pool, after a change of proxy": {change: func(c *fixture.Cluster) {
			pause(c)
			c.Objects = except(c.Objects, c.Pools[0].Token, c.Pools[0].UserData)
		}},
		"never started":           {options: fixture.Options{NeverStarted: true}},
		"KubeVirt":                {options: fixture.Options{Platform: fixture.KubeVirt}},
		"two of three volumes":    {options: fixture.Options{EtcdMembers: 3}, change: func(c *fixture.Cluster) { going(c.Get("PersistentVolumeClaim", "data-etcd-2")) }},
		"a Machine being deleted": {pluginOnly: true, change: func(c *fixture.Cluster) { going(c.All("Machine")[0]) }},
		"a Machine being deleted, as its set tells": {change: func(c *fixture.Cluster) {
			going(c.All("Machine")[0])
			c.All("MachineSet")[0].Object["status"] = map[string]any{"replicas": int64(2), "readyReplicas": int64(1), "conditions": []any{
				map[string]any{"type": "MachinesReady", "status": "False", "message": "* Machine m:\n  * Deleting: Machine deletion in progress, stage: DrainingNode"},
			}}
		}},
		"a pool being deleted": {options: fixture.Options{Pools: two}, change: func(c *fixture.Cluster) {
			going(c.All("NodePool")[1], c.All("MachineDeployment")[1], c.All("MachineSet")[1], c.All("Machine")[2], c.All("Machine")[3])
		}},
		"a pool whose deletion has just begun": {options: fixture.Options{Pools: two}, pluginOnly: true, change: func(c *fixture.Cluster) { going(c.All("NodePool")[1]) }},
	} {
		for _, plugin := range slices.Compact([]bool{true, tc.pluginOnly}) {
			instantly(t, fmt.Sprint(name, ", plugin ", plugin), func(t *testing.T) {
				c := fixture.New(tc.options)
				if tc.change != nil {
					tc.change(c)
				}
				archived := archiveOf(t, plugin, c)
				if byCheck, byFix, byRelease := answers(t, c.Objects, archived, ordering.IDOf(c.HostedCluster())); len(byCheck)+len(byFix)+len(byRelease) > 0 {
					t.Errorf("check: %q\n--fix: %q\nrelease: %q", byCheck, byFix, byRelease)
				}
			})
		}
	}
}

func TestTheHoldItself(t *testing.T) {
	unmark := func(obj *unstructured.Unstructured) {
		kube.Unlabel(obj, hypershift.HeldLabel)
		kube.Unannotate(obj, hypershift.HoldAnnotation)
	}
	replace := func(obj *unstructured.Unstructured) {
		unmark(obj)
		unpause(obj)
	}
	owners := func(w *world, c *fixture.Cluster, change func(*unstructured.Unstructured)) {
		w.edit(c.HostedCluster(), change)
		w.edit(c.All("NodePool")[0], change)
	}
	for name, tc := range map[string]struct {
		meanwhile func(*world, *fixture.Cluster)
		failure   []string
	}{
		"lost its label": {meanwhile: func(w *world, c *fixture.Cluster) {
			owners(w, c, func(obj *unstructured.Unstructured) { kube.Unlabel(obj, hypershift.HeldLabel) })
		}},
		"lost its annotation": {meanwhile: func(w *world, c *fixture.Cluster) {
			owners(w, c, func(obj *unstructured.Unstructured) { kube.Unannotate(obj, hypershift.HoldAnnotation) })
		}},
		"lost both":              {meanwhile: func(w *world, c *fixture.Cluster) { owners(w, c, unmark) }},
		"cluster replaced":       {func(w *world, c *fixture.Cluster) { w.edit(c.HostedCluster(), replace) }, []string{"hold on HostedCluster clusters/hosted was overwritten"}},
		"pool replaced":          {func(w *world, c *fixture.Cluster) { w.edit(c.All("NodePool")[0], replace) }, []string{"hold on NodePool clusters/hosted-pool-0 was overwritten"}},
		"lapsed once all was in": {meanwhile: func(*world, *fixture.Cluster) { time.Sleep(25 * time.Hour) }},
		"lapsed before a Machine came": {func(w *world, c *fixture.Cluster) {
			time.Sleep(25 * time.Hour)
			machine := w.live(c.All("Machine")[0])
			if err := w.client.Delete(w.t.Context(), machine); err != nil {
				w.t.Fatal(err)
			}
			machine.SetResourceVersion("")
			machine.SetCreationTimestamp(metav1.Now())
			w.create(machine)
		}, []string{"hold on HostedCluster clusters/hosted lapsed at"}},
		"copied by HyperShift": {meanwhile: func(w *world, c *fixture.Cluster) {
			w.edit(c.All("HostedControlPlane")[0], func(obj *unstructured.Unstructured) {
				_ = unstructured.SetNestedField(obj.Object, "2099-01-01T00:00:00Z", "spec", "pausedUntil")
			})
		}},
	} {
		instantly(t, name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			archived := archiveOf(t, true, c)
			w := targetFor(t, archived)
			w.lapseAfterADay()
			out := w.runAndFill(archived)
			tc.meanwhile(w, c)
			if failures := w.poll(out.operations); tc.failure != nil || len(failures) > 0 {
				wantOne(t, failures, tc.failure...)
			}
			if marked := w.marked(archived); len(marked) > 0 {
				t.Errorf("still marked: %q", marked)
			}
		})
	}
	instantly(t, "does not lapse by default", func(t *testing.T) {
		archived := archiveOf(t, true, fixture.New(fixture.Options{}))
		w := targetFor(t, archived)
		wantOne(t, w.restoreFully(except(archived, "Machine")), "stays held")
		time.Sleep(10 * 365 * 24 * time.Hour)
		w.again()
		if failures := w.restoreFully(archived); len(failures) > 0 {
			t.Error(failures)
		}
	})
	instantly(t, "lapsed between two restores", func(t *testing.T) {
		archived := archiveOf(t, true, fixture.New(fixture.Options{}))
		w := targetFor(t, archived)
		w.lapseAfterADay()
		w.restoreFully(except(archived, "Machine"))
		time.Sleep(25 * time.Hour)
		w.again()
		wantOne(t, w.restoreFully(archived), "HostedCluster clusters/hosted had ended", "verify clusters/hosted")
	})
	instantly(t, "lapsed before a restore of the Machines alone", func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.lapseAfterADay()
		w.restoreFully(except(archived, "Machine"))
		time.Sleep(25 * time.Hour)
		w.again()
		w.restore.Status.StartTimestamp = new(metav1.Now())
		wantOne(t, w.restoreFully(c.All("Machine")), "HostedCluster clusters/hosted had ended")
	})
}

func TestOnlyAFaultThatCannotPassFailsTheRelease(t *testing.T) {
	invalidName := field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), "A_b", "not a DNS name")}
	for name, test := range map[string]struct {
		fault error
		final bool
	}{
		"an invalid name":     {apierrors.NewInvalid(schema.GroupKind{Kind: "Secret"}, "A_b", invalidName), true},
		"an invalid selector": {apierrors.NewBadRequest("unable to parse requirement"), true},
		"too large":           {apierrors.NewRequestEntityTooLargeError("limit is 3145728"), true},
		"a webhook is down":   {apierrors.NewInternalError(errors.New("failed calling webhook")), false},
		"too many requests":   {apierrors.NewTooManyRequests("later", 1), false},
	} {
		instantly(t, name, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			archived := archiveOf(t, true, c)
			w := targetFor(t, archived)
			w.runAndFill(archived)
			w.refuse = func(client.Object) error { return test.fault }
			progress, _ := w.restores.Progress("v1/release/"+c.ControlPlaneNamespace, w.restore)
			if progress.Completed != test.final || strings.Contains(progress.Err, test.fault.Error()) != test.final {
				t.Errorf("got %+v", progress)
			}
		})
	}
}

// The HostedCluster's hold has the record, and is lifted before the shields.
func TestAReleaseThatBreaksOffIsNotJudgedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		out := w.runAndFill(archived)
		w.refuse = func(obj client.Object) error {
			if obj.GetObjectKind().GroupVersionKind().Kind == "HostedControlPlane" {
				return errors.New("connection refused")
			}
			return nil
		}
		release := "v1/release/" + c.ControlPlaneNamespace
		if progress, _ := w.restores.Progress(release, w.restore); progress.Completed || hold.IsHeld(w.live(c.HostedCluster())) {
			t.Fatalf("got %+v, want the release to stop after the HostedCluster", progress)
		}
		w.refuse = func(client.Object) error {
			return apierrors.NewForbidden(hypershift.HostedControlPlanes, "hosted", errors.New("no"))
		}
		if progress, _ := w.restores.Progress(release, w.restore); !progress.Completed || !strings.Contains(progress.Err, "forbidden") {
			t.Errorf("got %+v, want Forbidden to fail the operation", progress)
		}
		w.refuse = nil
		if failures, marked := w.poll(out.operations), w.marked(archived); len(failures)+len(marked) > 0 {
			t.Errorf("%q; marked: %q", failures, marked)
		}
	})
}

func TestShieldsStayUntilTheOperatorCanHaveSeenTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		archived := archiveOf(t, true, fixture.New(fixture.Options{}))
		w := targetFor(t, archived)
		out, start := w.run(archived), time.Now()
		time.Sleep(500 * time.Millisecond)
		if w.poll(out.operations); time.Since(start) != 2*time.Second {
			t.Errorf("released %s after the HostedCluster came, on a modelled clock", time.Since(start))
		}
	})
}

func TestNoPoolStatusIsTooLarge(t *testing.T) {
	c := fixture.New(fixture.Options{})
	pool := c.All("NodePool")[0]
	conditions, _, _ := unstructured.NestedSlice(pool.Object, "status", "conditions")
	for i := range 5000 {
		conditions = append(conditions, map[string]any{"type": fmt.Sprint("Type", i), "status": "False", "reason": "Because", "message": strings.Repeat("<", 2000)})
	}
	_ = unstructured.SetNestedSlice(pool.Object, conditions, "status", "conditions")
	out := newWorld(t, c.Get("Namespace", c.ControlPlaneNamespace)).mustRestore(pool)
	if err := apivalidation.ValidateAnnotationsSize(out.GetAnnotations()); err != nil {
		t.Error(err)
	}
	if kept := (hypershift.Pool{Unstructured: hold.Before(out.Unstructured)}); kept.Version() != fixture.Version || !kept.Ignited() {
		t.Errorf("the hold keeps %v", kept.Object["status"])
	}
}

func TestAFileSystemBackupOfEtcdNeedsItsPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := fixture.New(fixture.Options{})
		archived := archiveOf(t, true, c)
		w := targetFor(t, archived)
		w.addFileSystemBackup(c.ControlPlaneNamespace, "etcd-0")
		wantOne(t, w.restoreFully(except(archived, "Pod")), "stays held", "data-etcd-0 did not arrive", "only with its Pod")
		w.again()
		wantOne(t, w.restoreFully(c.All("Secret")), "stays held", "data-etcd-0 did not arrive")
		w.again()
		out := w.run(c.All("Pod"))
		// Velero's init container ends once the files are in the volume.
		receiver := w.live(c.Get("Pod", "etcd-0"))
		receiver.Object["status"] = object(t, `{apiVersion: v1, kind: Pod, status: {initContainerStatuses: [{name: restore-wait, state: {terminated: {exitCode: 0}}}]}}`).Object["status"]
		if err := w.client.Status().Update(t.Context(), receiver); err != nil {
			t.Fatal(err)
		}
		if failures := append(out.errors, w.poll(out.operations)...); len(failures)+len(w.marked(archived)) > 0 {
			t.Errorf("%q; marked: %q", failures, w.marked(archived))
		}
	})
}

// The first release wrote no status, record or hold for the scalers.
func TestAHoldOfTheFirstReleaseIsJudgedAndLifted(t *testing.T) {
	for _, lacks := range []string{"", "Machine", "nto-mc-hosted-pool-0"} {
		instantly(t, "without "+lacks, func(t *testing.T) {
			c := fixture.New(fixture.Options{})
			cluster := c.HostedCluster()
			_ = unstructured.SetNestedField(cluster.Object, "2099-01-01T00:00:00Z", "spec", "pausedUntil")
			kube.Label(cluster, "hcp-dr.github.io/held", "clusters-hosted")
			kube.Annotate(cluster, "hcp-dr.github.io/hold", `{"v":1,"restore":{"namespace":"velero","name":"old","uid":"u"},"since":"1999-12-31T00:00:00Z",`+
				`"set":"2099-01-01T00:00:00Z","hashInputs":[{"resource":"configmaps","namespace":"clusters-hosted","name":"nto-mc-hosted-pool-0"}]}`)
			for _, obj := range slices.Concat(c.All("HostedCluster"), c.All("MachineSet"), c.All("MachineDeployment")) {
				delete(obj.Object, "status")
			}
			w := newWorldServing(t, c.Objects, except(c.Objects, lacks))
			failures := w.poll([]string{"v1/release/clusters-hosted"})
			if held := pausedUntil(w.live(cluster)) != ""; held != (lacks != "") || held != (len(failures) > 0) {
				t.Errorf("held: %v, with %q", held, failures)
			}
		})
	}
}
