package autorepair

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var (
	start    = time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	restore  = Owner{Kind: ByRestore, Namespace: "velero", Name: "undo", UID: "1"}
	rollback = Owner{Kind: ByRollback, Namespace: "clusters", Name: "hosted"}
)

// outage is a cluster with pools a and b, of two nodes each, whose kubelets are cut off.
type outage struct {
	*fakeapi.API
	*fixture.Cluster
	t *testing.T
}

func newOutage(t *testing.T) outage {
	c := fixture.New(fixture.Options{Pools: []fixture.Pool{
		{Name: "a", Replicas: 2, AutoRepair: true}, {Name: "b", Replicas: 2, AutoRepair: true, InPlace: true}, {Name: "manual", Replicas: 1},
	}})
	for _, machine := range c.All("Machine") {
		fixture.ReportNode(machine, "Unknown", start)
	}
	return outage{fakeapi.New(t, c.Objects...), c, t}
}

func (o outage) check(pool string) *unstructured.Unstructured {
	return o.Cluster.Get("MachineHealthCheck", pool)
}

func (o outage) hold(owner Owner, at time.Time) {
	o.t.Helper()
	if err := Hold(o.t.Context(), o.Client, o.ControlPlaneNamespace, owner, at); err != nil {
		o.t.Fatal(err)
	}
}

// reconnect takes the Machines' places: 0 and 1 are of pool a, 2 and 3 of b.
func (o outage) reconnect(at time.Duration, machines ...int) {
	for _, i := range machines {
		o.Change(o.Cluster.All("Machine")[i], func(obj *unstructured.Unstructured) { fixture.ReportNode(obj, "True", start.Add(at)) })
	}
}

// poll requires that exactly these pools are reported as held, and are paused.
func (o outage) poll(at time.Duration, held ...string) Progress {
	o.t.Helper()
	p, err := LiftReady(o.t.Context(), o.Client, o.ControlPlaneNamespace, restore, start, start.Add(at))
	if err != nil || !slices.Equal(p.Held, held) {
		o.t.Fatalf("at %v: %v, %v; want %v held", at, p, err, held)
	}
	for _, pool := range held {
		if !Paused(o.Live(o.check(pool))) {
			o.t.Fatalf("at %v: %s is not paused", at, pool)
		}
	}
	return p
}

func (o outage) wantAsBefore(pool string) {
	o.t.Helper()
	if diff := cmp.Diff(o.check(pool).GetAnnotations(), o.Live(o.check(pool)).GetAnnotations()); diff != "" {
		o.t.Errorf("the annotations of %s (-before +after):\n%s", pool, diff)
	}
}

func TestEachPoolIsLiftedWhenItsOwnNodesAreBack(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	if p := o.poll(24*time.Hour, "a", "b"); p.Ready != 0 || p.Total != 4 {
		t.Errorf("progress: %v", p)
	}
	o.reconnect(24*time.Hour, 0, 1, 2)
	if p := o.poll(24*time.Hour, "b"); p.Ready != 3 || len(p.Awaited) != 1 {
		t.Errorf("progress: %v", p)
	}
	o.wantAsBefore("a")
	o.reconnect(24*time.Hour, 3)
	o.poll(24 * time.Hour)
	o.wantAsBefore("b")
}

func TestALostInstanceIsNotAwaited(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	o.Change(o.Cluster.All("AWSMachine")[1], func(obj *unstructured.Unstructured) {
		obj.Object["status"] = map[string]any{"failureReason": "UpdateError"}
	})
	o.poll(0, "a", "b")
	// Of the other lost instance no provider says anything.
	o.reconnect(time.Minute, 0, 2)
	o.poll(StragglerTime, "b")
	if p := o.poll(StragglerTime + time.Minute); len(p.Lost) != 2 {
		t.Errorf("progress: %v", p)
	}
}

func TestAUsersPauseOutlastsTheHold(t *testing.T) {
	o := newOutage(t)
	pause := func(obj *unstructured.Unstructured) { kube.Annotate(obj, hypershift.ClusterAPIPausedAnnotation, "") }
	pause(o.check("a"))
	o.Change(o.check("a"), pause)
	o.hold(rollback, start)
	o.hold(restore, start)
	o.poll(0, "b")
	o.reconnect(0, 2, 3)
	o.poll(0)
	o.wantAsBefore("a")
}

func TestAPauseRemovedByHandStaysRemoved(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	o.Change(o.check("a"), func(obj *unstructured.Unstructured) { kube.Unannotate(obj, hypershift.ClusterAPIPausedAnnotation) })
	o.poll(0, "b")
	o.poll(0, "b")
	o.reconnect(0, 2, 3)
	o.poll(0)
	o.wantAsBefore("a")
}

func TestANewOwnerKeepsTheStartAndTheOldOneLetsGo(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	o.hold(rollback, start.Add(time.Hour))
	o.reconnect(0, 0, 1, 2, 3)
	o.poll(time.Hour)
	held, err := Find(t.Context(), o.Client, "")
	if err != nil || len(held) != 2 || held[0].State != (State{Owner: rollback, Since: start}) || !held[0].Off() {
		t.Errorf("held: %+v, %v", held, err)
	}
}

func TestAMissingHealthCheckIsHeldBeforeHyperShiftMakesIt(t *testing.T) {
	o := newOutage(t)
	o.Drop(o.check("a"), o.check("b"))
	o.hold(restore, start)
	if p := o.poll(0, "a", "b"); p.Total != 4 || !IsPlaceholder(o.Live(o.check("a"))) {
		t.Errorf("progress: %v", p)
	}
	o.Change(o.check("a"), func(obj *unstructured.Unstructured) { obj.Object["spec"] = o.check("a").Object["spec"] })
	o.reconnect(0, 0, 1, 2, 3)
	o.poll(0)
	if filled, empty := o.Live(o.check("a")), o.Live(o.check("b")); Paused(filled) || empty != nil {
		t.Errorf("left: %v and %v", filled, empty)
	}
}

func TestAHealthCheckThatAppearsLaterIsHeld(t *testing.T) {
	o := newOutage(t)
	o.poll(0, "a", "b")
}

func TestADamagedHoldIsNotTakenOverButCanBeLifted(t *testing.T) {
	o := newOutage(t)
	o.hold(restore, start)
	o.Change(o.check("a"), func(obj *unstructured.Unstructured) { kube.Annotate(obj, hypershift.AutoRepairAnnotation, "{") })
	if err := Hold(t.Context(), o.Client, o.ControlPlaneNamespace, restore, start); !errors.Is(err, operation.ErrFinal) {
		t.Errorf("holding it again gave %v", err)
	}
	check := o.Live(o.check("a"))
	if err := (Held{check, *Of(check)}).Lift(t.Context(), o.Client); err != nil {
		t.Fatal(err)
	}
	o.wantAsBefore("a")
}

func TestAPauseThatAUserWritesDuringTheHoldOutlastsIt(t *testing.T) {
	for _, takenOver := range []bool{false, true} {
		check := newOutage(t).check("a").DeepCopy()
		Place(check, restore, start)
		if kube.Annotate(check, hypershift.ClusterAPIPausedAnnotation, "maintenance"); takenOver {
			Place(check, Owner{Kind: ByRollback}, start)
		}
		if Undo(check); check.GetAnnotations()[hypershift.ClusterAPIPausedAnnotation] != "maintenance" || Of(check) != nil {
			t.Errorf("taken over %v: it has %v", takenOver, check.GetAnnotations())
		}
	}
}
