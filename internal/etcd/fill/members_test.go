package fill

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

type plane struct {
	Members
	t      *testing.T
	api    *fakeapi.API
	hosted *fixture.Cluster
	set    *unstructured.Unstructured
	signed int
	life   time.Duration
}

func newPlane(t *testing.T) *plane {
	p := &plane{t: t, hosted: fixture.New(fixture.Options{EtcdMembers: 3}), life: time.Hour}
	p.set = p.hosted.Get("StatefulSet", "etcd")
	p.api = fakeapi.New(t, p.hosted.Objects...)
	p.Members = Members{Client: p.api.Client, Namespace: p.hosted.ControlPlaneNamespace, Sign: func(context.Context, string) (Access, error) {
		p.signed++
		return Access{Signed: objectstore.Signed{URL: fmt.Sprint("https://store/1.db?sig=secret", p.signed), Expires: time.Now().Add(p.life)}}, nil
	}}
	return p
}

func (p *plane) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *plane) template() *Template {
	template, err := TemplateOf(hypershift.Cluster{Unstructured: p.hosted.HostedCluster()}, p.set)
	p.must(err)
	return template
}

// end gives a member a Pod, from the live StatefulSet, whose script has ended.
func (p *plane) end(ordinal int, code int32, message string) {
	var set Template
	live := p.api.Live(p.set)
	live.SetAnnotations(nil)
	p.must(set.readSet(live))
	pod := &corev1.Pod{ObjectMeta: set.Pod.ObjectMeta, Spec: set.Pod.Spec}
	pod.Namespace, pod.Name = p.Namespace, MemberName(ordinal)
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: Name, State: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message},
	}}}
	p.must(client.IgnoreNotFound(p.Client.Delete(p.t.Context(), pod.DeepCopy())))
	p.must(p.Client.Create(p.t.Context(), pod))
}

func (p *plane) poll() State {
	state, err := p.Poll(p.t.Context())
	p.must(err)
	return state
}

func (p *plane) finish() {
	for _, want := range []bool{false, true} {
		if done, err := p.Finish(p.t.Context()); done != want || err != nil || !p.poll().Done {
			p.t.Fatalf("Finish gave %t, %v; want %t", done, err, want)
		}
	}
	p.must(p.Forget(p.t.Context()))
	if job, err := p.read(p.t.Context()); job != nil || err != nil {
		p.t.Errorf("the job is still there: %v", err)
	}
}

func TestAJobIsDoneOnlyWhenEveryMemberIs(t *testing.T) {
	p := newPlane(t)
	p.api.Drop(p.set)
	p.must(p.Start(t.Context(), jobOf(Fill), p.template()))
	p.end(0, 0, "")
	p.end(1, 22, "curl: (22) 403 for https://store/1.db?sig=secret\nsome advice")
	if s := p.poll(); s.Done || s.Filled != 1 || s.Failure != "" || !strings.Contains(s.Note, "etcd-1 failed, and will try again (curl: (22) 403") ||
		!strings.Contains(s.Note, "etcd-2 has no Pod") || strings.Contains(s.Note, "secret") {
		t.Errorf("got %+v", s)
	}
	p.end(2, refused, "noise\nits volume is full\n")
	if s := p.poll(); s.Done || !strings.HasSuffix(s.Failure, "etcd-2: its volume is full") {
		t.Errorf("got %+v", s)
	}

	// Another attempt takes no earlier Pod's word.
	p.must(p.Start(t.Context(), jobOf(Fill), p.template()))
	if s := p.poll(); s.Filled != 0 || s.Failure != "" {
		t.Errorf("got %+v", s)
	}
	for i := range 3 {
		p.end(i, 0, "")
	}
	if s := p.poll(); !s.Done {
		t.Errorf("got %+v", s)
	}
	p.finish()
	if p.api.Live(p.set) != nil {
		t.Error("the StatefulSet is left")
	}
}

func TestHyperShiftsStatefulSetIsGivenBackAsItWas(t *testing.T) {
	p := newPlane(t)
	p.api.Change(p.set, func(set *unstructured.Unstructured) {
		p.must(unstructured.SetNestedField(set.Object, int64(7), "spec", "template", "spec", "fieldOfANewerKubernetes"))
	})
	before := p.api.Live(p.set)
	for _, action := range []Action{ExpectKept, PutBack} {
		p.must(p.Start(t.Context(), jobOf(action), nil))
	}
	if p.api.Live(p.hosted.Get("Pod", "etcd-0")) != nil {
		t.Error("etcd runs on")
	}
	p.end(0, 0, "")
	p.finish()
	after := p.api.Live(p.set)
	after.SetResourceVersion(before.GetResourceVersion())
	if diff := cmp.Diff(before, after); diff != "" || p.signed != 0 {
		t.Errorf("signed %d times; the StatefulSet (-before +after):\n%s", p.signed, diff)
	}
}

