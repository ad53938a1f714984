// Package job runs a command that writes to hosted clusters. Once a person has
// agreed to a plan, it locks the clusters, plans again, and goes ahead only where
// the plan is still the one that was agreed. It also has the one way to run steps, and to wait.
package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Plan is what a command will do, and afterwards what it did.
type Plan interface {
	// Terms returns, for each cluster that the command would change, the facts that
	// a person agrees to. They must not vary with the time of day.
	Terms() map[types.NamespacedName][]string
	// Refuse takes a cluster out of the plan.
	Refuse(cluster types.NamespacedName, code report.Code, message, remedy string)
}

// Work is a command. Its state is on the objects, so a Plan finds what a killed Run left.
type Work[P Plan] interface {
	// Plan only reads.
	Plan(context.Context) (P, error)
	// Run changes the clusters that the plan has terms for, and puts the outcome in it.
	Run(context.Context, P) error
}

// Follower is Work that goes on to watch, without the locks, what it has begun.
type Follower[P Plan] interface{ Follow(context.Context, P) }

// Run carries out the plan that was agreed, and returns the outcome. The timeout
// counts from the second plan on.
func Run[P Plan](ctx context.Context, l Locker, work Work[P], agreed P, timeout time.Duration) (plan P, err error) {
	terms := agreed.Terms()
	kept, others, err := l.takeAll(ctx, slices.Collect(maps.Keys(terms)))
	release := sync.OnceFunc(func() { kept.release(ctx) })
	defer release()
	if err == nil {
		plan, err = work.Plan(kept.ctx)
	}
	if err != nil {
		return plan, fmt.Errorf("nothing was changed: %w", err)
	}
	for cluster, now := range plan.Terms() {
		before, wasAgreed := terms[cluster]
		added := slices.DeleteFunc(now, func(term string) bool { return slices.Contains(before, term) })
		if other, locked := others[cluster]; locked {
			plan.Refuse(cluster, report.ClusterLocked, other.Error(), WhileLocked)
		} else if !wasAgreed || len(added) > 0 {
			plan.Refuse(cluster, report.PlanChanged,
				"has changed since the plan was shown. New in the plan: "+report.Some(added),
				"run the command again, and read the new plan")
		}
	}
	if len(plan.Terms()) == 0 {
		return plan, nil
	}

	deadline, late := time.Now().Add(timeout), fmt.Errorf("--timeout of %s has passed", timeout)
	writing, cancel := context.WithDeadlineCause(kept.ctx, deadline, late)
	defer cancel()
	err = work.Run(writing, plan)
	release()
	if follower, follows := work.(Follower[P]); follows && err == nil {
		following, cancel := context.WithDeadlineCause(ctx, deadline, late)
		defer cancel()
		follower.Follow(following, plan)
	}
	return plan, err
}

// takeAll returns the locks that it got, even with an error, and who has the others.
func (l Locker) takeAll(
	ctx context.Context, clusters []types.NamespacedName,
) (*locks, map[types.NamespacedName]LockedError, error) {
	var mu sync.Mutex
	kept, others := keep(ctx), map[types.NamespacedName]LockedError{}
	if l.None {
		return kept, others, nil
	}
	err := kube.Do(clusters, func(cluster types.NamespacedName) error {
		held, err := l.take(ctx, cluster)
		mu.Lock()
		defer mu.Unlock()
		if other, locked := errors.AsType[LockedError](err); locked {
			others[cluster] = other
			return nil
		}
		kept.add(held)
		return err
	})
	return kept, others, err
}

// TermsOf returns the warnings among some findings, as terms.
func TermsOf(findings report.Findings) (terms []string) {
	for _, finding := range findings {
		if finding.Severity == report.Warning {
			terms = append(terms, fmt.Sprintf("the warning %s on %s", finding.Code, finding.Object))
		}
	}
	return terms
}
