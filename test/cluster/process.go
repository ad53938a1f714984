package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// process is a server in a process group of its own.
type process struct {
	name string
	pid  int
	log  string
	done chan struct{}
	// kill ends the whole group, plugins included, and waits for the server.
	kill func()
}

// startProcess starts cmd and appends its output to the file log.
func startProcess(t T, cmd *exec.Cmd, log string) *process {
	t.Helper()
	out, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(t, err)
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	Must(t, cmd.Start())

	p := &process{name: filepath.Base(cmd.Path), pid: cmd.Process.Pid, log: log, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	dismiss, err := afterExit(`kill -s KILL -- "-$0"`, strconv.Itoa(p.pid))
	p.kill = sync.OnceFunc(func() {
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		<-p.done
		dismiss()
	})
	t.Cleanup(p.kill)
	Must(t, err)
	return p
}

// StartServer runs cmd until t ends, and appends its output to the file log.
func StartServer(t T, cmd *exec.Cmd, log string) {
	t.Helper()
	startProcess(t, cmd, log)
}

// await is Eventually, but fails at once if the process exits. p is nil for a
// server that runs in a Pod.
func (p *process) await(t T, check func() error) {
	t.Helper()
	Eventually(t, func() error {
		t.Helper()
		err := check()
		if err != nil && p != nil {
			select {
			case <-p.done:
				log, _ := os.ReadFile(p.log)
				t.Fatalf("%s has exited (%v). Its log ends:\n%s", p.name, err, tail(strings.Split(string(log), "\n"), 10))
			default:
			}
		}
		return err
	})
}

// afterExit runs a shell script, with arg as $0, when this program ends
// without having called dismiss: by a test timeout, a panic or SIGKILL. The
// shell waits on a pipe that only this program holds open.
func afterExit(script, arg string) (dismiss func(), err error) {
	cmd := exec.Command("/bin/sh", "-c", "read -r _; "+script, arg)
	// A group of its own keeps Ctrl-C from ending the shell too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := cmd.StdinPipe(); err != nil {
		return func() {}, err
	}
	if err := cmd.Start(); err != nil {
		return func() {}, err
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}, nil
}

// environment is this program's, less whatever could point a child at the
// developer's own cluster or cloud, plus extra.
func environment(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"AWS_", "AZURE_", "GOOGLE_", "KUBE", "VELERO_", "ETCD_"}, func(prefix string) bool {
			return strings.HasPrefix(entry, prefix)
		})
	})
	return slices.Concat(env, []string{"AWS_EC2_METADATA_DISABLED=true"}, extra)
}

// lastPort starts anywhere, so that two test programs seldom try the same ports.
var lastPort atomic.Uint32

func init() { lastPort.Store(rand.Uint32N(18000)) }

// freeAddresses returns n distinct loopback addresses that nothing listens on. The
// ports are below those that the kernel hands out, one of which could go to
// another socket before the server has bound it.
func freeAddresses(t T, n int) []string {
	t.Helper()
	var addresses []string
	for len(addresses) < n {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 11000+lastPort.Add(1)%18000))
		if !errors.Is(err, syscall.EADDRINUSE) {
			Must(t, err)
			addresses = append(addresses, l.Addr().String())
			Must(t, l.Close())
		}
	}
	return addresses
}

func tail(lines []string, n int) string {
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
