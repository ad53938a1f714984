package recovery

import (
	"fmt"
	"slices"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// site is a management cluster in memory, with a stand-in for Velero's downloads.
// What Velero then does with a Backup or Restore is for test/recovery to show.
type site struct {
	Site
	t      *testing.T
	api    *fakeapi.API
	bucket *catalogtest.Server
}

func object(apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion(apiVersion)
	obj.SetKind(kind)
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

// newSite returns a management cluster of that identity, fit for the hosted
// cluster and, if live, running it.
func newSite(t *testing.T, identity string, hosted *fixture.Cluster, live bool) *site {
	system := object("v1", "Namespace", "", "kube-system")
	system.SetUID(types.UID(identity))
	s := &site{t: t, api: fakeapi.New(t, slices.Concat(hosted.Objects, installed(), []*unstructured.Unstructured{system})...)}
	if !live {
		s.api.Drop(slices.DeleteFunc(slices.Clone(hosted.Objects), func(obj *unstructured.Unstructured) bool { return obj.GetKind() == "StorageClass" })...)
	}
	s.bucket = catalogtest.Start(t, s.api.Client)
	s.Site = Site{Client: s.api.Client, Velero: s.bucket.Velero}
	return s
}

func installed() []*unstructured.Unstructured {
	operator := object("apps/v1", "Deployment", "hypershift", "operator")
	operator.Object["spec"] = map[string]any{"replicas": int64(1)}
	return []*unstructured.Unstructured{operator}
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func hoursAgo(hours int) time.Time {
	return time.Now().Add(-time.Duration(hours) * time.Hour).Truncate(time.Second)
}

// saved describes a backup.
type saved struct {
	name  string
	hours int
	// source is the management cluster that took it, and fence the HostedCluster's mark.
	source, fence string
	// unpaused says that something has undone the fence's pause.
	unpaused bool
	// without names objects that it lacks.
	without []string
}

func stoppedBy(purpose fence.Purpose, hours int, target string) string {
	return fmt.Sprintf(`{"v":1,"for":%q,"since":%[2]q,"stopped":%[2]q,"was":{"spec.pausedUntil":null},"move":{"target":%[3]q,"targetName":%[3]q}}`, purpose, hoursAgo(hours).Format(time.RFC3339), target)
}

func (s *site) backUp(hosted *fixture.Cluster, b saved) {
	var objects []*unstructured.Unstructured
	for _, obj := range hosted.Objects {
		if obj = obj.DeepCopy(); obj.GetKind() == "HostedCluster" {
			kube.Annotate(obj, hypershift.RecordAnnotation, hypershift.Record{Backup: b.name, Method: hypershift.VolumeSnapshot, Source: b.source}.Encode())
			if b.fence != "" {
				kube.Annotate(obj, fence.Annotation, b.fence)
			}
			if b.fence != "" && !b.unpaused {
				s.must(unstructured.SetNestedField(obj.Object, "true", "spec", "pausedUntil"))
			}
		}
		if !slices.Contains(b.without, obj.GetName()) {
			objects = append(objects, obj)
		}
	}
	s.bucket.Add(&velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: b.name},
		Spec:       velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"},
		Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: &metav1.Time{Time: hoursAgo(b.hours)}},
	}, objects...)
}

func (s *site) restorer(names ...string) *Restorer {
	return &Restorer{Site: s.Site, Names: names, Pace: job.Pace{Poll: time.Millisecond}}
}

// plan returns the plan for the one cluster that r is for.
func (s *site) plan(r *Restorer) *Cluster {
	s.t.Helper()
	result, err := r.Plan(s.t.Context())
	s.must(err)
	if len(result.Clusters) != 1 || result.OK == result.Clusters[0].hasErrors() {
		s.t.Fatalf("the plan is %+v", result)
	}
	return result.Clusters[0]
}

// expect compares a verdict, and the codes of the errors.
func expect(t *testing.T, c *Cluster, verdict report.Verdict, codes ...report.Code) {
	t.Helper()
	var got []report.Code
	for _, finding := range c.Findings.Errors() {
		got = append(got, finding.Code)
	}
	if c.Verdict != verdict || !slices.Equal(slices.Compact(got), codes) {
		t.Errorf("%s with %v, want %s with %v", c.Verdict, c.Findings.Errors(), verdict, codes)
	}
}

func has(c *Cluster, code report.Code) bool {
	return slices.ContainsFunc(c.Findings, func(f report.Finding) bool { return f.Code == code })
}

func idOf(hosted *fixture.Cluster) ordering.ID { return ordering.IDOf(hosted.HostedCluster()) }

func (s *site) planOf(work job.Work[*Result]) *Result {
	s.t.Helper()
	plan, err := work.Plan(s.t.Context())
	s.must(err)
	return plan
}

// carryOut is what follows a "yes", for a plan of one cluster.
func (s *site) carryOut(work job.Work[*Result], agreed *Result) *Cluster {
	s.t.Helper()
	outcome, err := job.Run(s.t.Context(), job.Locker{Client: s.api.Client}, work, agreed, time.Hour)
	s.must(err)
	return outcome.Clusters[0]
}
