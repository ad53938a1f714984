package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
)

// EtcdPrograms returns a folder with etcd, etcdctl and etcdutl of a minor
// version, such as "3.6", building them if need be.
func EtcdPrograms(t T, version string) string {
	t.Helper()
	binary := tool{name: "etcd", module: "etcd-" + version, pkg: ".", flags: []string{"-ldflags=-s -w"}}.path(t)
	dir := filepath.Dir(binary)
	for _, name := range []string{"etcdctl", "etcdutl"} {
		if err := os.Symlink("etcd", filepath.Join(dir, name)); !os.IsExist(err) {
			Must(t, err)
		}
	}
	return dir
}

// StartEtcdMember runs etcd with the settings in env and no others, and appends
// its output to the file log. It does not wait for etcd to serve.
func StartEtcdMember(t T, version string, env []string, log string) (kill func()) {
	t.Helper()
	cmd := exec.Command(filepath.Join(EtcdPrograms(t, version), "etcd"))
	cmd.Env = env
	return startProcess(t, cmd, log).kill
}

// EtcdAddresses returns a free loopback address for a member's clients, and one
// for its peers.
func EtcdAddresses(t T) (clients, peers string) {
	t.Helper()
	addresses := freeAddresses(t, 2)
	return addresses[0], addresses[1]
}
