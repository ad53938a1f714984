//go:build e2e

package recovery

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// step is a point in a command's work, known by a request that it makes there.
type step struct {
	name    string
	matches func(*http.Request) bool
}

// sends matches a request on a resource, such as "deployments", whose body has each text.
func sends(method, plural string, texts ...string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		if r.Method != method || r.URL.Query().Has("dryRun") || !strings.Contains(r.URL.Path+"/", "/"+plural+"/") {
			return false
		}
		body, _ := io.ReadAll(r.Body) // a request that breaks off fails further on
		r.Body = io.NopCloser(bytes.NewReader(body))
		return !slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(body, []byte(text)) })
	}
}

var takingTheLock = step{"taking the lock", cluster.Creating("leases")}

// brake stops a program at one step after another.
type brake struct {
	gate atomic.Pointer[cluster.Gate]
	// at names the step that the gate is for.
	at string
}

func (b *brake) intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if gate := b.gate.Load(); gate != nil {
			gate.Intercept(next).ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// set lets the program go on as far as a step, and does not wait for that.
func (b *brake) set(at step) {
	b.at = at.name
	if last := b.gate.Swap(cluster.NewGate(at.matches)); last != nil {
		last.Open()
	}
}

func (b *brake) awaitStop(t testing.TB) { b.gate.Load().Await(t) }

func (b *brake) release() { b.set(step{matches: func(*http.Request) bool { return false }}) }

// operator is a person with a command running in a terminal. Its requests pass
// through proxies, which note what it changes, and can stop it.
type operator struct {
	brake
	t        testing.TB
	name     string
	cmd      *exec.Cmd
	keyboard *os.File
	stdout   bytes.Buffer
	ended    chan struct{}
	// lockTries counts its attempts to take the cluster's lock.
	lockTries atomic.Int32

	mu      sync.Mutex
	stderr  bytes.Buffer
	changes []string
}

// changesNothing matches the writes by which a command only reads, or keeps its lock.
var changesNothing = regexp.MustCompile(`/(downloadrequests|serverstatusrequests|portforward|leases/hcpdr-)`)

func (o *operator) intercept(next http.Handler) http.Handler {
	return o.brake.intercept(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case takingTheLock.matches(r):
			o.lockTries.Add(1)
		case r.Method == http.MethodGet, r.URL.Query().Has("dryRun"), changesNothing.MatchString(r.URL.Path):
		default:
			o.mu.Lock()
			o.changes = append(o.changes, r.Method+" "+r.URL.Path)
			o.mu.Unlock()
		}
		next.ServeHTTP(w, r)
	}))
}

// kubeconfig leads to a management cluster by way of this operator's proxy.
func (o *operator) kubeconfig(site shell) string {
	return cluster.WriteKubeconfig(o.t, site.Proxy(o.t, o.intercept))
}

func (o *operator) start(site shell, line string) {
	keyboard, terminal := cluster.Terminal(o.t)
	defer terminal.Close()
	o.cmd = site.command(line + " -o json --kubeconfig " + o.kubeconfig(site))
	o.cmd.Stdin, o.cmd.Stdout, o.cmd.Stderr = terminal, &o.stdout, o
	// A frozen command would outlive a test program that times out.
	o.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	o.keyboard, o.ended = keyboard, make(chan struct{})
	cluster.Must(o.t, o.cmd.Start())
	go func() {
		_ = o.cmd.Wait() // its exit code says it all
		close(o.ended)
	}()
}

// Write takes the command's standard error.
func (o *operator) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stderr.Write(text)
}

func (o *operator) screen() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stderr.String()
}

func (o *operator) hasEnded() bool {
	select {
	case <-o.ended:
		return true
	default:
		return false
	}
}

func (o *operator) await(what string, done func() bool) {
	o.t.Helper()
	cluster.Eventually(o.t, func() error {
		if !done() {
			return fmt.Errorf("%s has not %s:\n%s", o.name, what, o.screen())
		}
		return nil
	})
}

// goOnTo returns once the command is stopped at a step.
func (o *operator) goOnTo(at step) {
	o.t.Helper()
	if o.at != at.name {
		o.set(at)
	}
	o.await("come to "+at.name, func() bool { return o.hasEnded() || o.gate.Load().Reached() })
	if o.hasEnded() {
		o.t.Fatalf("%s ended before %s:\n%s%s", o.name, at.name, o.screen(), &o.stdout)
	}
}

func (o *operator) awaitQuestion() {
	o.t.Helper()
	o.await("asked", func() bool { return o.hasEnded() || strings.Contains(o.screen(), "[y/N]") })
	if o.hasEnded() {
		o.t.Fatalf("%s ended without a question:\n%s", o.name, o.screen())
	}
}

func (o *operator) sayYes() *operator {
	_, err := o.keyboard.WriteString("y\n")
	cluster.Must(o.t, err)
	return o
}

// result waits for the command to end, and returns its exit code and its findings' codes.
func (o *operator) result() (exit int, codes []string) {
	o.t.Helper()
	o.await("ended", o.hasEnded)
	if o.stdout.Len() > 0 {
		codes = codesIn(o.t, o.stdout.String())
	}
	return o.cmd.ProcessState.ExitCode(), codes
}

func (o *operator) expectSuccess() {
	o.t.Helper()
	if exit, _ := o.result(); exit != 0 {
		o.t.Fatalf("%s exited %d, want 0:\n%s%s", o.name, exit, o.screen(), &o.stdout)
	}
}

func (o *operator) expectFinding(code string) {
	o.t.Helper()
	if exit, codes := o.result(); exit != 1 || !slices.Contains(codes, code) {
		o.t.Errorf("%s exited %d with %v, want 1 with %s:\n%s", o.name, exit, codes, code, o.screen())
	}
}

func (o *operator) expectNoChange() {
	o.t.Helper()
	o.result()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.changes) > 0 {
		o.t.Errorf("%s made %d changes, the first by %s", o.name, len(o.changes), o.changes[0])
	}
}

func (o *operator) expectRefusal(code string) {
	o.t.Helper()
	o.expectFinding(code)
	o.expectNoChange()
}
