//go:build e2e

package e2e

import (
	"regexp"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The operator is modelled.
func TestBackupsCrossVeleroVersions(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{cluster.Velero114: cluster.Velero118, cluster.Velero118: cluster.Velero114} {
		t.Run("from "+from+" to "+to, func(t *testing.T) {
			t.Parallel()
			source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Version: from})
			target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Version: to, Prefix: source.Prefix})
			plugins := source.CLI(t, "plugin", "get")
			for _, kind := range []string{"BackupItemActionV2", "RestoreItemActionV2", "DeleteItemAction"} {
				if !regexp.MustCompile(`(?m)^hcp-dr.github.io/hypershift +` + kind + `$`).MatchString(plugins) {
					t.Errorf("Velero %s has not loaded our %s:\n%s", from, kind, plugins)
				}
			}

			// The plugin has to use all of Velero's private annotations: to add what
			// this list misses, to leave a boot image out, and for the pool's status.
			fleet := newGrownFleet(1, fixture.Options{Platform: fixture.KubeVirt}).apply(t, source.APIServer)
			hosted, spec := fleet[0], fleet.objectsBackup()
			spec.Spec.IncludedResources = []string{"hostedclusters.hypershift.openshift.io", "datavolumes.cdi.kubevirt.io", "persistentvolumeclaims"}
			backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
			archived := map[string]bool{}
			for _, object := range backup.Archive(t) {
				for key := range object.GetAnnotations() {
					archived[key] = true
				}
			}
			if got, want := archived[velerov1.SkipFromBackupAnnotation], from == cluster.Velero114; got != want {
				t.Errorf("the archive has objects marked to be left out: %t, want %t", got, want)
			}

			expectIntact := fleet.operate(t, target.APIServer)
			target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
			expectIntact()
			for _, obj := range hosted.Objects {
				if expect.IsKubeVirtNode(obj) && target.Live(t, obj) != nil {
					t.Errorf("%s was restored", cluster.KeyOf(obj))
				}
			}
		})
	}
}
