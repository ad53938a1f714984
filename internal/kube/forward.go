package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Forward opens one connection to a Pod's port through the API server, which passes
// the namespace's NetworkPolicies. apierrors.IsForbidden tells a lack of rights.
func (c *Client) Forward(ctx context.Context, pod client.ObjectKey, port string) (*Tunnel, error) {
	type result struct {
		tunnel *Tunnel
		err    error
	}
	// client-go stops watching ctx once it has sent the request.
	opened := make(chan result)
	go func() {
		tunnel, err := c.forward(ctx, pod, port)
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
		return nil, fmt.Errorf("port-forward to Pod %s: %w", pod, r.err)
	}
	return r.tunnel, nil
}

// Tunnel is one forwarded connection. client-go's own forwarder would open a
// local port, and so lend our right to port-forward to whoever can reach that.
type Tunnel struct {
	net.Conn
	upgraded httpstream.Connection
	// Complaint gets what the kubelet says when the connection ends.
	Complaint chan string
}

func (c *Client) forward(ctx context.Context, pod client.ObjectKey, port string) (*Tunnel, error) {
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	server, _, err := rest.DefaultServerUrlFor(c.Config)
	if err != nil {
		return nil, err
	}
	url := server.JoinPath("api/v1/namespaces", pod.Namespace, "pods", pod.Name, "portforward")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url.String(), nil)
	if err != nil {
		return nil, err
	}
	upgraded, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, request,
		portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	stream := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return upgraded.CreateStream(headers)
	}
	complaints, err := stream(corev1.StreamTypeError)
	if err != nil {
		return nil, errors.Join(err, upgraded.Close())
	}
	t := &Tunnel{upgraded: upgraded, Complaint: make(chan string, 1)}
	go func() {
		text, _ := io.ReadAll(complaints)
		t.Complaint <- string(text)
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

// Close ends the port-forward.
func (t *Tunnel) Close() error { return t.upgraded.Close() }
