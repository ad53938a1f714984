//go:build linux

package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// insideVariable is set for the test program that runs inside the node. It holds
// the node's folder.
const insideVariable = "E2E_INSIDE_NODE"

// hierarchies are the cgroup v1 controllers that the kubelet needs.
var hierarchies = []string{"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids"}

// whyNot says why this machine cannot run the node, or is "".
func whyNot() string {
	if os.Geteuid() != 0 {
		return "it needs root"
	}
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err != nil {
		return "it needs cgroup v1"
	}
	for _, program := range []string{"apt-get", "micromamba", "unshare"} {
		if _, err := exec.LookPath(program); err != nil {
			return "it needs " + program
		}
	}
	return ""
}

// runIsolated runs this program again, in namespaces and cgroups of its own, and
// returns its exit code. Every process in there ends with it, and it has no
// route out. The shell is PID 1, since that must reap the containers' shims.
func runIsolated(t cluster.T, dir string) int {
	script := ""
	for _, group := range makeCgroups(t) {
		script += fmt.Sprintf("echo $$ >%q\n", filepath.Join(group, "cgroup.procs"))
	}
	script += `exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc sh -c '"$@"; exit $?' sh "$@"`
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, os.Args...)...)
	// No proxy or cloud setting gets in.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		kept := []string{"PATH", "HOME", "XDG_CACHE_HOME", "GOFLAGS", "GOCACHE", "GOPATH", "GOMODCACHE", "KUBEBUILDER_ASSETS"}
		return !slices.Contains(kept, name) && !strings.HasPrefix(name, "E2E_")
	}), insideVariable+"="+dir, "GOPROXY=off")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // that signal comes when the starting thread ends
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); cmd.ProcessState == nil {
		cluster.Must(t, err)
	}
	return cmd.ProcessState.ExitCode()
}

// makeCgroups makes a folder below this process's own in each hierarchy. The
// kubelet takes those for the roots.
func makeCgroups(t cluster.T) (groups []string) {
	own, err := os.ReadFile("/proc/self/cgroup")
	cluster.Must(t, err)
	name := cluster.Name("e2e-node")
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller := cmp.Or(strings.TrimPrefix(fields[1], "name="), "unified")
		group := filepath.Join("/sys/fs/cgroup", controller, fields[2], name)
		cluster.Must(t, os.Mkdir(group, 0o755))
		t.Cleanup(func() { removeCgroup(t, group) })
		groups = append(groups, group)
		switch controller {
		case "cpuset":
			for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
				inherited, err := os.ReadFile(filepath.Join(group, "..", file))
				cluster.Must(t, errors.Join(err, os.WriteFile(filepath.Join(group, file), inherited, 0)))
			}
		case "cpu": // by default the whole node would weigh as one thread
			cluster.Must(t, os.WriteFile(filepath.Join(group, "cpu.shares"), []byte("6144"), 0))
		}
	}
	return groups
}

// removeCgroup waits for the processes in it to die, also after an interrupt.
func removeCgroup(t cluster.T, group string) {
	for range 100 {
		if exec.Command("find", group, "-depth", "-type", "d", "-delete").Run() == nil {
			return
		}
		time.Sleep(300 * time.Millisecond)
	}
	t.Errorf("the cgroup %s could not be removed", group)
}

// kubeletSysctls are the values that the kubelet insists on. It is shown plain
// files with them, so that the machine's own stay as they are.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// coverMachine hides, or makes read-only, all of the machine that a node writes to.
func coverMachine(t cluster.T, dir string) {
	if os.Getppid() != 1 {
		t.Fatalf("%s is set outside the node's namespaces; unset it", insideVariable)
	}
	mount := func(source, target, kind string, flags uintptr, options string) {
		if err := unix.Mount(source, target, kind, flags, options); err != nil {
			t.Fatalf("mounting %s on %s: %v", source, target, err)
		}
	}
	bind := func(source, target string) { mount(source, target, "", unix.MS_BIND, "") }
	cluster.Must(t, unix.Sethostname([]byte(Name)))
	for _, target := range []string{"/run", "/opt"} {
		mount("tmpfs", target, "tmpfs", 0, "")
	}
	for _, target := range []string{"/var/lib", "/var/log"} {
		cluster.Must(t, os.MkdirAll(filepath.Join(dir, target), 0o755))
		bind(filepath.Join(dir, target), target)
	}
	mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, "")
	mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, "")
	for _, options := range append([]string{"none,name=systemd"}, hierarchies...) {
		target := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(options, "none,name="))
		cluster.Must(t, os.Mkdir(target, 0o755))
		mount("cgroup", target, "cgroup", 0, options)
	}
	bind("/proc/sys", "/proc/sys")
	bind("/proc/sys/net", "/proc/sys/net") // this namespace's own
	mount("", "/proc/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	for name, value := range kubeletSysctls {
		bind(writeFile(t, "/run/sysctl/"+name, value+"\n"), "/proc/sys/"+name)
	}
	bind("/dev/null", "/dev/kmsg")
	bind(writeFile(t, "/run/resolv.conf", "nameserver "+Address+"\n"), "/etc/resolv.conf")
	// Velero's node agent needs propagation. This namespace began private, so it stays inside.
	mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func writeFile(t cluster.T, path, content string) string {
	t.Helper()
	cluster.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	cluster.Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
