package rehearse

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
)

// etcd asks for no credential, so it listens on sockets in the private folder,
// which no other user can reach. Their names must look like a host and a port.
const (
	etcdSocket = "etcd:2379"
	etcdURL    = "unix://" + etcdSocket
	peerURL    = "unix://etcd:2380"
	// maxSocketPath is macOS's limit, which is below Linux's.
	maxSocketPath = 103
)

func (w *workspace) startEtcd(program string, data *snapshot.Database) error {
	if len(w.path(etcdSocket)) > maxSocketPath {
		return fmt.Errorf("%s is too long a path for a socket; set TMPDIR to a shorter one", w.dir)
	}
	if err := data.Seed(w.path("etcd")); err != nil {
		return fmt.Errorf("copying etcd's data to %s (set TMPDIR for more room): %w", w.dir, err)
	}
	return w.serve("etcd", program, []string{
		"--name=rehearsal", "--data-dir=etcd", "--logger=zap",
		"--listen-client-urls=" + etcdURL, "--advertise-client-urls=" + etcdURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=rehearsal=" + peerURL,
		// The API server writes as it starts, so even a full database needs room.
		fmt.Sprint("--quota-backend-bytes=", data.Bytes+2<<30),
	})
}

// etcdIsHealthy must pass before the API server starts, which would give up on
// an etcd that takes 20 seconds to load.
func (w *workspace) etcdIsHealthy(ctx context.Context) error {
	transport := &http.Transport{DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", w.path(etcdSocket))
		}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/health", nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("etcd does not answer yet: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd's health is %s", response.Status)
	}
	return nil
}
