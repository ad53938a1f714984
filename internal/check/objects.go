package check

import (
	"fmt"
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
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
		report.Plural(len(s.Members), "object"), report.Plural(len(s.Pools), "pool"), report.Plural(len(s.List(hypershift.Machines)), "Machine")))
	for _, id := range s.backup.inv.Unreadable {
		if _, found := slices.BinarySearchFunc(s.Members, id, ordering.ID.Compare); found {
			s.unreadable(id)
		}
	}
	if s.recordErr != nil {
		s.add(report.ObjectUnreadable, s.id, s.recordErr.Error(), "a restore will refuse this HostedCluster until that is done")
	}
	s.result.Findings = append(s.result.Findings, s.MissingObjects()...)
	s.checkSigners()
}

// checkSigners looks inside the keys that are there.
func (s *subject) checkSigners() {
	for _, signer := range hosted.Signers {
		id := s.InPlane(hypershift.Secrets, signer.Name)
		switch facts := s.Facts(id); {
		case !s.Has(id), facts.Unreadable, s.Cluster.GetAnnotations()[ownPKIAnnotation] != "":
		case !facts.Signer:
			s.add(report.SigningKeyMissing, id, "lacks its private key; "+signer.Loss, "use another backup")
		case signer.Name == hosted.RootCA && len(facts.Credentials) == 0:
			s.add(report.SigningKeyMissing, id, "lacks its certificate; "+signer.Loss, "use another backup")
		}
	}
}

// ownPKIAnnotation marks a cluster whose certificates someone else issues.
const ownPKIAnnotation = hypershift.Group + "/disable-pki-reconciliation"

func (s *subject) checkRisks() {
	s.result.Looked(report.AreaRisks, "")
	s.result.Findings = append(s.result.Findings, s.Risks()...)
	if s.Facts(s.id).Held || slices.ContainsFunc(s.List(hypershift.NodePools), func(id ordering.ID) bool { return s.Facts(id).Held }) {
		s.add(report.TakenDuringRestore, s.id, "was being restored when this backup was taken; the hold is not restored, but objects may not have arrived yet",
			"prefer the backup that that restore was from, or take a new one")
	}
}
