package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// What HyperShift calls the ways into etcd, in a control-plane namespace.
const (
	clientSecret = "etcd-client-tls"
	caConfigMap  = "etcd-ca"
	clientPort   = "2379"
	// serverName is in the server's certificate, which names no IP address.
	serverName = "localhost"
)

const dialTimeout = 30 * time.Second

// Dialer reaches the members of one hosted cluster's etcd by port-forward,
// which passes the namespace's NetworkPolicies and writes nothing.
type Dialer struct {
	client       *kube.Client
	controlPlane string
	tls          *tls.Config
}

// NewDialer reads the cluster's client certificate and etcd's CA.
func NewDialer(ctx context.Context, c *kube.Client, controlPlane string) (*Dialer, error) {
	secret, secretErr := kube.Get[corev1.Secret](ctx, c, controlPlane, clientSecret)
	ca, err := kube.Get[corev1.ConfigMap](ctx, c, controlPlane, caConfigMap)
	if err := cmp.Or(secretErr, err); err != nil {
		return nil, fmt.Errorf("etcd's certificates: %w", err)
	}
	certificate, err := tls.X509KeyPair(secret.Data["etcd-client.crt"], secret.Data["etcd-client.key"])
	if err != nil {
		return nil, fmt.Errorf("Secret %s/%s has no usable etcd-client.crt and etcd-client.key; "+
			"check the control-plane operator, which should create them", controlPlane, clientSecret)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca.Data["ca.crt"])) {
		return nil, fmt.Errorf("ConfigMap %s/%s has no certificate in ca.crt; "+
			"check the control-plane operator, which should create it", controlPlane, caConfigMap)
	}
	return &Dialer{client: c, controlPlane: controlPlane, tls: &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: serverName, RootCAs: roots, Certificates: []tls.Certificate{certificate},
	}}, nil
}

// Dial opens a port-forward to the member in a Pod. An error is the API
// server's or the kubelet's, and says nothing about etcd; apierrors.IsForbidden
// tells a lack of rights.
func (d *Dialer) Dial(ctx context.Context, pod string) (*Member, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	tunnel, err := d.client.Forward(ctx, client.ObjectKey{Namespace: d.controlPlane, Name: pod}, clientPort)
	if err != nil {
		return nil, err
	}
	var taken atomic.Bool
	takeOnce := func(context.Context, string) (net.Conn, error) {
		if taken.Swap(true) {
			return nil, errors.New("the port-forward has ended")
		}
		return tunnel, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+serverName+":"+clientPort,
		grpc.WithContextDialer(takeOnce), grpc.WithTransportCredentials(credentials.NewTLS(d.tls)))
	if err != nil {
		return nil, errors.Join(err, tunnel.Close())
	}
	return &Member{Pod: pod, conn: conn, tunnel: tunnel}, nil
}
