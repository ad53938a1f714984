package hold

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func options(now time.Time) Options {
	return Options{Restore: Owner{Name: "r"}, ControlPlane: "cp", Now: now, Length: time.Hour, Status: []byte(`{"version":"4"}`)}
}

func parse(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+text+"}"), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

const pool = `apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, metadata: {name: p}, `

func TestPlaceRenewAndUndo(t *testing.T) {
	const ours = "2026-01-01T14:00:00Z"
	for object, want := range map[string]string{
		pool + `spec: {a: b}`:                                ours,
		pool + `spec: {pausedUntil: "false"}`:                ours,
		pool + `spec: {pausedUntil: "2026-01-01T12:30:00Z"}`: ours,
		// A hold that lapsed would end these early.
		pool + `spec: {pausedUntil: "true"}`:                 "true",
		pool + `spec: {pausedUntil: "2027-01-01T00:00:00Z"}`: "2027-01-01T00:00:00Z",

		`apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, spec: {a: b}, metadata: {annotations: {velero.io/restore-status: "false"}}`:  ours,
		`apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {name: c}, spec: {paused: false}`:                                          "true",
		`apiVersion: capi-provider.agent-install.openshift.io/v1beta1, kind: AgentMachine, metadata: {name: m}`:                                    "true",
		`apiVersion: capi-provider.agent-install.openshift.io/v1beta1, kind: AgentCluster, metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`: "true",
		`apiVersion: v1, kind: Secret, metadata: {name: token, annotations: {hypershift.openshift.io/nodePool: ns/p}}`:                             "true",
	} {
		obj := parse(t, object)
		Place(obj, options(noon))
		Place(obj, options(noon.Add(time.Hour)))
		if !IsHeld(obj) || !pauseOf(obj).Reads(obj, &want) {
			t.Errorf("%s: held as %v, want the pause %s", object, obj.Object, want)
		}
		Undo(obj)
		if diff := cmp.Diff(parse(t, object).Object, obj.Object); diff != "" {
			t.Errorf("%s (-before +after):\n%s", object, diff)
		}
	}
}

func TestAPauseChangedDuringTheHoldStands(t *testing.T) {
	for _, users := range []*string{new("true"), new("2026-01-01T12:01:00Z"), nil} {
		obj := parse(t, pool+`spec: {pausedUntil: "false"}`)
		Place(obj, options(noon))
		pausedUntil.Set(obj, users)
		Place(obj, options(noon.Add(time.Minute)))
		renewed := pausedUntil.Get(obj)
		Undo(obj)
		if diff := cmp.Diff(users, renewed) + cmp.Diff(users, pausedUntil.Get(obj)); diff != "" || IsHeld(obj) {
			t.Errorf("held: %v; (-user's +got):\n%s", IsHeld(obj), diff)
		}
	}
}

func TestAHoldThatCannotBeReadIsAnError(t *testing.T) {
	for text, want := range map[string]string{`{`: "damaged", `{"v":2}`: "upgrade the plugin"} {
		obj := parse(t, pool+`spec: {}`)
		kube.Annotate(obj, hypershift.HoldAnnotation, text)
		if _, err := Of(obj); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAHoldThatLostItsLabelIsStillFound(t *testing.T) {
	ours, other := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
	objects := []*unstructured.Unstructured{ours.All("NodePool")[0], ours.HostedCluster(), other.All("NodePool")[0], other.HostedCluster()}
	for _, obj := range objects {
		Place(obj, options(noon))
		kube.Unlabel(obj, hypershift.HeldLabel)
	}
	held, err := Find(t.Context(), fakeapi.New(t, objects...).Client, ours.ControlPlaneNamespace)
	if err != nil || len(held) != 2 || held[1].GetName() != "a" {
		t.Errorf("found %d objects: %v", len(held), err)
	}
}
