package check

import (
	"slices"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func (s *subject) checkContent() {
	certificates, kubeconfigs := 0, 0
	for _, id := range s.Members {
		if id.GroupResource != hypershift.Secrets && id.GroupResource != hypershift.ConfigMaps {
			continue
		}
		facts := s.Facts(id)
		for _, value := range facts.Credentials {
			if value.Kind == pki.Kubeconfig {
				kubeconfigs++
			} else {
				certificates++
			}
			s.checkCredential(id, facts, value)
		}
	}
	admin := s.AdminKubeconfig()
	if facts := s.Facts(admin); s.Graph.Has(admin) && !facts.Unreadable &&
		!slices.ContainsFunc(facts.Credentials, func(c archived.Credential) bool { return c.Kind == pki.Kubeconfig }) {
		s.add(report.KubeconfigInvalid, admin, "holds no kubeconfig", replaceIt)
	}
	s.result.Looked(report.AreaContent,
		report.Plural(certificates, "certificate")+", "+report.Plural(kubeconfigs, "kubeconfig"))
}

const replaceIt = "use another backup, or mend it in the live cluster and take a new one"

func (s *subject) checkCredential(id ordering.ID, facts archived.Facts, value archived.Credential) {
	code, problem := report.CertificateInvalid, value.Flaw
	switch {
	case problem != "" && value.Kind == pki.Kubeconfig:
		code = report.KubeconfigInvalid
	case problem != "":
	case !value.Expires.IsZero() && value.Expires.Before(s.backup.Now):
		code, problem = report.CertificateExpired, "holds a certificate that expired at "+value.Expires.UTC().Format(time.RFC3339)
	default:
		return
	}
	message := "its key " + value.Key + " " + problem
	// The control plane issues its own leaves and kubeconfigs again, and some
	// last only days. It cannot do that for a CA, or for what a user gave it.
	if id.Namespace == s.controlPlane && !facts.Signer && id != s.InPlane(hypershift.Secrets, hosted.RootCA) {
		s.add(report.CredentialRenewable, id, message,
			"the control plane should issue it again after the restore; if a component stays down, delete this object")
		return
	}
	s.add(code, id, message, replaceIt)
}
