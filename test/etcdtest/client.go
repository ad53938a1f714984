package etcdtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// Client returns a client of one member that goes past the API server. It lasts
// until that member is stopped.
func (e *Etcd) Client(t cluster.T, name string) *clientv3.Client {
	t.Helper()
	return Dial(t, e.dir, e.member(name).address)
}

// Dial returns a client with the certificates that WritePKI has put in dir.
func Dial(t cluster.T, dir, address string) *clientv3.Client {
	t.Helper()
	config, err := transport.TLSInfo{
		CertFile: filepath.Join(dir, "etcd-client.crt"), KeyFile: filepath.Join(dir, "etcd-client.key"),
		TrustedCAFile: filepath.Join(dir, "ca.crt"),
	}.ClientConfig()
	cluster.Must(t, err)
	// The server's certificate names no IP address.
	dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
	c, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://localhost:2379"}, TLS: config, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{dial}})
	cluster.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// endpoint names the host that the server's certificate has.
func (e *Etcd) endpoint(t cluster.T, name string) string {
	t.Helper()
	_, port, err := net.SplitHostPort(e.member(name).address)
	if err != nil {
		t.Fatalf("member %s has not been started", name)
	}
	return "https://localhost:" + port
}

// Flags returns those with which a kube-apiserver stores in the first member.
func (e *Etcd) Flags(t cluster.T) []string {
	return []string{
		"--etcd-servers=" + e.endpoint(t, "etcd-0"), "--etcd-cafile=" + e.file("ca.crt"),
		"--etcd-certfile=" + e.file("etcd-client.crt"), "--etcd-keyfile=" + e.file("etcd-client.key"),
	}
}

// Await waits until each member passes a linearizable read.
func (e *Etcd) Await(t cluster.T, names ...string) {
	t.Helper()
	for _, name := range names {
		c := e.Client(t, name)
		cluster.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			if _, err := c.Get(ctx, "health"); err != nil {
				return fmt.Errorf("%s does not serve: %w. Its log ends:\n%s", name, err, e.Log(name))
			}
			return nil
		})
	}
}

// Grow adds about so many MiB to the database, and returns its revision.
func (e *Etcd) Grow(t cluster.T, mib int) (revision int64) {
	t.Helper()
	c, value := e.Client(t, "etcd-0"), strings.Repeat("0123456789abcdef", 1<<16)
	for range mib {
		answer, err := c.Put(t.Context(), cluster.Name("/filler"), value)
		cluster.Must(t, err)
		revision = answer.Header.Revision
	}
	return revision
}

// Snapshot runs "etcdctl snapshot save" on a member, and returns the file's path.
func (e *Etcd) Snapshot(t cluster.T, name string) string {
	t.Helper()
	return e.SnapshotAt(t, e.endpoint(t, name))
}

// SnapshotAt is Snapshot by way of a URL on localhost, such as a forwarded port.
func (e *Etcd) SnapshotAt(t cluster.T, endpoint string) string {
	t.Helper()
	path := e.file(cluster.Name("snapshot") + ".db")
	e.Run(t, "etcdctl", "snapshot", "save", path, "--endpoints="+endpoint, "--command-timeout="+cluster.Timeout.String(),
		"--cacert="+e.file("ca.crt"), "--cert="+e.file("etcd-client.crt"), "--key="+e.file("etcd-client.key"))
	return path
}

// Run runs etcdctl or etcdutl of e's version, and returns its standard output.
func (e *Etcd) Run(t cluster.T, program string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(cluster.EtcdPrograms(t, e.Version), program), args...)
	cmd.Env = []string{}
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("%s %v: %v\n%s", program, args, err, exit.Stderr)
	}
	cluster.Must(t, err)
	return out
}
