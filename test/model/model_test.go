//go:build e2e

package model_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

func TestMain(m *testing.M) { cluster.Main(m) }

// Each way in which a restore can go wrong must make the model do harm, or the
// tests that rely on it prove nothing.
func TestModelActsAsHyperShiftWould(t *testing.T) {
	const pool = "hosted-pool-0"
	rollout := []string{
		"controller created Secret", "controller created Secret", "controller rolled out MachineDeployment",
		"janitor deleted Secret", "janitor expired Secret",
	}
	pause := func(until string) func(*fixture.Cluster) {
		return func(c *fixture.Cluster) {
			c.Remove("MachineDeployment", pool)
			_ = unstructured.SetNestedField(c.Get("NodePool", pool).Object, until, "spec", "pausedUntil")
		}
	}
	for name, test := range map[string]struct {
		change func(*fixture.Cluster)
		want   []string
	}{
		"a whole cluster":         {func(*fixture.Cluster) {}, nil},
		"no NodePool":             {func(c *fixture.Cluster) { c.Remove("NodePool", pool) }, []string{"janitor deleted Secret", "janitor deleted Secret"}},
		"no HostedCluster":        {func(c *fixture.Cluster) { c.Remove("HostedCluster", c.Name) }, []string{"janitor deleted Secret", "janitor expired Secret"}},
		"no MachineHealthCheck":   {func(c *fixture.Cluster) { c.Remove("MachineHealthCheck", pool) }, []string{"controller created MachineHealthCheck"}},
		"no tuning ConfigMap":     {func(c *fixture.Cluster) { c.Remove("ConfigMap", "nto-mc-"+pool) }, rollout},
		"no NodePool status":      {func(c *fixture.Cluster) { delete(c.Get("NodePool", pool).Object, "status") }, rollout},
		"no spec.config":          {func(c *fixture.Cluster) { c.Remove("ConfigMap", pool+"-config") }, nil},
		"paused with no machines": {pause(time.Now().Add(time.Hour).Format(time.RFC3339)), nil},
		"a pause that has ended":  {pause(time.Now().Format(time.RFC3339)), []string{"controller created MachineDeployment"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := cluster.Source(t)
			hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: []fixture.Pool{{Replicas: 3, Autoscaled: true, AutoRepair: true}}})
			test.change(hosted)
			cluster.Must(t, hosted.Apply(t.Context(), api.Client))
			operator := model.Start(t, api, model.Options{Namespaces: hosted.Namespaces()})
			operator.Settle(t)

			var got []string
			for _, action := range operator.Actions() {
				got = append(got, action[:strings.LastIndex(action, " ")])
			}
			slices.Sort(got)
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("actions (-want +got):\n%s", diff)
			}
		})
	}
}

// Creating the NodePool first is not enough while the cache lags.
func TestJanitorTrustsItsLaggingCache(t *testing.T) {
	t.Parallel()
	api := cluster.Source(t)
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	operator := model.Start(t, api, model.Options{Namespaces: hosted.Namespaces(), Lag: time.Hour})
	cluster.Must(t, hosted.Apply(t.Context(), api.Client))
	cluster.Eventually(t, func() error {
		if actions := operator.Actions(); len(actions) != 2 {
			return fmt.Errorf("want both Secrets deleted, got %q", actions)
		}
		return nil
	})
}
