package check

import (
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const (
	unreadableMessage = "its file is not a JSON object, so Velero cannot restore it"
	unreadableRemedy  = "download the backup again; if the file was edited, save it as UTF-8 with no byte order mark"
)

func (s *subject) unreadable(id ordering.ID) {
	s.add(report.ObjectUnreadable, id, unreadableMessage, unreadableRemedy)
}

func (s *subject) checkObjects() {
	s.result.Looked(report.AreaObjects, fmt.Sprintf("%s, %s, %s",
		report.Plural(len(s.Members), "object"), report.Plural(len(s.Pools), "pool"),
		report.Plural(len(s.List(hypershift.Machines)), "Machine")))
	for _, id := range s.backup.inv.Unreadable {
		if _, found := slices.BinarySearchFunc(s.Members, id, ordering.ID.Compare); found {
			s.unreadable(id)
		}
	}
	if _, err := hypershift.RecordOf(s.Cluster, s.backup.source.Name()); err != nil {
		s.add(report.ObjectUnreadable, s.id, err.Error(), "a restore will refuse this HostedCluster until that is done")
	}
	s.result.Findings = append(s.result.Findings, s.MissingObjects()...)
}

func (s *subject) checkRisks() {
	s.result.Looked(report.AreaRisks, "")
	s.result.Findings = append(s.result.Findings, s.Risks()...)
	if s.Facts(s.id).Held ||
		slices.ContainsFunc(s.List(hypershift.NodePools), func(id ordering.ID) bool { return s.Facts(id).Held }) {
		s.add(report.TakenDuringRestore, s.id,
			"was being restored when this backup was taken; the hold is not restored, but objects may not have arrived yet",
			"prefer the backup that that restore was from, or take a new one")
	}
}
