package rehearse

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

const loopback = "127.0.0.1"

// sealed sends every connection that the API server would make to a webhook, an
// aggregated API or a kubelet to a socket that does not exist. The data names
// the guest's real ones, which may be reachable from here.
const sealed = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: sealed-by-rehearsal}}}
- name: controlplane
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: sealed-by-rehearsal}}}
`

// startAPIServer gives the server new keys, so that no credential of the real
// cluster works on it. The one that it returns may do anything.
func (w *workspace) startAPIServer(program string, data *check.Data) (*rest.Config, error) {
	certificate, key, certErr := cert.GenerateSelfSignedCertKey(loopback, nil, nil)
	signingKey, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	encryption, encryptionErr := encryptionConfig(data)
	port, portErr := freePort()
	err := errors.Join(certErr, keyErr, encryptionErr, portErr)
	file := func(name string, content []byte) string {
		err = errors.Join(err, os.WriteFile(w.path(name), content, 0o600))
		return name
	}
	config := &rest.Config{Host: "https://" + net.JoinHostPort(loopback, port), BearerToken: rand.Text(), QPS: -1,
		WarningHandler: rest.NoWarnings{}}
	config.CAData = certificate
	args := []string{
		"--bind-address=" + loopback, "--advertise-address=" + loopback, "--secure-port=" + port,
		"--endpoint-reconciler-type=none",
		"--egress-selector-config-file=" + file("egress.yaml", []byte(sealed)),
		"--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
		"--etcd-servers=" + etcdURL, "--etcd-prefix=" + strings.TrimSuffix(data.Guest.Prefix, "/"),
		"--encryption-provider-config=" + file("encryption.json", encryption),
		"--tls-cert-file=" + file("tls.crt", certificate), "--tls-private-key-file=" + file("tls.key", key),
		// With RBAC, the server would rewrite the guest's default roles.
		"--anonymous-auth=false", "--authorization-mode=AlwaysAllow",
		"--token-auth-file=" + file("tokens.csv", []byte(config.BearerToken+",rehearsal,rehearsal,system:masters\n")),
		"--service-account-issuer=" + config.Host, "--service-account-key-file=" + file("signing.key", signingKey),
		"--service-account-signing-key-file=signing.key",
		"--service-cluster-ip-range=" + serviceNetwork(data.Cluster),
		// The cache would hold the whole cluster in memory.
		"--watch-cache=false", "--profiling=false",
	}
	if err := errors.Join(err, clientcmd.WriteToFile(kubeconfigOf(config), w.path(kubeconfigFile))); err != nil {
		return nil, err
	}
	return config, w.serve("kube-apiserver", program, args)
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

func serviceNetwork(cluster hypershift.Cluster) string {
	var ranges []string
	for _, network := range hypershift.Objects(cluster.Unstructured, "spec", "networking", "serviceNetwork") {
		ranges = append(ranges, hypershift.String(network, "cidr"))
	}
	// HyperShift's default.
	return cmp.Or(strings.Join(ranges, ","), "172.31.0.0/16")
}

// encryptionConfig is never the guest's own, which may name a KMS to call. It
// has each key under the name by which the stored Secrets ask for it.
func encryptionConfig(data *check.Data) ([]byte, error) {
	type key struct {
		Name   string `json:"name"`
		Secret []byte `json:"secret"`
	}
	var keys []key
	for _, name := range slices.Sorted(maps.Keys(data.KeyNames)) {
		keys = append(keys, key{name, data.EncryptionKeys[data.KeyNames[name]]})
	}
	providers := `{"identity": {}}`
	encoded, err := json.Marshal(keys)
	if len(keys) > 0 {
		providers = `{"aescbc": {"keys": ` + string(encoded) + `}}, ` + providers
	}
	return []byte(`{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
		"resources": [{"resources": ["secrets"], "providers": [` + providers + `]}]}`), err
}

func kubeconfigOf(config *rest.Config) clientcmdapi.Config {
	const name = "rehearsal"
	return clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: config.Host, CertificateAuthorityData: config.CAData},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
	}
}