func TestAURLIsSignedAgainInTimeAndIsInNoPodSpec(t *testing.T) {
	p := newPlane(t)
	p.life = 0
	p.must(p.Start(t.Context(), jobOf(Replace), nil))
	p.life = time.Hour
	p.poll()
	p.poll()
	o, err := p.read(t.Context())
	p.must(err)
	if got := string(o.secret.Data[curlKey]); got != "url = \"https://store/1.db?sig=secret3\"\n" {
		t.Errorf("curl is told %q", got)
	}
	if soon := o.Signed.Add(2 * time.Minute); o.needsSigning(soon, false) || !o.needsSigning(soon, true) {
		t.Error("a URL that fails before its time is not signed again, or a good one is")
	}
	if set, _ := json.Marshal(p.api.Live(p.set)); strings.Contains(string(set), "sig=") {
		t.Error("the StatefulSet holds the URL")
	}
}

func TestThePodRunsWhereAndAsWhomEtcdDoes(t *testing.T) {
	p := newPlane(t)
	etcd := p.template().Pod
	etcd.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1001))}
	pod, err := podFor(etcd, p.Namespace, jobOf(Fill), "attempt")
	p.must(err)
	kept := func(spec corev1.PodSpec, c corev1.Container) corev1.PodSpec {
		return corev1.PodSpec{
			Affinity: spec.Affinity, Tolerations: spec.Tolerations, SecurityContext: spec.SecurityContext,
			Containers: []corev1.Container{{Image: c.Image, SecurityContext: c.SecurityContext}},
		}
	}
	if diff := cmp.Diff(kept(etcd.Spec, etcd.Spec.Containers[0]), kept(pod.Spec, pod.Spec.InitContainers[0])); diff != "" || etcd.Spec.Affinity == nil {
		t.Errorf("(-etcd +ours):\n%s", diff)
	}
}

func TestAnArchivedPodServesAsTheTemplate(t *testing.T) {
	hosted := fixture.New(fixture.Options{EtcdMembers: 3})
	cluster, pod := hypershift.Cluster{Unstructured: hosted.HostedCluster()}, hosted.Get("Pod", "etcd-0")
	pod.SetLabels(map[string]string{"app": "etcd", "controller-revision-hash": "x"})
	_ = unstructured.SetNestedField(cluster.Object, "fast", hypershift.EtcdClassPath...)
	got, err := TemplateOf(cluster, pod)
	if err != nil || got.Pod.Spec.NodeName != "" || len(got.Pod.Labels) != 1 || *got.Claim.StorageClassName != "fast" || got.Claim.Resources.Requests.Storage().String() != "8Gi" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTheNewestSoundDatabaseIsCopiedToEveryMember(t *testing.T) {
	p := newPlane(t)
	p.api.Drop(p.set)
	inspect := func(reports ...string) (State, Job) {
		p.must(p.Start(t.Context(), jobOf(Inspect), p.template()))
		for i, report := range reports {
			p.end(i, 0, report+"\n")
		}
		state := p.poll()
		job, err := p.OfRestore(t.Context())
		p.must(err)
		return state, *job
	}
	if s, job := inspect("its volume holds no etcd data", "", "its database is damaged"); s.Done || job.Action != Inspect ||
		!strings.Contains(s.Failure, "etcd-0: its volume holds no etcd data") || !strings.Contains(s.Failure, "etcd-1: it made no report") {
		t.Errorf("with no sound database: %+v, %+v", s, job)
	}

	// As text, 99 would come after 100.
	s, job := inspect("99 4096", "its database is damaged", "100 8192")
	if want := (Donor{"etcd-2", 100, 8192}); s.Done || s.Failure != "" || job.Action != seed || job.Donor != want || job.ID == jobOf(Inspect).ID {
		t.Fatalf("got %+v, %+v", s, job)
	}
	if s := p.poll(); s.Filled != 0 {
		t.Errorf("the Pods that inspected count as seeded: %+v", s)
	}
	for i := range 3 {
		p.end(i, 0, "")
	}
	if s := p.poll(); !s.Done || len(s.PassedOver) != 1 || !strings.Contains(s.PassedOver[0], "etcd-1: its database is damaged") {
		t.Errorf("got %+v", s)
	}
}

func TestAJobMakesTheServiceAccountThatABackupLacks(t *testing.T) {
	p := newPlane(t)
	account := p.hosted.Get("ServiceAccount", "etcd")
	p.api.Drop(account)
	p.must(p.Prepare(t.Context(), Job{ID: NewID(), Action: Inspect, Members: 3}, p.template()))
	if live := p.api.Live(account); live == nil || len(hypershift.Objects(live, "imagePullSecrets")) != 1 {
		t.Errorf("etcd's ServiceAccount is %v", live)
	}
}
