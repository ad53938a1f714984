package cluster

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// WriteKubeconfig writes config to a file, and returns its path.
func WriteKubeconfig(t T, config *rest.Config) string {
	t.Helper()
	path := filepath.Join(TempDir(t), "kubeconfig")
	Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"local": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"local": {
			Token: config.BearerToken, Impersonate: config.Impersonate.UserName, ImpersonateGroups: config.Impersonate.Groups,
		}},
		Contexts:       map[string]*clientcmdapi.Context{"local": {Cluster: "local", AuthInfo: "local"}},
		CurrentContext: "local",
	}, path))
	return path
}

// ServiceAccountKubeconfig returns the path of a kubeconfig with the rights of
// an existing service account.
func (a *APIServer) ServiceAccountKubeconfig(t T, namespace, name string) string {
	t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	request := &authenticationv1.TokenRequest{}
	Must(t, a.Client.SubResource("token").Create(t.Context(), account, request))
	config := rest.CopyConfig(a.Config)
	config.BearerToken = request.Status.Token
	return WriteKubeconfig(t, config)
}

// Proxy returns an administrator's config whose requests pass through
// intercept. The handler that intercept is given leads to the API server.
func (a *APIServer) Proxy(t T, intercept func(next http.Handler) http.Handler) *rest.Config {
	t.Helper()
	target, err := url.Parse(a.Config.Host)
	Must(t, err)
	quiet := log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = a.anonymousTransport(t)
	proxy.FlushInterval, proxy.ErrorLog = -1, quiet

	// client-go sends credentials over TLS only.
	server := httptest.NewUnstartedServer(intercept(proxy))
	server.EnableHTTP2, server.Config.ErrorLog = true, quiet
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	config := rest.CopyConfig(a.Config)
	config.Host = server.URL
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return config
}

// upgradingTransport sends a port-forward over HTTP/1.1, since HTTP/2 has no upgrade.
type upgradingTransport struct{ usual, upgrades http.RoundTripper }

func (u upgradingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != "" {
		return u.upgrades.RoundTrip(r)
	}
	return u.usual.RoundTrip(r)
}

func (a *APIServer) anonymousTransport(t T) http.RoundTripper {
	t.Helper()
	config := rest.AnonymousClientConfig(a.Config)
	usual, err := rest.TransportFor(config)
	Must(t, err)
	config.NextProtos = []string{"http/1.1"}
	upgrades, err := rest.TransportFor(config)
	Must(t, err)
	return upgradingTransport{usual, upgrades}
}
