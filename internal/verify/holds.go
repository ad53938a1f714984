package verify

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/release"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (s *state) checkHolds() {
	left := s.held
	if s.running != nil {
		s.result.Looked(report.AreaHolds, report.Plural(len(left), "object")+" held by a running restore")
		s.add(report.RestoreRunning, s.id, fmt.Sprintf("is held by Restore %s/%s, which has not ended", s.running.Namespace, s.running.Name),
			"wait, with "+s.command("--wait")+"; --fix leaves this hold alone. If Velero has died, start it again: it then finishes or fails the restore")
		return
	}
	remedy := "run the restore again, or " + s.command("--fix")
	for _, o := range left {
		if id := o.ID(); id.GroupResource == hypershift.Secrets {
			s.add(report.ShieldLeft, id, "is still hidden from HyperShift by a restore that has ended", remedy)
		} else {
			s.add(report.HoldLeft, id, "is still held by a restore that has ended", remedy)
		}
	}
	pauses := release.StalePauses(s.live.View, s.now)
	for _, pause := range pauses {
		s.add(report.PauseLeft, ordering.IDOf(pause.Object), "is paused although "+pause.Owner+" is not; this pause never ends by itself, and hangs a deletion", "run "+s.command("--fix"))
	}
	for _, obj := range s.owners() {
		if hold.InEffect(obj, s.now) && !hold.IsHeld(obj) {
			s.add(report.ClusterPaused, ordering.IDOf(obj), "has spec.pausedUntil "+hypershift.PausedUntil(obj)+", which no restore set; its status may be out of date", "remove it when you want HyperShift to resume")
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
