//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

const janitorPools = 5

// restoreUnderJanitor backs up a cluster whose pools have grown past their
// minimum, and restores it where the modelled operator runs.
func restoreUnderJanitor(t *testing.T, pluginAtBackup, pluginAtRestore bool) (*fixture.Cluster, *cluster.Velero, *model.Operator, fixture.Survivors) {
	t.Helper()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: !pluginAtBackup})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: !pluginAtRestore, Prefix: source.Prefix})
	pools := fixture.Pools(janitorPools, fixture.Pool{Replicas: 3, Autoscaled: true, AutoRepair: true})
	pools[0].InPlace = true
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Pools: pools}).RetainVolumes()
	// HyperShift's documented backup omits these, and leaves them to the operator.
	for _, pool := range hosted.Pools {
		hosted.Remove("MachineHealthCheck", pool.Name)
	}
	cluster.Must(t, hosted.Apply(t.Context(), source.Client))
	backup := source.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)

	model.PretendToFill(t, target.APIServer, hosted.ControlPlaneNamespace)
	operator := model.Start(t, target.APIServer, model.Options{Namespaces: hosted.Namespaces()})
	target.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}).Expect(t, velerov1.RestorePhaseCompleted)
	operator.Settle(t)
	survivors, err := hosted.Survivors(t.Context(), target.Client)
	cluster.Must(t, err)
	return hosted, target, operator, survivors
}

func TestModelledJanitorDeletesSecretsRestoredByVeleroAlone(t *testing.T) {
	t.Parallel()
	hosted, _, operator, survivors := restoreUnderJanitor(t, false, false)
	if want := (fixture.Survivors{SameSize: janitorPools}); survivors != want {
		t.Errorf("survivors are %+v, want %+v", survivors, want)
	}
	actions := operator.Actions()
	for _, pool := range hosted.Pools {
		if want := "janitor deleted Secret " + hosted.ControlPlaneNamespace + "/" + pool.Token; !slices.Contains(actions, want) {
			t.Errorf("want %q among %q", want, actions)
		}
	}
	if slices.ContainsFunc(actions, func(action string) bool { return strings.Contains(action, "MachineHealthCheck") }) {
		t.Errorf("a pool got a MachineHealthCheck without having ignited: %q", actions)
	}
}

func TestModelledJanitorSparesSecretsRestoredWithThePlugin(t *testing.T) {
	t.Parallel()
	for name, pluginAtBackup := range map[string]bool{"backup with the plugin": true, "backup without it": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosted, target, operator, survivors := restoreUnderJanitor(t, pluginAtBackup, true)
			const all = janitorPools
			if want := (fixture.Survivors{Tokens: all, UserData: all, Ignited: all, AutoRepair: all, SameSize: all, SameConfig: all}); survivors != want {
				t.Errorf("survivors are %+v, want %+v", survivors, want)
			}

			var harmless []string
			created := target.Requests(t).Created()
			for _, pool := range hosted.Pools {
				harmless = append(harmless, "controller created MachineHealthCheck "+hosted.ControlPlaneNamespace+"/"+pool.Name)
				poolAt := slices.Index(created, cluster.Key("nodepools.hypershift.openshift.io", hosted.Namespace, pool.Name))
				for _, secret := range []string{pool.Token, pool.UserData} {
					if secretAt := slices.Index(created, cluster.Key("secrets", hosted.ControlPlaneNamespace, secret)); poolAt < 0 || secretAt < poolAt {
						t.Errorf("Secret %s was created in place %d, and its NodePool in place %d", secret, secretAt, poolAt)
					}
				}
			}
			if actions := slices.Sorted(slices.Values(operator.Actions())); !slices.Equal(actions, harmless) {
				t.Errorf("the operator did %q, want only %q", actions, harmless)
			}

			for _, object := range hosted.Objects {
				live, err := fixture.Live(t.Context(), target.Client, object)
				cluster.Must(t, err)
				if live == nil {
					continue
				}
				live.SetManagedFields(nil)
				content, err := live.MarshalJSON()
				cluster.Must(t, err)
				for _, trace := range []string{`"hcp-dr.github.io/`, `"pausedUntil"`, `"cluster.x-k8s.io/paused"`, `"velero.io/restore-status"`} {
					if strings.Contains(string(content), trace) {
						t.Errorf("%s %s still has %s", live.GetKind(), live.GetName(), trace)
					}
				}
			}
		})
	}
}
