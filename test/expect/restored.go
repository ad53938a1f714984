package expect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// The marks of a hold. They are spelled out, as held objects outlive a release.
const (
	HoldKey   = "hcp-dr.github.io/hold"
	shieldKey = "hcp-dr.github.io/nodePool"
	HeldLabel = "hcp-dr.github.io/held"
)

// notRestored reports whether a good restore leaves one of a fixture's objects
// out. Velero provisions a volume anew, and HyperShift makes etcd's StatefulSet.
func notRestored(obj *unstructured.Unstructured) bool {
	return slices.Contains([]string{"Pod", "VirtualMachineInstance", "PersistentVolume", "StorageClass", "StatefulSet", "Event"}, obj.GetKind()) || IsKubeVirtNode(obj)
}

// IsKubeVirtNode reports whether a fixture's object is part of a KubeVirt node, or
// the image cache. By default none comes back.
func IsKubeVirtNode(obj *unstructured.Unstructured) bool {
	infra, _, _ := unstructured.NestedString(obj.Object, "spec", "infrastructureRef", "kind")
	return infra == "KubevirtMachine" || obj.GetKind() == "KubevirtMachine" || obj.GetKind() == "VirtualMachine" ||
		obj.GetName() == fixture.BootImageCache || strings.HasSuffix(obj.GetName(), "-rhcos")
}

// Unharmed fails if the modelled operator has cost c a Secret or a node.
func Unharmed(t cluster.T, api *cluster.APIServer, operator *model.Operator, c *fixture.Cluster) {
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

// Restored fails unless every object of c is live with the data and the
// pause that it had.
func Restored(t cluster.T, api *cluster.APIServer, c *fixture.Cluster) {
	t.Helper()
	// HyperShift passes on a pause that the user gave the HostedCluster.
	passedOn := map[string]string{}
	if until := PauseOf(c.HostedCluster()); until != "" {
		passedOn["HostedControlPlane"], passedOn["Cluster"] = until, "true"
	}
	for _, want := range c.Objects {
		got := RestoredCopy(t, api, want)
		if got == nil || PauseOf(got) != "" && PauseOf(got) == passedOn[got.GetKind()] {
			continue
		}
		if PauseOf(got) != PauseOf(want) {
			t.Errorf("%s has the pause %q, want %q", cluster.KeyOf(want), PauseOf(got), PauseOf(want))
		}
	}
}

var privateKeys = regexp.MustCompile(`^hcp-dr.github.io/|velero.io/(must-include-additional-items|skip-from-backup|restore-status)`)

// RestoredCopy returns the live copy of an object, which must have its data and
// nothing that is only the plugin's or Velero's business. It is nil for an
// object that a restore leaves out.
func RestoredCopy(t cluster.T, api *cluster.APIServer, want *unstructured.Unstructured) *unstructured.Unstructured {
	t.Helper()
	if notRestored(want) {
		return nil
	}
	got := api.Live(t, want)
	if got == nil {
		t.Errorf("%s is missing", cluster.KeyOf(want))
		return nil
	}
	if !cmp.Equal(want.Object["data"], got.Object["data"]) {
		t.Errorf("%s has other data", cluster.KeyOf(want))
	}
	for _, keys := range []map[string]string{got.GetAnnotations(), got.GetLabels()} {
		for key := range keys {
			// Velero's own CSI action leaves this one on a PVC.
			if privateKeys.MatchString(key) && (got.GetKind() != "PersistentVolumeClaim" || key != velerov1.MustIncludeAdditionalItemAnnotation) {
				t.Errorf("%s still has %s", cluster.KeyOf(want), key)
			}
		}
	}
	return got
}

// PauseOf returns whatever pauses an object, or "".
func PauseOf(obj *unstructured.Unstructured) string {
	if paused, _, _ := unstructured.NestedBool(obj.Object, "spec", "paused"); paused {
		return "true"
	}
	until, _, _ := unstructured.NestedString(obj.Object, "spec", "pausedUntil")
	return until + obj.GetAnnotations()["cluster.x-k8s.io/paused"]
}

// Held fails unless the HostedCluster, its first pool and that pool's token are held.
func Held(t cluster.T, api *cluster.APIServer, c *fixture.Cluster) {
	t.Helper()
	pool := c.Pools[0]
	for _, obj := range []*unstructured.Unstructured{c.HostedCluster(), c.Get("NodePool", pool.Name), c.Get("Secret", pool.Token)} {
		if live := api.Live(t, obj); live == nil || live.GetAnnotations()[HoldKey]+live.GetAnnotations()[shieldKey] == "" {
			t.Fatalf("%s is not held", cluster.KeyOf(obj))
		}
	}
}
