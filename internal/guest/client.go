// Package guest asks a hosted cluster's own API server, by port-forward.
package guest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// kubeconfigSecret is HyperShift's kubeconfig for use inside the API server's Pod.
const kubeconfigSecret = "localhost-kubeconfig"

// idleTunnels is enough for the requests that a Client has under way at once.
const idleTunnels = 8

// Connect returns a client of a hosted cluster's own API server.
func Connect(ctx context.Context, c *kube.Client, controlPlane string) (*kube.Client, error) {
	_, ready, err := findAPIServer(ctx, c, controlPlane)
	if ready == nil {
		return nil, cmp.Or(err, errors.New("no Pod of its API server is ready in "+controlPlane))
	}
	server, err := connect(ctx, c, client.ObjectKeyFromObject(ready))
	if err != nil {
		return nil, err
	}
	return kube.New(&rest.Config{Host: server.server.String(), Transport: server.http.Transport, Timeout: WriteTimeout})
}

// WriteTimeout outlasts an admission webhook that does not answer.
const WriteTimeout = time.Minute

// connection reaches the API server in one Pod.
type connection struct {
	server *url.URL
	http   *http.Client
}

// connect takes only inline certificates from the kubeconfig. Whoever may edit that
// Secret must not make us run a program, read a file or dial another host.
func connect(ctx context.Context, c *kube.Client, pod client.ObjectKey) (*connection, error) {
	secret, key := &corev1.Secret{}, client.ObjectKey{Namespace: pod.Namespace, Name: kubeconfigSecret}
	if err := c.Get(ctx, key, secret); err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", key, err)
	}
	unusable := fmt.Errorf("Secret %s has no usable kubeconfig", key)
	config, err := clientcmd.Load(secret.Data["kubeconfig"])
	if err != nil || config.Contexts[config.CurrentContext] == nil {
		return nil, unusable
	}
	current := config.Contexts[config.CurrentContext]
	cluster, user := config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]
	if cluster == nil || user == nil {
		return nil, unusable
	}
	server, urlErr := url.Parse(cluster.Server)
	tlsConfig, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}})
	if err != nil || urlErr != nil || server.Port() == "" {
		return nil, unusable
	}
	return &connection{server, &http.Client{Transport: &http.Transport{
		TLSClientConfig: tlsConfig, MaxIdleConnsPerHost: idleTunnels,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			tunnel, err := c.Forward(ctx, pod, server.Port())
			if err != nil {
				return nil, err
			}
			return tunnel, nil
		},
	}}}, nil
}

// get reads a list, and returns the server's time too.
func get[List corev1.NodeList | coordinationv1.LeaseList](
	ctx context.Context, c *connection, path string,
) (list List, now time.Time, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.JoinPath(path).String(), nil)
	if err != nil {
		return list, now, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return list, now, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return list, now, fmt.Errorf("the guest answered %s for %s", response.Status, path)
	}
	if now, err = http.ParseTime(response.Header.Get("Date")); err == nil {
		err = json.NewDecoder(response.Body).Decode(&list)
	}
	return list, now, err
}
