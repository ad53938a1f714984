package release

import (
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// ownerOf returns the HostedCluster or NodePool that was held when o was created, or nil.
func ownerOf(c *live.Cluster, o hold.Object) *unstructured.Unstructured {
	switch {
	case !o.Hold.OwnerHeld:
		return nil
	case o.ID().GroupResource == hypershift.HostedControlPlanes, o.ID().GroupResource == hypershift.Clusters:
		return c.Cluster.Unstructured
	}
	return c.Object(c.PoolID(hosted.PoolOf(o.Unstructured)))
}

// holdsIncludingUnmarked returns the cluster's holds, with any that has lost both its label
// and its annotation but is still in effect.
func holdsIncludingUnmarked(c *live.Cluster, now time.Time) hold.Held {
	held := slices.Clone(c.Holds)
	if len(held) == 0 || !held[len(held)-1].Hold.Releasing.IsZero() {
		return held
	}
	for _, o := range c.Holds {
		owner := ownerOf(c, o)
		if owner != nil && hold.InEffect(owner, now) &&
			!slices.ContainsFunc(held, func(h hold.Object) bool { return h.Unstructured == owner }) {
			held = append(held, hold.Object{Unstructured: owner})
		}
	}
	held.Sort()
	return held
}

// lost returns the holds of the HostedCluster and its NodePools that are over.
// One that lapsed after the last object of a whole cluster came did no harm.
func lost(c *live.Cluster, held hold.Held, now time.Time, whole bool) []string {
	var all []string
	note := func(obj *unstructured.Unstructured, how string) {
		all = append(all, fmt.Sprintf("the hold on %s %s/%s %s", obj.GetKind(), obj.GetNamespace(), obj.GetName(), how))
	}
	for _, o := range held {
		if owner := ownerOf(c, o); owner != nil && !hold.IsHeld(owner) && !hold.InEffect(owner, now) {
			note(owner, "was overwritten")
		}
		if !o.IsClusterOrPool() {
			continue
		}
		end, err := time.Parse(time.RFC3339, hypershift.PausedUntil(o.Unstructured))
		switch {
		case o.Hold.Lapsed:
			note(o.Unstructured, "had ended before this restore took it over")
		case hold.InEffect(o.Unstructured, now):
		case err != nil:
			note(o.Unstructured, "was overwritten")
		case !whole || !end.After(lastArrival(c, held)):
			note(o.Unstructured, "lapsed at "+end.Format(time.RFC3339))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// lastArrival returns when a restore last held or created one of the cluster's
// objects. The holds alone do not tell: what HyperShift has made meanwhile gets none.
func lastArrival(c *live.Cluster, held hold.Held) time.Time {
	last := held.Since()
	for _, id := range c.Members {
		if obj := c.Object(id); obj != nil && obj.GetLabels()[velerov1.RestoreNameLabel] != "" &&
			obj.GetCreationTimestamp().After(last) {
			last = obj.GetCreationTimestamp().Time
		}
	}
	return last
}
