package hold

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/operation"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/phase"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Object is a live object and its hold. A Secret comes without its data.
type Object struct {
	*unstructured.Unstructured
	Hold Hold
}

// ID names the object.
func (o Object) ID() ordering.ID { return ordering.IDOf(o.Unstructured) }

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

// Find is a quick look, by label, at what is held of the cluster with this control plane.
func Find(ctx context.Context, c *kube.Client, controlPlane string) (Held, error) {
	var all []*unstructured.Unstructured
	for _, p := range pauses {
		namespace := controlPlane
		if p.resource.Group == hypershift.Group {
			namespace = ""
		}
		objects, err := c.AllMetadata(ctx, p.resource, namespace, client.MatchingLabels{hypershift.HeldLabel: controlPlane})
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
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

// Running returns a Restore, other than except, that holds part of the cluster
// and whose release Velero will still poll, or nil.
func (held Held) Running(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, phase.IsRunning)
}

// Creating is Running for a Restore that is still creating objects. One restore
// waits for another only that long, or two would wait for each other.
func (held Held) Creating(ctx context.Context, c *kube.Client, except Owner) (*Owner, error) {
	return held.ownerIn(ctx, c, except, func(p velerov1.RestorePhase) bool { return p == velerov1.RestorePhaseInProgress })
}

func (held Held) ownerIn(ctx context.Context, c *kube.Client, except Owner, counts func(velerov1.RestorePhase) bool) (*Owner, error) {
	asked := map[Owner]bool{except: true, {}: true}
	for _, o := range held {
		owner := o.Hold.Restore
		if asked[owner] {
			continue
		}
		asked[owner] = true
		var restore velerov1.Restore
		err := c.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: owner.Name}, &restore)
		if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("reading Restore %s/%s, which holds %s: %w", owner.Namespace, owner.Name, o.ID(), err)
		}
		if err == nil && restore.UID == owner.UID && counts(restore.Status.Phase) {
			return &owner, nil
		}
	}
	return nil, nil
}
