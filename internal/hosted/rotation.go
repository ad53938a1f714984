package hosted

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// RepairCommand spells the command that puts back a cluster's lost objects, or these.
func (v *View) RepairCommand(objects ...string) string {
	return "`" + strings.Join(append([]string{report.Program(), "repair", v.ID.Namespace + "/" + v.ID.Name}, objects...), " ") + "`"
}

// Loss says what a cluster suffers from having another key for this signer.
func (s Signer) Loss() string { return s.loss }

// Issued names a Secret whose certificate the signer has signed, or is "".
func (s Signer) Issued() string { return s.issued }

// IsAccident judges a live signer whose key is not that of a backup which began at some time. why
// says how it tells, or that it cannot. stranded says that what the old key signed is still in use.
func (v *View) IsAccident(signer Signer, backedUp metav1.Time, stranded bool) (accident bool, why string) {
	id := v.InPlane(hypershift.Secrets, signer.Name)
	secret := v.Object(id)
	before, since := v.nodesAround(v.Content(id).Changed)
	givenKey := signer.Public == ServiceAccountPublicKey &&
		hypershift.String(v.Cluster.Unstructured, "spec", "serviceAccountSigningKey", "name") != ""
	switch {
	case v.isAnnotated(ownPKIAnnotation) || givenKey:
		return false, "someone else supplies it, and not HyperShift"
	case signer.role != rotatable && len(before) == 0 && len(since) > 0:
		return false, "every node has joined since it changed"
	case isRestored(secret) || secret.GetCreationTimestamp().Unix() < backedUp.Unix():
		return false, "it was edited, which may have been a rotation"
	case signer.role == rotatable && !stranded:
		return false, "it was deleted and made anew, which is also how it is rotated"
	}
	return true, "it was deleted, and HyperShift made it anew"
}

// CutOffBy names the Machines whose nodes trust only the present key of a signer.
func (v *View) CutOffBy(signer Signer) []string {
	if signer.role != identity {
		return nil
	}
	_, since := v.nodesAround(v.Content(v.InPlane(hypershift.Secrets, signer.Name)).Changed)
	return since
}

// HasNodesFromBefore reports whether some nodes got a signer's certificate before a time.
func (v *View) HasNodesFromBefore(signer Signer, moment metav1.Time) bool {
	before, _ := v.nodesAround(moment)
	return signer.role != rotatable && !moment.IsZero() && len(before) > 0
}

// nodesAround names the live Machines that have a Node, and were made before some time or since.
func (v *View) nodesAround(moment metav1.Time) (before, since []string) {
	for _, machine := range v.All(hypershift.Machines) {
		switch {
		case MachineOf(machine).Node == "":
		case !isRestored(machine) && machine.GetCreationTimestamp().After(moment.Time):
			since = append(since, machine.GetName())
		default:
			before = append(before, machine.GetName())
		}
	}
	return before, since
}

// SignerChanged is the finding for a signer that is not the one in an earlier backup. expires may be nil.
func (v *View) SignerChanged(signer Signer, backup string, expires *metav1.Time, accident bool) (f report.Findings) {
	id, message := v.InPlane(hypershift.Secrets, signer.Name), "is not the key that backup "+backup+" has"
	if !expires.IsZero() {
		message += ", which expires at " + expires.UTC().Format("2006-01-02T15:04:05Z")
	}
	if accident {
		f.On(report.SignerMadeAnew, id, message+". HyperShift made it anew; "+signer.loss, "run "+v.RepairCommand())
	} else {
		f.On(report.SignerChanged, id, message+"; "+signer.loss,
			"unless it was rotated on purpose, run "+v.RepairCommand("secret/"+signer.Name)+" before that backup expires")
	}
	return f
}
