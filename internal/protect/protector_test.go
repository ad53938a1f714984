package protect

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestSchedulesTakeJustTheClustersThatWereAskedFor(t *testing.T) {
	for which, want := range map[string][]string{
		"a": {"a"}, "a c": {"a", "c"}, "tier=gold": {"a b"}, "tier!=gold": {"c"}, "--all": {"a b c"},
	} {
		w := newWorld(t)
		taken := func() (all []string) {
			for _, s := range w.schedules() {
				var names []string
				for _, c := range w.clusters {
					if w.takes(s.Spec.Template, c) {
						names = append(names, c.Name)
					}
				}
				all = append(all, strings.Join(slices.Sorted(slices.Values(names)), " "))
			}
			return all
		}
		w.expect(w.do(w.noWait(which)), "")
		if got := taken(); !slices.Equal(got, want) || len(w.backups()) > 0 {
			t.Errorf("%s: the Schedules take %q, and there are %d Backups", which, got, len(w.backups()))
		}
		for _, c := range w.clusters {
			w.fence(c.Name)
		}
		if got := taken(); strings.Join(got, "") != "" {
			t.Errorf("%s: the Schedules take the fenced %q", which, got)
		}
	}
}

func TestThePlanSaysWhatToKnow(t *testing.T) {
	w := newWorld(t)
	w.changeCluster("b", func(obj *unstructured.Unstructured) {
		api := hypershift.Objects(obj, "spec", "services")[0]
		unstructured.RemoveNestedField(api.Object, "servicePublishingStrategy", "route")
	})
	plan := w.plan(w.protector("a b"))
	w.shows(plan.DrawPlan, "every 1h", "kept for 7d", "about 66 GiB in the bucket, for 168 backups of 2 clusters",
		"could not be asked", "admin on every guest", "Take 2 backups now")
	if count(plan.Findings, report.BucketHoldsKeys) != 1 || count(plan.Findings, report.APIHostnameNotFixed) != 1 {
		t.Errorf("the findings are %v", plan.Findings)
	}
	w.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Spec.Config = map[string]string{"kmsKeyId": "k"} })
	if plan := w.plan(w.protector("a")); len(plan.Findings) > 0 {
		t.Errorf("with a key of the location's own, the findings are %v", plan.Findings)
	}
}

func TestWhatIsNotBackedUpIsSaid(t *testing.T) {
	w := newWorld(t)
	w.fence("a")
	for which, code := range map[string]report.Code{"tier=glod": report.NotProtected, "a": report.ClusterFenced} {
		outcome := w.do(w.protector(which))
		w.shows(outcome.DrawOutcome, "No backup was taken")
		if w.expect(outcome, ""); count(outcome.Findings, code) != 1 || len(w.backups()) > 0 {
			t.Errorf("%s: %v", which, outcome.Findings)
		}
	}
}

func TestRunAgainItChangesOnlyWhatDiffers(t *testing.T) {
	w := newWorld(t)
	w.expect(w.do(w.protector("a")), "", "a restorable")
	edited := &w.schedules()[0]
	edited.Spec.SkipImmediately = new(false) // as Velero does
	edited.Spec.Template.Hooks.Resources = []velerov1.BackupResourceHookSpec{{Name: "mine"}}
	w.must(w.Update(t.Context(), edited))
	again := w.plan(w.protector("a"))
	if w.shows(again.DrawPlan, "Nothing to change"); len(again.Terms()) > 0 || len(again.Findings) > 0 {
		t.Errorf("the same command would %q, with %v", again.Steps, again.Findings)
	}

	w.expect(w.do(w.protector("a b")), "", "b restorable")
	if w.schedules()[0].ResourceVersion != edited.ResourceVersion {
		t.Error("the Schedule of a was written again")
	}

	edited.Spec.Paused = true
	w.must(w.Update(t.Context(), edited))
	w.addLocation("far", false)
	other := w.noWait("a")
	other.Every, other.Keep, other.Location = 15*time.Minute, 48*time.Hour, "far"
	w.shows(w.do(other).DrawPlan, "Update Schedule", "It was every 1h", "kept for 7d, and paused")
	s := w.schedules()[0].Spec
	if s.Paused || !strings.Contains(s.Schedule, "/15 ") || s.Template.TTL.Duration != other.Keep ||
		s.Template.StorageLocation != "far" || len(s.Template.Hooks.Resources) != 1 {
		t.Errorf("the Schedule is %+v", s)
	}
}

func TestRunAgainItTrustsNoBackupThatProvesNothingOfToday(t *testing.T) {
	for name, change := range map[string]func(*world){
		"the Schedule has stopped": func(w *world) {
			backup := &w.backups()[0]
			backup.Status.StartTimestamp.Time = time.Now().Add(-3 * time.Hour)
			w.must(w.Update(t.Context(), backup))
		},
		"the cluster was restored since": func(w *world) {
			again := w.api.Live(object(fixture.HyperShiftVersion, "HostedCluster", "clusters", "a"))
			w.api.Drop(again)
			again.SetResourceVersion("")
			again.SetCreationTimestamp(metav1.NewTime(time.Now().Add(time.Minute)))
			w.must(w.Create(t.Context(), again))
		},
	} {
		w := newWorld(t)
		w.expect(w.do(w.protector("a")), "", "a restorable")
		if change(w); len(w.plan(w.protector("a")).backups) != 1 {
			t.Errorf("%s, and it would take no backup", name)
		}
	}
}

