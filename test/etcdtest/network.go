package etcdtest

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// network stands in for the cluster's DNS. Members reach each other through an
// HTTPS proxy on loopback, so they keep the peer URLs that they have in a Pod,
// and no name is ever looked up.
type network struct {
	mu       sync.Mutex
	peers    map[string]string
	isolated map[string]bool
	links    map[net.Conn][2]string
}

func newNetwork() *network {
	return &network{peers: map[string]string{}, isolated: map[string]bool{}, links: map[net.Conn][2]string{}}
}

// attach notes where a member listens, and starts the proxy that it dials through.
func (n *network) attach(member, address string) *httptest.Server {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peers[member], n.isolated[member] = address, false
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, _, _ := strings.Cut(r.Host, ".")
		peer := n.dial(member, to)
		if peer == nil {
			http.Error(w, "no route to "+to, http.StatusBadGateway)
			return
		}
		defer n.hangUp(peer)
		caller, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer caller.Close()
		_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(peer, caller)
			_ = peer.Close()
		}()
		_, _ = io.Copy(caller, peer)
	}))
}

func (n *network) dial(from, to string) net.Conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.peers[to] == "" || n.isolated[from] || n.isolated[to] {
		return nil
	}
	conn, err := net.Dial("tcp", n.peers[to])
	if err != nil {
		return nil
	}
	n.links[conn] = [2]string{from, to}
	return conn
}

func (n *network) hangUp(conn net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_ = conn.Close()
	delete(n.links, conn)
}

func (n *network) isolate(member string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated[member] = true
	for conn, ends := range n.links {
		if ends[0] == member || ends[1] == member {
			_ = conn.Close()
		}
	}
}
