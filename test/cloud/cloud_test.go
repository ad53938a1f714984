//go:build e2e

package cloud_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cloud"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }

// Each way to lose a node must show in the counts, or a count of 0 proves nothing.
func TestClusterAPIReplacesWhatItShould(t *testing.T) {
	first := func(c *fixture.Cluster) string { return c.All("Machine")[0].GetName() }
	for name, test := range map[string]struct {
		options              fixture.Options
		before               func(*fixture.Cluster)
		after                func(*testing.T, *fixture.Cluster, *cloud.Cloud)
		launched, terminated int
	}{
		"every kind of pool": {options: fixture.Options{Pools: []fixture.Pool{
			{Replicas: 1, AutoRepair: true}, {Replicas: 1, InPlace: true}, {Replicas: 1, Rollout: fixture.ImageRollout}, {},
		}}},
		"a missing Machine": {launched: 1, before: func(c *fixture.Cluster) {
			c.Remove("AWSMachine", first(c))
			c.Remove("Machine", first(c))
		}},
		"a rollout that goes on": {
			options: fixture.Options{Pools: []fixture.Pool{{Replicas: 1, Rollout: fixture.ConfigRollout}}}, terminated: 1,
			after: func(t *testing.T, _ *fixture.Cluster, nodes *cloud.Cloud) { nodes.Reconnect(t) },
		},
		"a kubelet that is cut off": {
			options: fixture.Options{HealthCheckTimeout: time.Second, Platform: fixture.Agent}, launched: 1, terminated: 1,
			after: func(t *testing.T, c *fixture.Cluster, nodes *cloud.Cloud) { nodes.CutOff(t, first(c)) },
		},
		"an instance that vanishes": {launched: 1, after: func(t *testing.T, c *fixture.Cluster, nodes *cloud.Cloud) { nodes.Vanish(t, first(c)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := cluster.Source(t)
			test.options.Namespace = cluster.Name("clusters")
			hosted := fixture.New(test.options)
			if test.before != nil {
				test.before(hosted)
			}
			nodes := cloud.New(t, hosted)
			cluster.Must(t, hosted.Apply(t.Context(), api.Client))
			manager := nodes.Manage(t, api, model.Options{})
			manager.AwaitNodes(t)
			if test.after != nil {
				nodes.ExpectUntouched(t)
				test.after(t, hosted, nodes)
			}
			want := []int{test.launched, test.terminated}
			counted := func() error {
				if got := []int{len(nodes.Launched()), len(nodes.Terminated())}; !slices.Equal(got, want) {
					return fmt.Errorf("launched and terminated %v, want %v", got, want)
				}
				return nil
			}
			cluster.Eventually(t, counted)
			manager.AwaitNodes(t)
			manager.Operator.Settle(t)
			cluster.Must(t, counted())
			if actions := manager.Operator.Actions(); len(actions) > 0 {
				t.Errorf("the modelled operator did %q", actions)
			}
		})
	}
}
