package release

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// cacheLag is how long HyperShift's operator is given to see a new object. Its
// janitor deletes a Secret whose NodePool or HostedCluster it has not seen.
const cacheLag = 2 * time.Second

// Apply releases what the plan allows, and then lifts the pauses that HyperShift
// had copied from the holds, which it returns. It may wait up to two seconds
// first. After a failure, decide and apply again.
func (p Plan) Apply(ctx context.Context, c *kube.Client) ([]Pause, error) {
	if err := p.begin(ctx, c); err != nil {
		return nil, err
	}
	// Unpaused, each would bind a spare host to a Machine that still names the old one.
	if err := kube.Do(p.hostless, func(obj *unstructured.Unstructured) error { return c.Discard(ctx, obj) }); err != nil {
		return nil, err
	}
	for _, step := range steps(p.Release) {
		if err := kube.Do(step, func(o hold.Object) error { return lift(ctx, c, o) }); err != nil {
			return nil, err
		}
	}
	view := p.cluster.View
	if len(p.Release) > 0 {
		// HyperShift goes on copying a hold for as long as it sees it.
		var err error
		if view, err = p.cluster.WithFresh(ctx, c, followers...); err != nil {
			return nil, err
		}
	}
	pauses := StalePauses(view, time.Now())
	for _, pause := range pauses {
		if err := c.Edit(ctx, pause.Object, pause.Lift); err != nil {
			return nil, err
		}
	}
	return pauses, nil
}

// steps splits a release into what can be lifted at once: the objects of one
// resource. The last goes alone, since it carries the verdict.
func steps(held hold.Held) []hold.Held {
	var all []hold.Held
	for i, o := range held {
		if i == 0 || i == len(held)-1 || o.ID().GroupResource != held[i-1].ID().GroupResource {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], o)
	}
	return all
}

func lift(ctx context.Context, c *kube.Client, o hold.Object) error {
	return c.Edit(ctx, o.Unstructured, func(obj *unstructured.Unstructured) {
		// A restore that has started since may have taken the object over.
		if h, _ := hold.Of(obj); h == nil && o.Hold.Version == 0 || h != nil && h.Restore == o.Hold.Restore {
			hold.Lift(obj)
		}
	})
}

// begin notes the verdict on the object that is released last, so that a release
// which breaks off is not judged anew from half of the holds.
func (p Plan) begin(ctx context.Context, c *kube.Client) error {
	if len(p.Release) == 0 || p.Blocked() {
		return nil
	}
	now := time.Now()
	for _, o := range p.Release {
		if o.ID().GroupResource == hypershift.NodePools {
			if err := hold.ReturnPoolStatus(ctx, c, o.Unstructured); err != nil {
				return err
			}
		}
	}
	if len(p.Orphans) == 0 {
		last := p.Release[len(p.Release)-1]
		if err := c.Edit(ctx, last.Unstructured, func(obj *unstructured.Unstructured) {
			hold.MarkReleasing(obj, last.Hold.Restore, now, p.Lost)
		}); err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(janitorCacheWait(p.Release, time.Now())):
		return nil
	}
}

// janitorCacheWait returns how much longer the janitor may be unaware of the newest
// HostedCluster or NodePool.
func janitorCacheWait(held hold.Held, now time.Time) time.Duration {
	if !slices.ContainsFunc(held, func(o hold.Object) bool { return o.ID().GroupResource == hypershift.Secrets }) {
		return 0
	}
	var wait time.Duration
	for _, o := range held {
		if o.IsClusterOrPool() {
			// Since is exact but precedes the creation; the creation time is the
			// server's, rounded down to a second.
			wait = max(wait, o.Hold.Since.Add(cacheLag).Sub(now), o.GetCreationTimestamp().Add(cacheLag).Sub(now))
		}
	}
	return min(wait, cacheLag)
}
