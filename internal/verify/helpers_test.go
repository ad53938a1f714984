package verify

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/autorepair"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var undo = autorepair.Owner{Kind: autorepair.ByRestore, Namespace: "velero", Name: "undo", UID: "1"}

// scene is a healthy cluster and its backup. A test damages the fixture's
// objects; the first verdict puts them on a server.
type scene struct {
	*fixture.Cluster
	t       *testing.T
	tarball []byte
	restore *velerov1.Restore
	api     *fakeapi.API
}

func newScene(t *testing.T, options fixture.Options) *scene {
	s := &scene{Cluster: fixture.New(options), t: t}
	s.backUp()
	return s
}

func (s *scene) backUp() { s.tarball = archivetest.Tarball(s.t, s.Objects...) }

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) first(kind string) *unstructured.Unstructured { return s.All(kind)[0] }

func (s *scene) drop(objects ...*unstructured.Unstructured) {
	for _, obj := range objects {
		s.Remove(obj.GetKind(), obj.GetName())
	}
}

func (s *scene) set(obj *unstructured.Unstructured, path string, value any) {
	s.must(unstructured.SetNestedField(obj.Object, value, strings.Split(path, ".")...))
}

func pause(obj *unstructured.Unstructured) { kube.Annotate(obj, "cluster.x-k8s.io/paused", "true") }

// restored makes the cluster one that Velero created a minute ago.
func (s *scene) restored() {
	for _, obj := range s.Objects {
		kube.Label(obj, velerov1.RestoreNameLabel, undo.Name)
		obj.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-time.Minute)))
	}
}

func (s *scene) reportNodes(status string) {
	for _, machine := range s.All("Machine") {
		if fixture.ReportNode(machine, status, time.Now()); s.api != nil {
			s.api.Change(machine, func(live *unstructured.Unstructured) { live.Object["status"] = machine.Object["status"] })
		}
	}
}

// hold has the Restore undo hold the cluster, and be in that phase.
func (s *scene) hold(phase velerov1.RestorePhase) {
	s.withRestore(phase)
	for _, obj := range append(s.All("NodePool"), s.HostedCluster(), s.Get("Secret", s.Pools[0].Token)) {
		hold.Place(obj, hold.Options{
			Restore: hold.Owner{Namespace: undo.Namespace, Name: undo.Name, UID: undo.UID}, ControlPlane: s.ControlPlaneNamespace,
			Now: time.Now().Add(-time.Minute), Length: time.Hour,
		})
	}
}

func (s *scene) withRestore(phase velerov1.RestorePhase) {
	s.restore = &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: undo.Namespace, Name: undo.Name, UID: undo.UID}}
	s.restore.Status.Phase = phase
}

// verifier fills in v, whose flags a test may have set.
func (s *scene) verifier(v Verifier) *Verifier {
	s.t.Helper()
	if s.api == nil {
		s.api = fakeapi.New(s.t, s.Objects...)
		if s.restore != nil {
			s.must(s.api.Create(s.t.Context(), s.restore))
		}
	}
	v.Client, v.Cluster = s.api.Client, ordering.NewID(hypershift.HostedClusters, s.Namespace, s.Name)
	if s.tarball != nil {
		var err error
		v.Backup, err = catalog.Local("-", bytes.NewReader(s.tarball))
		s.must(err)
	}
	return &v
}

// finds requires exactly these codes, and a verdict and a table that follow from them.
func (s *scene) finds(v Verifier, want ...report.Code) *report.Report {
	s.t.Helper()
	result, err := s.verifier(v).Once(s.t.Context())
	s.must(err)
	cluster := result.Clusters[0]
	var got []report.Code
	for _, f := range cluster.Findings {
		got = append(got, f.Code)
		if f.Message == "" || f.Remedy == "" {
			s.t.Errorf("incomplete finding %+v", f)
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Compact(slices.Sorted(slices.Values(got)))); diff != "" {
		s.t.Fatalf("codes (-want +got):\n%s\n%+v", diff, cluster.Findings)
	}
	failed := slices.ContainsFunc(cluster.Checks, func(c report.Check) bool { return c.Result == report.Error })
	if result.OK == failed || result.OK != (cluster.Verdict == report.Healthy) {
		s.t.Errorf("ok %v and %s, with the table %v", result.OK, cluster.Verdict, cluster.Checks)
	}
	return result
}
