package etcdtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// AddPKI adds etcd's certificates to a cluster's Objects, under the names and
// for the hosts that HyperShift gives them.
func AddPKI(t cluster.T, c *fixture.Cluster) {
	t.Helper()
	signer := func(key string) []byte {
		encoded, _, _ := unstructured.NestedString(c.Get("Secret", "etcd-signer").Object, "data", key)
		value, err := base64.StdEncoding.DecodeString(encoded)
		cluster.Must(t, err)
		return value
	}
	ca, err := tls.X509KeyPair(signer("ca.crt"), signer("ca.key"))
	cluster.Must(t, err)
	add := func(kind, name string, data map[string]any) {
		object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": kind, "data": data}}
		object.SetNamespace(c.ControlPlaneNamespace)
		object.SetName(name)
		c.Objects = append(c.Objects, object)
	}
	members := "*.etcd-discovery." + c.ControlPlaneNamespace + ".svc"
	add("ConfigMap", "etcd-ca", map[string]any{"ca.crt": string(signer("ca.crt"))})
	add("ConfigMap", "etcd-metrics-ca", map[string]any{"ca.crt": string(signer("ca.crt"))})
	add("Secret", "etcd-client-tls", issue(t, ca, "etcd-client", nil, nil))
	add("Secret", "etcd-server-tls", issue(t, ca, "server", []string{members, "etcd-client", "localhost"}, nil))
	add("Secret", "etcd-peer-tls", issue(t, ca, "peer", []string{members, members + ".cluster.local"}, []net.IP{net.IPv4(127, 0, 0, 1)}))
}

// issue returns a Secret's data, with the keys STEM.crt and STEM.key.
func issue(t cluster.T, ca tls.Certificate, stem string, hosts []string, addresses []net.IP) map[string]any {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	cluster.Must(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: stem}, DNSNames: hosts, IPAddresses: addresses,
		NotBefore: ca.Leaf.NotBefore, NotAfter: ca.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	cluster.Must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	cluster.Must(t, err)
	return map[string]any{
		stem + ".crt": base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		stem + ".key": base64.StdEncoding.EncodeToString(keyPEM),
	}
}

// WritePKI copies the certificates from the API server into dir, as a kubelet
// mounts them.
func WritePKI(t cluster.T, api *cluster.APIServer, namespace, dir string) {
	t.Helper()
	var ca corev1.ConfigMap
	cluster.Must(t, api.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "etcd-ca"}, &ca))
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), []byte(ca.Data["ca.crt"]), 0o600))
	for _, name := range []string{"etcd-client-tls", "etcd-server-tls", "etcd-peer-tls"} {
		var secret corev1.Secret
		cluster.Must(t, api.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &secret))
		for key, value := range secret.Data {
			cluster.Must(t, os.WriteFile(filepath.Join(dir, key), value, 0o600))
		}
	}
}