func TestABrokenClusterCostsNoOtherItsVerdict(t *testing.T) {
	for _, lost := range []string{"root-ca", "a"} { // the second is its HostedCluster
		w := newWorld(t)
		w.breakBackupsOf("a", lost)
		outcome := w.do(w.protector("tier=gold"))
		w.expect(outcome, "", "a notRestorable", "b restorable")
		w.shows(outcome.DrawOutcome, "Wrote 1 Schedule", "clusters/a "+w.backups()[0].Name+" NOT RESTORABLE")
		if len(w.plan(w.protector("tier=gold")).backups) != 1 {
			t.Error("run again, it is content with a Schedule that yields no backup of one cluster")
		}
	}
}

func TestTheFirstBackupIsWhatTheScheduleWouldMake(t *testing.T) {
	w := newWorld(t)
	w.do(w.noWait("a"))
	s := &w.schedules()[0]
	kube.Annotate(s, hypershift.MethodAnnotation, "volumeSnapshot")
	s.Spec.Template.ExcludedResources = []string{"events"}
	w.must(w.Update(t.Context(), s))
	w.expect(w.do(w.protector("a")), "", "a restorable")
	backup := w.backups()[0]
	if !schedule.Made(s, &backup) || !cmp.Equal(backup.Spec, s.Spec.Template) || !maps.Equal(backup.Annotations, s.Annotations) {
		t.Errorf("the Backup is %+v", backup)
	}
}

func TestSomeoneElsesScheduleIsNamedAndLeftAlone(t *testing.T) {
	w := newWorld(t)
	theirs := &velerov1.Schedule{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: w.plan(w.noWait("a")).Schedules[0]},
		Spec: velerov1.ScheduleSpec{
			Schedule: "@daily", Template: velerov1.BackupSpec{IncludedNamespaces: []string{"clusters", "clusters-b"}},
		},
	}
	w.must(w.Create(t.Context(), theirs))
	w.expect(w.do(w.noWait("a")), report.ScheduleNameTaken)
	outcome := w.do(w.noWait("b c"))
	w.shows(outcome.DrawPlan, "is also in Schedule "+theirs.Name)
	if w.expect(outcome, ""); count(outcome.Findings, report.OtherScheduleCovers) != 1 {
		t.Errorf("the findings are %v", outcome.Findings)
	}
	remover := w.protector("a b c")
	remover.Remove = true
	w.expect(w.do(remover), "")
	if left := w.schedules(); len(left) != 1 || left[0].ResourceVersion != theirs.ResourceVersion {
		t.Errorf("the Schedules are %v", left)
	}
}

func TestRemoveKeepsTheBackupsAndNeedsNoClusterOrLocation(t *testing.T) {
	w := newWorld(t)
	w.do(w.protector("a"))
	w.do(w.noWait("--all"))
	w.api.Drop(object(fixture.HyperShiftVersion, "HostedCluster", "clusters", "a"))
	w.must(w.DeleteAllOf(t.Context(), &velerov1.BackupStorageLocation{}, client.InNamespace("velero")))
	remover := w.protector("a")
	remover.Remove = true
	w.shows(w.do(remover).DrawOutcome, "Deleted 1 Schedule")
	if left := w.schedules(); len(left) != 1 || !strings.HasPrefix(left[0].Name, "all-") || len(w.backups()) != 1 {
		t.Errorf("%d Backups are left, and %v", len(w.backups()), left)
	}
	w.shows(w.do(remover).DrawPlan, "Nothing to change", "Delete nothing for clusters/a")
}

func TestTheYAMLOfOneManagementClusterServesAnother(t *testing.T) {
	east, west := newWorld(t), newWorld(t)
	west.api.Change(system, func(obj *unstructured.Unstructured) { obj.SetUID("west") })
	printed := east.plan(east.noWait("tier=gold"))
	// Their Backups' names would meet in a shared bucket.
	if own := west.plan(west.noWait("tier=gold")); slices.Equal(own.Schedules, printed.Schedules) {
		t.Errorf("both name their Schedule %s", own.Schedules)
	}
	var out bytes.Buffer
	applied := &velerov1.Schedule{}
	east.must(printed.WriteYAML(&out))
	east.must(yaml.UnmarshalStrict(out.Bytes(), applied))
	west.must(west.Create(t.Context(), applied))
	if plan := west.plan(west.noWait("tier==gold")); len(plan.Terms()) > 0 || strings.Contains(out.String(), "status") {
		t.Errorf("after applying this it would %q:\n%s", plan.Steps, &out)
	}
}

func TestAnswerCountsOnlyForThePlanThatWasShown(t *testing.T) {
	w := newWorld(t)
	w.do(w.noWait("a"))
	work := w.noWait("a b")
	agreed := w.plan(work)
	w.must(w.Delete(t.Context(), &w.schedules()[0]))
	outcome := w.carryOut(work, agreed)
	w.shows(outcome.DrawOutcome, "Refused", "PlanChanged")
	if w.expect(outcome, report.PlanChanged); len(w.schedules()) > 0 {
		t.Error("a Schedule was written")
	}
}

func TestABackupsNameFitsALabel(t *testing.T) {
	for _, name := range []string{"a.b", strings.Repeat("x", 39) + "-y", strings.Repeat("x", 63)} {
		s := &velerov1.Schedule{ObjectMeta: metav1.ObjectMeta{Name: nameFor(name, name)}}
		if problems := validation.IsDNS1123Label(s.TimestampedName(time.Now())); len(problems) > 0 {
			t.Errorf("%s: %q", s.Name, problems)
		}
	}
}
