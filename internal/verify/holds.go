package verify

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (s *state) checkHolds() {
	left := s.marked()
	if s.running != nil {
		s.result.Looked(report.AreaHolds, report.Plural(len(left), "object")+" held by a running restore")
		s.add(report.RestoreRunning, s.id, fmt.Sprintf("is held by Restore %s/%s, which has not ended", s.running.Namespace, s.running.Name),
			"wait, with "+s.command("--wait")+"; --fix leaves this hold alone. If Velero has died, start it again: it then finishes or fails the restore")
		return
	}
	remedy := "run the restore again, or " + s.command("--fix")
	for _, obj := range left {
		if id := ordering.IDOf(obj); id.GroupResource == hypershift.Secrets {
			s.add(report.ShieldLeft, id, "is still hidden from HyperShift by a restore that has ended", remedy)
		} else {
			s.add(report.HoldLeft, id, "is still held by a restore that has ended", remedy)
		}
	}
	pauses := s.stalePauses(nil)
	for _, pause := range pauses {
		s.add(report.PauseLeft, ordering.IDOf(pause.object), "is paused although "+pause.owner+" is not; this pause never ends by itself, and hangs a deletion", "run "+s.command("--fix"))
	}
	for _, obj := range s.owners() {
		if s.paused(obj) && !hold.IsHeld(obj) {
			s.add(report.ClusterPaused, ordering.IDOf(obj), "has spec.pausedUntil "+pausedUntil(obj)+", which no restore set; its status may be out of date", "remove it when you want HyperShift to resume")
		}
	}
	detail := "none left"
	if n := len(left) + len(pauses); n > 0 {
		detail = report.Plural(n, "object") + " held or paused"
	}
	s.result.Looked(report.AreaHolds, detail)
}

// owners returns the HostedCluster, if it exists, and its NodePools.
func (s *state) owners() []*unstructured.Unstructured {
	var owners []*unstructured.Unstructured
	if s.exists() {
		owners = append(owners, s.cluster.Unstructured)
	}
	for _, pool := range s.pools {
		owners = append(owners, pool.Unstructured)
	}
	return owners
}

// marked returns what is held or shielded, and also what someone has half
// released by hand, which the search by label does not find.
func (s *state) marked() []*unstructured.Unstructured {
	var marked []*unstructured.Unstructured
	found := map[ordering.ID]bool{}
	for _, o := range s.held {
		marked, found[o.ID()] = append(marked, o.Unstructured), true
	}
	for _, obj := range slices.Concat(s.owners(), s.plane[hypershift.Secrets]) {
		if hold.IsHeld(obj) && !found[ordering.IDOf(obj)] {
			marked = append(marked, obj)
		}
	}
	return marked
}

// stalePause is a pause that HyperShift copied from a NodePool or HostedCluster
// that is paused no more. HyperShift lifts it only in a full reconcile, which
// a half-restored cluster and one that is being deleted never get.
type stalePause struct {
	object *unstructured.Unstructured
	owner  string
	change string
	lift   func(*unstructured.Unstructured)
}

// stalePauses returns the pauses that are stale once these holds are released.
func (s *state) stalePauses(released hold.Held) []stalePause {
	free := func(owner *unstructured.Unstructured) bool {
		if slices.ContainsFunc(released, func(o hold.Object) bool { return o.ID() == ordering.IDOf(owner) }) {
			owner = owner.DeepCopy()
			hold.Undo(owner)
		}
		return !hold.IsHeld(owner) && !s.paused(owner)
	}
	var pauses []stalePause
	for _, pool := range s.pools {
		scaler := s.scaler(pool)
		if scaler == nil || !free(pool.Unstructured) {
			continue
		}
		if _, paused := scaler.GetAnnotations()[hypershift.ClusterAPIPausedAnnotation]; paused {
			pauses = append(pauses, stalePause{scaler, "its NodePool", "remove " + hypershift.ClusterAPIPausedAnnotation,
				func(obj *unstructured.Unstructured) { kube.Unannotate(obj, hypershift.ClusterAPIPausedAnnotation) }})
		}
	}
	if !s.exists() || !free(s.cluster.Unstructured) {
		return pauses
	}
	for _, cluster := range s.plane[hypershift.Clusters] {
		if paused, _, _ := unstructured.NestedBool(cluster.Object, "spec", "paused"); paused && !hold.IsHeld(cluster) {
			pauses = append(pauses, stalePause{cluster, "its HostedCluster", "remove spec.paused",
				func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "spec", "paused") }})
		}
	}
	return pauses
}
