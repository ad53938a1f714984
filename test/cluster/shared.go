package cluster

import (
	"context"
	"log"
	"os"
	"sync"
	"testing"
)

// lazy is a server that the tests of one package share. The first to ask for
// it starts it, and Main stops it.
type lazy[S any] struct {
	once   sync.Once
	scope  scope
	server S
}

var (
	source, target, guest lazy[*APIServer]
	store                 lazy[*Store]
	sharedOptions         APIOptions
)

func (l *lazy[S]) get(t T, start func(T) S) S {
	t.Helper()
	l.once.Do(func() {
		l.scope.ctx = context.Background()
		l.scope.try(func() { l.server = start(&l.scope) })
	})
	Must(t, l.scope.failure())
	return l.server
}

// Main is the body of TestMain in a package that uses the shared servers.
func Main(m *testing.M) { MainWith(m, APIOptions{}) }

// MainWith is Main with options for Source and Target.
func MainWith(m *testing.M, opts APIOptions) {
	sharedOptions = opts
	os.Exit(RunTests(m))
}

// RunTests is Main for a caller that has more to stop. It returns the exit code.
func RunTests(m *testing.M) int {
	code := m.Run()
	for _, s := range []*scope{&source.scope, &target.scope, &guest.scope, &store.scope} {
		if err := s.close(); err != nil {
			log.Print(err)
			code = 1
		}
	}
	return code
}

// Source returns the shared API server that backups are taken from.
func Source(t T) *APIServer {
	t.Helper()
	return source.get(t, startDefault)
}

// Target returns the shared API server that backups are restored to.
func Target(t T) *APIServer {
	t.Helper()
	return target.get(t, startDefault)
}

// Guest returns the shared API server that holds every hosted cluster's Nodes.
func Guest(t T) *APIServer {
	t.Helper()
	return guest.get(t, func(t T) *APIServer { return StartAPIServer(t, APIOptions{NoCRDs: true}) })
}

// SharedStore returns the store that Velero servers use unless told otherwise.
func SharedStore(t T) *Store {
	t.Helper()
	return store.get(t, StartStore)
}

func startDefault(t T) *APIServer { return StartAPIServer(t, sharedOptions) }

// StartPair starts a Velero server on Source and one on Target, with the same
// options and one bucket prefix.
func StartPair(t T, opts VeleroOptions) (source, target *Velero) {
	t.Helper()
	source = Source(t).StartVelero(t, opts)
	opts.Prefix = source.Prefix
	return source, Target(t).StartVelero(t, opts)
}
