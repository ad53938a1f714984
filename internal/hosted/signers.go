package hosted

import (
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Signer is a Secret with a key that HyperShift would silently make anew.
type Signer struct {
	Name string
	// Private and Public are the keys of its data: the private key, and its certificate or public key.
	Private, Public string

	role signerRole
	// issued is a Secret that HyperShift makes after the signer. It shows that the cluster had the signer.
	issued string
	loss   string
}

type signerRole uint8

const (
	// identity signers are in every cluster that has started, and nobody rotates them.
	identity signerRole = iota
	// onNodes signers have their certificate on the nodes, or in their user data.
	onNodes
	// rotatable signers may be replaced on purpose, and HyperShift then issues again all that they signed.
	rotatable
)

// Names of Signers, and of the one Public that is no certificate.
const (
	RootCA                  = "root-ca"
	ServiceAccountPublicKey = "service-account.pub"
	ignitionCA              = "ignition-server-ca-cert"
)

// Signers lists the Secrets that make a control plane the one that its nodes and clients know.
var Signers = []Signer{
	{RootCA, "ca.key", "ca.crt", identity, "",
		"with a new root CA, no node or client would trust the API server"},
	{"cluster-signer-ca", "ca.key", "ca.crt", identity, "",
		"with a new signer, the API server would refuse the kubelets' certificates"},
	{"sa-signing-key", "service-account.key", ServiceAccountPublicKey, identity, "",
		"with a new key, every service account token would be refused"},
	{ignitionCA, "tls.key", "tls.crt", onNodes, "ignition-server-serving-cert",
		"with a new CA, no new node would trust the ignition server, so none could join"},
	{"kube-apiserver-to-kubelet-signer", "ca.key", "ca.crt", onNodes, "kas-kubelet-client-crt",
		"with a new signer, the kubelets would refuse the API server's requests for logs and exec"},
	{"konnectivity-signer", "ca.key", "ca.crt", rotatable, "konnectivity-server",
		"with a new signer, the nodes' tunnels to the API server are down until their agents have new certificates"},
	{"etcd-signer", "ca.key", "ca.crt", rotatable, "etcd-server-tls",
		"with a new signer, etcd refuses its members and clients until all have new certificates"},
	{"system-admin-signer", "ca.key", "ca.crt", rotatable, "system-admin-client",
		"with a new signer, every copy of the admin kubeconfig would be refused"},
}

// SignerNamed returns the signer that a control plane keeps in a Secret of this name.
func SignerNamed(name string) (Signer, bool) {
	if i := slices.IndexFunc(Signers, func(s Signer) bool { return s.Name == name }); i >= 0 {
		return Signers[i], true
	}
	return Signer{}, false
}

// HyperShift goes by the presence of these annotations, whatever their value.
const (
	ownPKIAnnotation     = hypershift.Group + "/disable-pki-reconciliation"
	noIgnitionAnnotation = hypershift.Group + "/disable-ignition-server"
)

func (v *View) isAnnotated(key string) bool {
	_, found := v.Cluster.GetAnnotations()[key]
	return found
}

// missingSigners finds those that are absent, or cannot sign. Where someone else
// issues the certificates, the cluster need not have their keys.
func (v *View) missingSigners(f *report.Findings) {
	started, ownPKI := v.Started(), v.isAnnotated(ownPKIAnnotation)
	for _, signer := range Signers {
		id := v.InPlane(hypershift.Secrets, signer.Name)
		_, inBackup := v.Expected[id]
		switch flaw := v.Content(id).Flaw; {
		case !v.Has(id) && (inBackup || started && v.hadSigner(signer)):
			f.On(report.SigningKeyMissing, id, "is missing; "+signer.loss, v.ifMissing())
		case flaw != "" && !ownPKI:
			f.On(report.SigningKeyMissing, id, flaw+"; "+signer.loss,
				"if the cluster runs, put the Secret back with "+v.RepairCommand()+
					"; else use a backup from before the damage")
		}
	}
}

// hadSigner reports whether a cluster that has started must have had a signer.
// One that is still coming up, or of an older release, may not.
func (v *View) hadSigner(signer Signer) bool {
	switch {
	case signer.role == identity:
		return true
	case v.isAnnotated(ownPKIAnnotation), signer.Name == ignitionCA && v.isAnnotated(noIgnitionAnnotation):
		return false
	}
	return v.Has(v.InPlane(hypershift.Secrets, signer.issued)) || signer.Name == ignitionCA && v.hasNodes()
}
