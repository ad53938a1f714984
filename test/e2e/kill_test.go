//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// killStages are requests of the plugin's, in the order of a restore. At each
// the plugin is in the middle of a call from Velero.
var killStages = []struct{ name, request string }{
	{"ordering", `GET .*/nodepools/[^/]+$`},
	{"shielding", `GET .*/secrets/user-data-`},
	{"holding", `GET .*/hostedclusters/[^/]+$`},
	{"releasing", `PATCH .*/hostedclusters/`},
	{"unshielding", `PATCH .*/secrets/user-data-`},
}

// ambush kills a process when the plugin makes a given request.
type ambush struct {
	request *regexp.Regexp
	kill    func()
	sprung  chan struct{}
}

func TestModelledClusterSurvivesAKillAtEachStageOfItsRestore(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"Velero", "the plugin"} {
		for _, policy := range []velerov1.PolicyType{velerov1.PolicyTypeNone, velerov1.PolicyTypeUpdate} {
			t.Run(fmt.Sprintf("%s, policy %s", victim, policy), func(t *testing.T) {
				t.Parallel()
				killAtEachStage(t, victim == "Velero", policy)
			})
		}
	}
}

func killAtEachStage(t *testing.T, server bool, policy velerov1.PolicyType) {
	var armed atomic.Pointer[ambush]
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix, Intercept: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			a := armed.Load()
			if a != nil && strings.HasPrefix(r.UserAgent(), "velero-plugin-for-hypershift") && a.request.MatchString(r.Method+" "+r.URL.Path) && armed.CompareAndSwap(a, nil) {
				a.kill()
				close(a.sprung)
				return
			}
			next.ServeHTTP(w, r)
		})
	}})
	kill := target.Kill
	if !server {
		kill = func() {
			for _, pid := range target.PluginPIDs() {
				_ = syscall.Kill(pid, syscall.SIGKILL) // a poll's process may have ended by itself
			}
		}
	}
	shared := cluster.Name("clusters")
	var clusters []*fixture.Cluster
	namespaces := []string{shared}
	for _, stage := range killStages {
		c := fixture.New(fixture.Options{Namespace: shared, Name: stage.name, Pools: []fixture.Pool{{Replicas: 2, Autoscaled: true}}})
		source.Apply(t, c)
		clusters, namespaces = append(clusters, c), append(namespaces, c.ControlPlaneNamespace)
	}
	backup := source.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: namespaces})).Expect(t, velerov1.BackupPhaseCompleted)
	operator := model.Start(t, target.APIServer, model.Options{Namespaces: namespaces})

	for i, stage := range killStages {
		c := clusters[i]
		a := &ambush{regexp.MustCompile(stage.request), kill, make(chan struct{})}
		armed.Store(a)
		name := target.StartRestore(t, restoreFrom(backup, policy, c.Namespaces()...))
		select {
		case <-a.sprung:
		case <-time.After(cluster.Timeout):
			t.Fatalf("%s: the plugin never asked for %s", stage.name, stage.request)
		}
		if server {
			target.Restart(t)
		}
		if first := target.WaitRestore(t, name); first.Status.Phase == velerov1.RestorePhaseCompleted {
			t.Errorf("%s: the restore is Completed in spite of the kill", stage.name)
		}
		for _, obj := range []*unstructured.Unstructured{c.HostedCluster(), c.All("NodePool")[0]} {
			if live := target.Live(t, obj); live != nil && expect.PauseOf(live) != "" {
				if _, err := time.Parse(time.RFC3339, expect.PauseOf(live)); err != nil {
					t.Errorf("%s: the hold on the %s has no end: %v", stage.name, obj.GetKind(), err)
				}
			}
		}
	}
	// The operator has all the time it needs to do harm, and then one restore finishes all five.
	operator.Settle(t)
	target.Restore(t, restoreFrom(backup, policy)).Expect(t, velerov1.RestorePhaseCompleted)
	for _, c := range clusters {
		t.Run(c.Name, func(t *testing.T) {
			expect.Unharmed(t, target.APIServer, operator, c)
			expect.Restored(t, target.APIServer, c)
		})
	}
}
