package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

// T is the part of testing.TB that this package uses. Outside a test, Run
// supplies one. Whatever is started with a T stops in its Cleanup.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Run calls body with a T, then runs its cleanups, and returns its failures.
// Cancelling ctx makes the next wait or request in body fail.
func Run(ctx context.Context, body func(T)) error {
	s := &scope{ctx: ctx}
	s.try(func() { body(s) })
	return s.close()
}

// scope is a T that is not a test.
type scope struct {
	ctx context.Context

	mu       sync.Mutex
	cleanups []func()
	err      error
}

// fatal is the panic that unwinds a scope's Fatalf.
type fatal struct{}

func (s *scope) Helper()                  {}
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Failed() bool             { return s.failure() != nil }

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) Logf(format string, args ...any) {
	if s.ctx.Err() == nil {
		log.Printf(format, args...)
	}
}

func (s *scope) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	panic(fatal{})
}

func (s *scope) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *scope) try(f func()) {
	defer func() {
		if r := recover(); r != nil && r != (fatal{}) {
			panic(r)
		}
	}()
	f()
}

func (s *scope) close() error {
	for _, f := range slices.Backward(s.cleanups) {
		s.try(f)
	}
	return s.failure()
}

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Name returns prefix with a random ending, for an object that no other test
// on the same API server may share.
func Name(prefix string) string {
	return fmt.Sprintf("%s-%06x", prefix, rand.IntN(1<<24))
}

// Timeout bounds each wait. It is long because it is only reached on failure,
// and a busy two-core machine is slow.
// E2E_TIMEOUT shortens it while a test is being written.
var Timeout = func() time.Duration {
	given, _ := time.ParseDuration(os.Getenv("E2E_TIMEOUT"))
	return cmp.Or(given, 3*time.Minute)
}()

// Eventually polls check until it returns nil. At Timeout it fails t with the
// last error.
func Eventually(t T, check func() error) {
	t.Helper()
	deadline := time.After(Timeout)
	for {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-time.After(150 * time.Millisecond):
		case <-deadline:
			t.Fatalf("after %s: %v", Timeout, err)
		case <-t.Context().Done():
			t.Fatalf("%v: %v", t.Context().Err(), err)
		}
	}
}

// TempDir is removed even if the test is killed. It has a shorter path than testing's TempDir: plugins put Unix sockets
// in it, whose paths hold about 100 bytes.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "hcp-e2e-")
	Must(t, err)
	// The pause lets the processes that write here die first.
	dismiss, err := afterExit(`sleep 1; rm -rf -- "$0"`, dir)
	Must(t, err)
	t.Cleanup(func() {
		dismiss()
		_ = os.RemoveAll(dir)
	})
	return dir
}
