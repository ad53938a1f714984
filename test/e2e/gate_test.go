//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// requestGate stops the requests that match, until it is opened.
type requestGate struct {
	matches         func(*http.Request) bool
	reached, opened chan struct{}
	reach, open     func()
}

func newGate(matches func(*http.Request) bool) *requestGate {
	g := &requestGate{matches: matches, reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach, g.open = sync.OnceFunc(func() { close(g.reached) }), sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *requestGate) intercept(next http.Handler) http.Handler {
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

// await returns once a request has come to the gate.
func (g *requestGate) await(t *testing.T) {
	t.Helper()
	select {
	case <-g.reached:
	case <-time.After(cluster.Timeout):
		t.Fatal("no request came to the gate")
	}
}

func byPlugin(r *http.Request) bool { return strings.HasPrefix(r.UserAgent(), kube.UserAgent) }

// inMidRestore matches a request that Velero makes when HostedCluster,
// NodePool and Secrets are in, and no machine is.
func inMidRestore(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/machinedeployments")
}

// inRelease matches a request that only a release makes, before it writes.
func inRelease(r *http.Request) bool {
	return byPlugin(r) && strings.HasSuffix(r.URL.Path, "/clusters") && r.URL.Query().Has("labelSelector")
}
