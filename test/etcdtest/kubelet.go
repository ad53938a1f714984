package etcdtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/tools/portforward"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// Kubelet is a stand-in that serves pods/portforward, behind the real API
// server, for the Pods whose nodeName is Node. It runs no Pod.
type Kubelet struct {
	Node string
	API  *cluster.APIServer

	mu     sync.Mutex
	routes map[podPort]string
	filter Filter
}

type podPort struct{ namespace, pod, port string }

// Filter wraps what a Pod sends over one forwarded connection, to break or to
// delay it.
type Filter func(pod string, fromPod io.Reader) io.Reader

// StartKubelet registers a Node of its own, whose address is loopback.
func StartKubelet(t cluster.T, api *cluster.APIServer) *Kubelet {
	t.Helper()
	k := &Kubelet{Node: cluster.Name("management"), API: api, routes: map[podPort]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", k.portForward)
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.Node, Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	api.Create(t, node)
	t.Cleanup(func() { _ = api.Client.Delete(context.Background(), node) })
	return k
}

// Forward leads a port of a Pod to a loopback address, or with "" to nothing.
func (k *Kubelet) Forward(namespace, pod, port, address string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.routes[podPort{namespace, pod, port}] = address
}

// SetFilter applies to the connections that are made from now on. nil lifts it.
func (k *Kubelet) SetFilter(filter Filter) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.filter = filter
}

// portForward speaks the kubelet's protocol: for each connection, the client
// opens a stream for errors and then one for data.
func (k *Kubelet) portForward(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	errorStreams := map[string]httpstream.Stream{}
	var mu sync.Mutex
	tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		mu.Lock()
		defer mu.Unlock()
		id := stream.Headers().Get(corev1.PortForwardRequestIDHeader)
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeError {
			errorStreams[id] = stream
			return nil
		}
		errorStream, ok := errorStreams[id]
		if !ok {
			return fmt.Errorf("request %q has no error stream", id)
		}
		go func() {
			<-replied
			defer stream.Close()
			defer errorStream.Close()
			to := podPort{r.PathValue("namespace"), r.PathValue("pod"), stream.Headers().Get(corev1.PortHeader)}
			if err := k.carry(stream, to); err != nil {
				fmt.Fprintf(errorStream, "error forwarding port %s to pod %s: %v", to.port, to.pod, err)
			}
		}()
		return nil
	})
	if tunnel != nil {
		<-tunnel.CloseChan()
		_ = tunnel.Close()
	}
}

func (k *Kubelet) carry(stream io.ReadWriter, to podPort) error {
	k.mu.Lock()
	address, filter := k.routes[to], k.filter
	k.mu.Unlock()
	if address == "" {
		return fmt.Errorf("nothing listens on port %s", to.port)
	}
	pod, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer pod.Close()
	go func() {
		_, _ = io.Copy(pod, stream)
		_ = pod.Close()
	}()
	var fromPod io.Reader = pod
	if filter != nil {
		fromPod = filter(to.pod, pod)
	}
	// A client that hangs up is no fault.
	if _, err := io.Copy(stream, fromPod); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
