package restore

import (
	"slices"
	"strings"
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// nodesRig is a target that has a fixture's objects, and a Restore onto it.
type nodesRig struct {
	t       *testing.T
	hosted  *fixture.Cluster
	api     *fakeapi.API
	restore *velerov1.Restore
}

func newNodesRig(t *testing.T, hosted *fixture.Cluster) *nodesRig {
	restore := &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "undo", UID: "1", Annotations: map[string]string{}}}
	restore.Status.StartTimestamp, restore.Spec.ItemOperationTimeout.Duration = new(metav1.Now()), time.Hour
	return &nodesRig{t, hosted, fakeapi.New(t, hosted.Objects...), restore}
}

// run is a new process, as each poll gets.
func (n *nodesRig) run() *Run { return NewRun(n.api.Client, n.restore) }

func (*nodesRig) item(obj *unstructured.Unstructured) (*Item, *logtest.Hook) {
	log, lines := logtest.NewNullLogger()
	return &Item{Unstructured: obj.DeepCopy(), Archived: obj, ID: ordering.IDOf(obj), Log: log}, lines
}

func (n *nodesRig) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *nodesRig) reportNodes(status string) {
	for _, machine := range n.hosted.All("Machine") {
		n.api.Change(machine, func(obj *unstructured.Unstructured) { fixture.ReportNode(obj, status, time.Now()) })
	}
}

func (n *nodesRig) awaitNodes() operation.Progress {
	n.t.Helper()
	progress, err := n.run().awaitNodes(n.t.Context(), n.hosted.ControlPlaneNamespace, nil)
	n.must(err)
	return progress
}

func TestWhetherARestoreWaitsForNodes(t *testing.T) {
	for name, c := range map[string]struct {
		annotation, setting string
		waits, fails        bool
	}{
		"by default":          {waits: true},
		"not, by annotation":  {annotation: " False\n"},
		"not, by setting":     {setting: "no"},
		"the annotation wins": {annotation: "true", setting: "false", waits: true},
		"a typing error":      {annotation: "ture", waits: true, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNodesRig(t, fixture.New(fixture.Options{}))
			n.restore.Annotations[hypershift.WaitForNodesAnnotation] = c.annotation
			n.must(n.api.Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "hypershift-oadp-plugin-config"}, Data: map[string]string{"waitForNodes": c.setting},
			}))
			it, log := n.item(n.hosted.HostedCluster())
			if n.run().warnOfNodes(t.Context(), it, []hypershift.Pool{{Unstructured: n.hosted.All("NodePool")[0]}}, nil); len(log.Entries) == 1 == c.waits {
				t.Errorf("logged %v", log.Entries)
			}
			n.reportNodes("Unknown")
			n.must(n.run().holdAutoRepair(t.Context(), n.hosted.ControlPlaneNamespace))
			check := n.hosted.All("MachineHealthCheck")[0]
			if p := n.awaitNodes(); p.Done == c.waits || autorepair.Paused(n.api.Live(check)) != c.waits {
				t.Errorf("while the nodes are away: %+v", p)
			}
			n.reportNodes("True")
			if p := n.awaitNodes(); !p.Done || len(p.Failures) > 0 != c.fails || autorepair.Paused(n.api.Live(check)) || c.waits && p.Completed != 2 {
				t.Errorf("once they are back: %+v", p)
			}
		})
	}
}

func TestASecondRestoreAnswersForAutoRepairThatTheFirstLeftOff(t *testing.T) {
	n := newNodesRig(t, fixture.New(fixture.Options{}))
	n.restore.Annotations[hypershift.WaitForNodesAnnotation] = "true"
	n.reportNodes("Unknown")
	n.must(n.run().holdAutoRepair(t.Context(), n.hosted.ControlPlaneNamespace))
	n.restore.Status.StartTimestamp.Time = time.Now().Add(-time.Hour)
	wantGivenUp := func() {
		t.Helper()
		if p := n.awaitNodes(); !p.Done || !strings.Contains(strings.Join(p.Failures, ""), "auto-repair stays off") {
			t.Errorf("progress: %+v", p)
		}
	}
	wantGivenUp()

	n.restore = &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "again", UID: "2"}}
	kube.Annotate(n.restore, hypershift.WaitForNodesAnnotation, "false")
	check := n.hosted.All("MachineHealthCheck")[0]
	it, _ := n.item(check)
	n.must(n.run().healthCheck(t.Context(), it))
	if !slices.Contains(it.Operations, Operation(NodesOp{n.hosted.ControlPlaneNamespace})) || !autorepair.Paused(it.Unstructured) {
		t.Errorf("operations %v, annotations %v", it.Operations, it.GetAnnotations())
	}
	wantGivenUp()
	n.reportNodes("True")
	if p := n.awaitNodes(); len(p.Failures) > 0 || autorepair.Paused(n.api.Live(check)) {
		t.Errorf("progress: %+v", p)
	}
}

func TestAHoldInTheBackupIsNotRestoredButAUsersPauseIs(t *testing.T) {
	n := newNodesRig(t, fixture.New(fixture.Options{}))
	for _, users := range []bool{false, true} {
		archived := n.hosted.All("MachineHealthCheck")[0].DeepCopy()
		if users {
			kube.Annotate(archived, hypershift.ClusterAPIPausedAnnotation, "")
		}
		autorepair.Place(archived, autorepair.Owner{Kind: autorepair.ByRollback}, time.Now())
		it, _ := n.item(archived)
		if n.must(n.run().healthCheck(t.Context(), it)); autorepair.Paused(it.Unstructured) != users || autorepair.Of(it.Unstructured) != nil {
			t.Errorf("with a user's pause %v, it comes back with %v", users, it.GetAnnotations())
		}
	}
}
