//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// notRestored reports whether a good restore leaves one of a fixture's objects
// out. Velero provisions a volume anew.
func notRestored(obj *unstructured.Unstructured) bool {
	return slices.Contains([]string{"Pod", "VirtualMachineInstance", "PersistentVolume", "StorageClass"}, obj.GetKind()) || isBootImage(obj)
}

func isBootImage(obj *unstructured.Unstructured) bool {
	return obj.GetName() == fixture.BootImageCache || strings.HasSuffix(obj.GetName(), "-rhcos")
}

// wantUnharmed fails if the modelled operator has cost c a Secret or a node.
func wantUnharmed(t *testing.T, api *cluster.APIServer, operator *model.Operator, c *fixture.Cluster) {
	t.Helper()
	operator.Settle(t)
	got, err := c.Survivors(t.Context(), api.Client)
	cluster.Must(t, err)
	n, scaled := len(c.Pools), len(c.Pools)
	if c.Platform == fixture.None {
		scaled = 0
	}
	if got.Tokens != n || got.UserData != n || got.Ignited != n || got.SameSize != scaled || got.SameConfig != scaled {
		t.Errorf("of %d pools, survivors are %+v; the operator did %q", n, got, operator.Actions())
	}
}

// wantBackWhole fails unless every object of c is live with the data and the
// pause that it had.
func wantBackWhole(t *testing.T, api *cluster.APIServer, c *fixture.Cluster) {
	t.Helper()
	for _, want := range c.Objects {
		if got := restoredCopy(t, api, want); got != nil && pauseOf(got) != pauseOf(want) {
			t.Errorf("%s has the pause %q, want %q", archiveKey(want), pauseOf(got), pauseOf(want))
		}
	}
}

var privateKeys = regexp.MustCompile(`^hcp-dr.github.io/|velero.io/(must-include-additional-items|skip-from-backup|restore-status)`)

// restoredCopy returns the live copy of an object, which must have its data and
// nothing that is only the plugin's or Velero's business. It is nil for an
// object that a restore leaves out.
func restoredCopy(t *testing.T, api *cluster.APIServer, want *unstructured.Unstructured) *unstructured.Unstructured {
	t.Helper()
	if notRestored(want) {
		return nil
	}
	got := liveCopy(t, api, want)
	if got == nil {
		t.Errorf("%s is missing", archiveKey(want))
		return nil
	}
	if !cmp.Equal(want.Object["data"], got.Object["data"]) {
		t.Errorf("%s has other data", archiveKey(want))
	}
	for _, keys := range []map[string]string{got.GetAnnotations(), got.GetLabels()} {
		for key := range keys {
			if privateKeys.MatchString(key) {
				t.Errorf("%s still has %s", archiveKey(want), key)
			}
		}
	}
	return got
}

// pauseOf returns whatever pauses an object, or "".
func pauseOf(obj *unstructured.Unstructured) string {
	if paused, _, _ := unstructured.NestedBool(obj.Object, "spec", "paused"); paused {
		return "true"
	}
	return textAt(obj, "spec", "pausedUntil") + obj.GetAnnotations()["cluster.x-k8s.io/paused"]
}

func wantHeld(t *testing.T, api *cluster.APIServer, c *fixture.Cluster) {
	t.Helper()
	pool := c.Pools[0]
	for _, obj := range []*unstructured.Unstructured{c.HostedCluster(), c.Get("NodePool", pool.Name), c.Get("Secret", pool.Token)} {
		if live := liveCopy(t, api, obj); live == nil || !hold.IsHeld(live) {
			t.Fatalf("%s is not held", archiveKey(obj))
		}
	}
}
