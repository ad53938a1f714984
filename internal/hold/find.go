package hold

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Object is a live object and its hold. A Secret comes without its data.
type Object struct {
	*unstructured.Unstructured
	Hold Hold
}

// ID names the object.
func (o Object) ID() ordering.ID { return ordering.IDOf(o.Unstructured) }

// IsClusterOrPool reports whether it is a HostedCluster or NodePool, whose hold HyperShift passes on to the rest.
func (o Object) IsClusterOrPool() bool { return isClusterOrPool(o.ID().GroupResource) }

func isClusterOrPool(resource schema.GroupResource) bool {
	return resource == hypershift.HostedClusters || resource == hypershift.NodePools
}

// Held is all that is held of one hosted cluster, in the order of release.
type Held []Object

// Among returns the objects that carry any mark of a hold. One that has lost its
// annotation has the zero Hold.
func Among(objects []*unstructured.Unstructured) (Held, error) {
	var held Held
	for _, obj := range objects {
		if !IsHeld(obj) {
			continue
		}
		h, err := Of(obj)
		if err != nil {
			return nil, fmt.Errorf("%w (%w)", err, operation.ErrFinal)
		}
		held = append(held, Object{obj, *cmp.Or(h, &Hold{})})
	}
	held.Sort()
	return held, nil
}

// Find returns what is held of the cluster with this control plane, without reading the rest of it.
func Find(ctx context.Context, c *kube.Client, controlPlane string) (Held, error) {
	var all []*unstructured.Unstructured
	for _, p := range pauses {
		list, namespace := c.AllMetadata, controlPlane
		if isClusterOrPool(p.resource) {
			list, namespace = c.All, ""
		}
		objects, err := list(ctx, p.resource, namespace)
		if err != nil {
			return nil, err
		}
		for _, obj := range objects {
			cluster, pool := hypershift.Cluster{Unstructured: obj}, hypershift.Pool{Unstructured: obj}
			if namespace != "" || p.resource == hypershift.HostedClusters && cluster.ControlPlane() == controlPlane ||
				p.resource == hypershift.NodePools && pool.ControlPlane() == controlPlane {
				all = append(all, obj)
			}
		}
	}
	return Among(all)
}

// Sort puts the objects in the order of release.
func (held Held) Sort() {
	rank := map[schema.GroupResource]int{}
	for i, p := range pauses {
		rank[p.resource] = i
	}
	slices.SortFunc(held, func(a, b Object) int {
		x, y := a.ID(), b.ID()
		return cmp.Or(cmp.Compare(rank[x.GroupResource], rank[y.GroupResource]), x.Compare(y))
	})
}

// Since returns when the newest hold was placed.
func (held Held) Since() time.Time {
	var newest time.Time
	for _, o := range held {
		if o.Hold.Since.After(newest) {
			newest = o.Hold.Since
		}
	}
	return newest
}
