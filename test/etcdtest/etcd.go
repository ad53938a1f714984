// Package etcdtest runs a hosted cluster's etcd for tests: real members, built
// from etcd's Go modules, with mutual TLS, as local processes on loopback. A
// stand-in kubelet lets the real API server forward ports to them.
package etcdtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The versions of etcd that test/tools builds.
const (
	V35 = "3.5"
	V36 = "3.6"
)

// Etcd is the members in one control-plane namespace, named as their Pods are.
// It is safe for concurrent use.
type Etcd struct {
	Kubelet   *Kubelet
	Namespace string
	Version   string

	dir     string
	network *network

	mu      sync.Mutex
	members map[string]member
}

type member struct {
	address, dataDir string
	stop             func()
}

// New returns an Etcd with no member running. The API server must have the
// objects of AddPKI.
func New(t cluster.T, kubelet *Kubelet, namespace, version string) *Etcd {
	t.Helper()
	e := &Etcd{
		Kubelet: kubelet, Namespace: namespace, Version: version,
		dir: cluster.TempDir(t), network: newNetwork(), members: map[string]member{},
	}
	WritePKI(t, kubelet.API, namespace, e.dir)
	return e
}

// Prepare creates a hosted cluster, with etcd's certificates and with etcd's
// Pods on a new Kubelet, and starts no member.
func Prepare(t cluster.T, api *cluster.APIServer, c *fixture.Cluster, version string) *Etcd {
	t.Helper()
	kubelet := StartKubelet(t, api)
	AddPKI(t, c)
	for _, name := range Names(c.EtcdMembers) {
		cluster.Must(t, unstructured.SetNestedField(c.Get("Pod", name).Object, kubelet.Node, "spec", "nodeName"))
	}
	cluster.Must(t, c.Apply(t.Context(), api.Client))
	return New(t, kubelet, c.ControlPlaneNamespace, version)
}

// Apply is Prepare, then starts the members, empty, and waits until they serve.
func Apply(t cluster.T, api *cluster.APIServer, c *fixture.Cluster, version string) *Etcd {
	t.Helper()
	e := Prepare(t, api, c, version)
	for _, name := range Names(c.EtcdMembers) {
		e.Start(t, name, e.DataDir(name), c.EtcdMembers)
	}
	e.Await(t, Names(c.EtcdMembers)...)
	return e
}

// Names returns etcd-0, etcd-1 and so on.
func Names(replicas int) []string {
	names := make([]string, replicas)
	for i := range names {
		names[i] = fmt.Sprintf("etcd-%d", i)
	}
	return names
}

// PeerURL is the one that HyperShift gives a member.
func (e *Etcd) PeerURL(name string) string {
	return "https://" + name + ".etcd-discovery." + e.Namespace + ".svc:2380"
}

// InitialCluster is the member list that HyperShift gives each member.
func (e *Etcd) InitialCluster(replicas int) string {
	entries := Names(replicas)
	for i, name := range entries {
		entries[i] = name + "=" + e.PeerURL(name)
	}
	return strings.Join(entries, ",")
}

// DataDir returns the folder that a member last ran on, or else one for it. Its
// parent stands for the member's volume.
func (e *Etcd) DataDir(name string) string {
	if dir := e.member(name).dataDir; dir != "" {
		return dir
	}
	return filepath.Join(e.dir, name, "data")
}

// Start runs a member on dataDir, as HyperShift's Pod does, in place of any that
// has its name. It does not wait: one of three cannot serve alone.
func (e *Etcd) Start(t cluster.T, name, dataDir string, replicas int) {
	t.Helper()
	e.Stop(name)
	clients, peers := cluster.EtcdAddresses(t)
	proxy := e.network.attach(name, peers)
	t.Cleanup(proxy.Close)
	stop := cluster.StartEtcdMember(t, e.Version, []string{
		"HTTPS_PROXY=" + proxy.URL,
		"ETCD_NAME=" + name, "ETCD_DATA_DIR=" + dataDir, "ETCD_QUOTA_BACKEND_BYTES=8589934592",
		"ETCD_INITIAL_CLUSTER=" + e.InitialCluster(replicas), "ETCD_INITIAL_ADVERTISE_PEER_URLS=" + e.PeerURL(name),
		"ETCD_LISTEN_PEER_URLS=https://" + peers, "ETCD_LISTEN_CLIENT_URLS=https://" + clients, "ETCD_ADVERTISE_CLIENT_URLS=https://" + clients,
		"ETCD_CLIENT_CERT_AUTH=true", "ETCD_TRUSTED_CA_FILE=" + e.file("ca.crt"),
		"ETCD_CERT_FILE=" + e.file("server.crt"), "ETCD_KEY_FILE=" + e.file("server.key"),
		"ETCD_PEER_CLIENT_CERT_AUTH=true", "ETCD_PEER_TRUSTED_CA_FILE=" + e.file("ca.crt"),
		"ETCD_PEER_CERT_FILE=" + e.file("peer.crt"), "ETCD_PEER_KEY_FILE=" + e.file("peer.key"),
		"ETCD_ENABLE_GRPC_GATEWAY=false",
	}, e.file(name+".log"))
	e.Kubelet.Forward(e.Namespace, name, "2379", clients)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.members[name] = member{address: clients, dataDir: dataDir, stop: stop}
}

// Stop kills a member, if it runs, and keeps its data.
func (e *Etcd) Stop(name string) {
	if m := e.member(name); m.stop != nil {
		// Its ports may go to another test.
		e.Kubelet.Forward(e.Namespace, name, "2379", "")
		e.network.isolate(name)
		m.stop()
	}
}

// Isolate cuts a member off from its peers, not from its clients, until it is
// started again.
func (e *Etcd) Isolate(name string) { e.network.isolate(name) }

// Log returns the end of what a member has printed.
func (e *Etcd) Log(name string) string {
	log, _ := os.ReadFile(e.file(name + ".log"))
	return string(log[max(0, len(log)-3000):])
}

func (e *Etcd) member(name string) member {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.members[name]
}

func (e *Etcd) file(name string) string { return filepath.Join(e.dir, name) }
