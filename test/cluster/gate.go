package cluster

import (
	"net/http"
	"strings"
	"sync"
	"time"
)

// Gate stops the requests that match, until it is opened. Give its Intercept to
// a Velero server, to act at a certain point of a backup or restore.
type Gate struct {
	matches         func(*http.Request) bool
	reached, opened chan struct{}
	reach, open     func()
}

// NewGate returns a closed gate.
func NewGate(matches func(*http.Request) bool) *Gate {
	g := &Gate{matches: matches, reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	return g
}

// Intercept is a VeleroOptions.Intercept.
func (g *Gate) Intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.matches(r) {
			g.reach()
			select {
			case <-g.opened:
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// Await returns once a request has come to the gate.
func (g *Gate) Await(t T) {
	t.Helper()
	select {
	case <-g.reached:
	case <-time.After(Timeout):
		t.Fatalf("no request came to the gate")
	}
}

// Reached reports whether a request has come to the gate.
func (g *Gate) Reached() bool {
	select {
	case <-g.reached:
		return true
	default:
		return false
	}
}

// Open lets all requests pass from now on.
func (g *Gate) Open() { g.open() }

// ByPlugin matches the requests of this project's binary.
func ByPlugin(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), pluginName) }

// Creating matches the requests that create a resource, such as "machines".
func Creating(plural string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/"+plural)
	}
}
