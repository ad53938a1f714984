package hold

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// cacheLag is how long HyperShift's operator is given to see a new object. Its
// janitor deletes a Secret whose NodePool or HostedCluster it has not seen.
const cacheLag = 2 * time.Second

// Plan is what can be released of a cluster, and why the rest cannot.
type Plan struct {
	Release Held
	// Blockers keep the whole cluster held, as releasing it would cost nodes or
	// their tokens.
	Blockers []string
	// Orphans say which objects stay held or shielded for want of their owner.
	Orphans []string
}

// Plan decides what to release, and writes nothing. With allowNewNodes there
// are no Blockers.
func (held Held) Plan(ctx context.Context, c *kube.Client, allowNewNodes bool) (Plan, error) {
	p := planner{client: c, known: map[ordering.ID]*unstructured.Unstructured{}}
	for _, o := range held {
		p.known[o.ID()] = o.Unstructured
	}
	var plan Plan
	if !allowNewNodes {
		plan.Blockers = p.blockers(ctx, held)
	}
	if len(plan.Blockers) > 0 {
		return plan, p.err
	}
	reported := map[string]bool{}
	for _, o := range held {
		reason := p.orphaned(ctx, o)
		if reason == "" {
			plan.Release = append(plan.Release, o)
		} else if !reported[reason] {
			reported[reason] = true
			plan.Orphans = append(plan.Orphans, reason)
		}
	}
	return plan, p.err
}

// planner reads each object once. After an error it reads no more, and its
// verdicts mean nothing.
type planner struct {
	client *kube.Client
	known  map[ordering.ID]*unstructured.Unstructured
	err    error
}

func (p *planner) find(ctx context.Context, id ordering.ID) *unstructured.Unstructured {
	obj, ok := p.known[id]
	if !ok && p.err == nil {
		obj, p.err = p.client.Find(ctx, id)
		p.known[id] = obj
	}
	return obj
}

func clusterOf(pool *unstructured.Unstructured) ordering.ID {
	return ordering.NewID(hypershift.HostedClusters, pool.GetNamespace(), hypershift.Pool{Unstructured: pool}.ClusterName())
}

func (p *planner) blockers(ctx context.Context, held Held) []string {
	var blockers []string
	hadNodes := false
	for _, o := range held.of(hypershift.NodePools) {
		pool := PoolBefore(o.Unstructured)
		cluster := p.find(ctx, clusterOf(o.Unstructured))
		if cluster != nil && cluster.GetDeletionTimestamp() != nil {
			return nil // a hold would only hang the deletion
		}
		if cluster == nil || pool.Nodes() == 0 {
			continue
		}
		hadNodes = true
		// What a pool includes, HyperShift would make anew: a MachineDeployment at
		// the autoscaler's minimum, or a token that no node has used.
		for _, edge := range ordering.Edges(o.ID(), pool.Unstructured) {
			if edge.From == o.ID() && edge.Relation == ordering.Includes && !edge.Optional && p.find(ctx, edge.To) == nil {
				blockers = append(blockers, fmt.Sprintf("NodePool %s/%s had %d nodes, but %s is missing", pool.GetNamespace(), pool.GetName(), pool.Nodes(), edge.To))
			}
		}
	}
	if !hadNodes {
		return nil
	}
	for _, cluster := range held.of(hypershift.HostedClusters) {
		for _, input := range cluster.Hold.HashInputs {
			id := ordering.ID{Namespace: input.Namespace, Name: input.Name}
			id.Resource = input.Resource
			if p.find(ctx, id) == nil {
				blockers = append(blockers, fmt.Sprintf("%s fed the pools' config hash, and is missing", id))
			}
		}
	}
	return blockers
}

// orphaned returns why an object must stay held, or "".
func (p *planner) orphaned(ctx context.Context, o Object) string {
	pool := o.Unstructured
	switch o.ID().GroupResource {
	case hypershift.NodePools:
	case hypershift.Secrets:
		edges := ordering.Edges(o.ID(), o.Unstructured)
		if len(edges) == 0 {
			return ""
		}
		if pool = p.find(ctx, edges[0].To); pool == nil {
			return fmt.Sprintf("%s is missing, so its token and user-data Secrets in %s stay shielded", edges[0].To, o.GetNamespace())
		}
	default:
		return ""
	}
	if cluster := clusterOf(pool); p.find(ctx, cluster) == nil {
		return fmt.Sprintf("%s is missing, so its NodePools stay held and their Secrets shielded", cluster)
	}
	return ""
}

// Apply releases what the plan allows. It may wait up to two seconds first. It
// is safe to run again after a failure.
func (plan Plan) Apply(ctx context.Context, c *kube.Client) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(plan.Release.unseenFor(time.Now())):
	}
	for _, o := range plan.Release.of(hypershift.NodePools) {
		if err := ReturnPoolStatus(ctx, c, o.Unstructured); err != nil {
			return err
		}
	}
	for _, o := range plan.Release {
		err := c.Edit(ctx, o.Unstructured, func(obj *unstructured.Unstructured) {
			// A restore that has started since may have taken the object over.
			if h, _ := Of(obj); h != nil && h.Restore == o.Hold.Restore {
				Undo(obj)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unseenFor returns how much longer the janitor may be unaware of the newest
// HostedCluster or NodePool.
func (held Held) unseenFor(now time.Time) time.Duration {
	var wait time.Duration
	if len(held.of(hypershift.Secrets)) == 0 {
		return 0
	}
	for _, o := range held {
		if o.ID().Group == hypershift.Group {
			// Since is exact but precedes the creation; the creation time is the
			// server's, rounded down to a second.
			wait = max(wait, o.Hold.Since.Add(cacheLag).Sub(now), o.GetCreationTimestamp().Add(cacheLag).Sub(now))
		}
	}
	return min(wait, cacheLag)
}
