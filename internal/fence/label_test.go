package fence

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestTheLabelGoesWithTheFence(t *testing.T) {
	for name, meddle := range map[string]func(*unstructured.Unstructured){
		"left alone":       func(*unstructured.Unstructured) {},
		"without its mark": func(obj *unstructured.Unstructured) { kube.Unannotate(obj, Annotation) },
	} {
		w := newWorld(t, fixture.AWS)
		w.must(w.StopEtcd(t.Context()))
		for id, obj := range w.read(w.hosted) {
			if HasLabel(obj) != (obj.GetKind() == "HostedCluster") {
				t.Errorf("under the fence %s has the labels %v", id, obj.GetLabels())
			}
		}
		w.api.Change(w.hosted.HostedCluster(), meddle)
		restored := w.live("HostedCluster", "prod")
		w.must(Undo(restored))
		if w.must(w.Lift(t.Context())); HasLabel(restored) || HasLabel(w.live("HostedCluster", "prod")) {
			t.Errorf("%s: the label stays on the restored cluster, or on the unfenced one", name)
		}
	}
}

func TestALabelThatIsLeftGivesUnfenceWork(t *testing.T) {
	w := newWorld(t, fixture.AWS)
	w.api.Change(w.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
		kube.Label(obj, hypershift.FencedLabel, "true")
	})
	if _, marked, err := w.Objects(t.Context()); err != nil || len(marked) != 1 {
		t.Errorf("%v are marked (error: %v)", marked, err)
	}
}
