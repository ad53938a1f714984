package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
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
	config       *rest.Config
	controlPlane string
	tls          *tls.Config
}

// NewDialer reads the cluster's client certificate and etcd's CA.
func NewDialer(ctx context.Context, c *kube.Client, controlPlane string) (*Dialer, error) {
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: controlPlane, Name: clientSecret}, &secret); err != nil {
		return nil, fmt.Errorf("reading etcd's client certificate, Secret %s/%s: %w", controlPlane, clientSecret, err)
	}
	certificate, err := tls.X509KeyPair(secret.Data["etcd-client.crt"], secret.Data["etcd-client.key"])
	if err != nil {
		return nil, fmt.Errorf("Secret %s/%s has no usable etcd-client.crt and etcd-client.key; see why the control-plane operator has not made them", controlPlane, clientSecret)
	}
	var ca corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: controlPlane, Name: caConfigMap}, &ca); err != nil {
		return nil, fmt.Errorf("reading etcd's CA, ConfigMap %s/%s: %w", controlPlane, caConfigMap, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca.Data["ca.crt"])) {
		return nil, fmt.Errorf("ConfigMap %s/%s has no certificate in ca.crt; see why the control-plane operator has not made it", controlPlane, caConfigMap)
	}
	return &Dialer{config: c.Config, controlPlane: controlPlane, tls: &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: serverName, RootCAs: roots, Certificates: []tls.Certificate{certificate},
	}}, nil
}

// Dial opens a port-forward to the member in a Pod. An error is the API
// server's or the kubelet's, and says nothing about etcd; apierrors.IsForbidden
// tells a lack of rights.
func (d *Dialer) Dial(ctx context.Context, pod string) (*Member, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type result struct {
		tunnel *tunnel
		err    error
	}
	// client-go stops watching ctx once it has sent the request.
	opened := make(chan result)
	go func() {
		tunnel, err := d.open(ctx, pod)
		select {
		case opened <- result{tunnel, err}:
		case <-ctx.Done():
			if err == nil {
				_ = tunnel.Close()
			}
		}
	}()
	var r result
	select {
	case r = <-opened:
	case <-ctx.Done():
		r.err = ctx.Err()
	}
	if r.err != nil {
		return nil, fmt.Errorf("port-forward to Pod %s/%s: %w", d.controlPlane, pod, r.err)
	}
	conn, err := grpc.NewClient("passthrough:///"+serverName+":"+clientPort,
		grpc.WithContextDialer(r.tunnel.take), grpc.WithTransportCredentials(credentials.NewTLS(d.tls)))
	if err != nil {
		return nil, errors.Join(err, r.tunnel.Close())
	}
	return &Member{Pod: pod, conn: conn, tunnel: r.tunnel}, nil
}

// tunnel is one forwarded connection. client-go's own forwarder would open a
// local port, and so lend our right to port-forward to whoever can reach that.
type tunnel struct {
	net.Conn
	upgraded httpstream.Connection
	unused   chan struct{}
	// complaint gets what the kubelet says when the connection ends.
	complaint chan string
}

func (d *Dialer) open(ctx context.Context, pod string) (*tunnel, error) {
	transport, upgrader, err := spdy.RoundTripperFor(d.config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(d.config)
	if err != nil {
		return nil, err
	}
	url := server.JoinPath("api/v1/namespaces", d.controlPlane, "pods", pod, "portforward")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url.String(), nil)
	if err != nil {
		return nil, err
	}
	upgraded, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request, portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	stream := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, clientPort)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return upgraded.CreateStream(headers)
	}
	complaints, err := stream(corev1.StreamTypeError)
	if err != nil {
		return nil, errors.Join(err, upgraded.Close())
	}
	t := &tunnel{upgraded: upgraded, unused: make(chan struct{}, 1), complaint: make(chan string, 1)}
	t.unused <- struct{}{}
	go func() {
		text, _ := io.ReadAll(complaints)
		t.complaint <- string(text)
	}()
	data, err := stream(corev1.StreamTypeData)
	if err != nil {
		return nil, errors.Join(err, upgraded.Close())
	}
	var ok bool
	if t.Conn, ok = data.(net.Conn); !ok {
		return nil, errors.Join(fmt.Errorf("a %T is not a connection", data), upgraded.Close())
	}
	return t, nil
}

// take hands the connection to gRPC, once.
func (t *tunnel) take(context.Context, string) (net.Conn, error) {
	select {
	case <-t.unused:
		return t, nil
	default:
		return nil, errors.New("the port-forward has ended")
	}
}

func (t *tunnel) Close() error { return t.upgraded.Close() }
