// Package model stands in for the parts of HyperShift's operator that can harm
// a restore: the secret janitor, the NodePool controller, and the pauses that
// the HostedCluster controller passes on. It follows HyperShift
// 4.22, except that it never stamps ignition-reached on the tokens
// of a restored cluster, which earlier releases do not do either.
//
//	operator := model.Start(t, target.APIServer, model.Options{Namespaces: hosted.Namespaces()})
//	target.Restore(t, restore)
//	operator.Settle(t)
package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// Options varies the operator.
type Options struct {
	// Namespaces are all that it watches: both of each hosted cluster's. They
	// need not exist yet.
	Namespaces []string
	// Lag is how late its cache learns of all but Secrets, which is the worst
	// case for the janitor. The default is 300 ms.
	Lag time.Duration
	// ControlPlane also plays a control plane and nodes that come up healthy
	// as soon as their HostedCluster is not paused.
	ControlPlane bool
	// RealClusterAPI leaves the Machines to Cluster API's own controllers, and
	// takes a pool's status and the end of its rollout from what those report.
	RealClusterAPI bool
	// RealPods leaves etcd's Pods to a real node. EtcdVersion is as for a fixture.
	RealPods    bool
	EtcdVersion string
	// Blocked is a HostedCluster that never gets a full reconcile, as one of an
	// unsupported release. It still passes a pause on, but lifts none.
	Blocked bool
}

// Operator is the running model.
type Operator struct {
	client client.Client
	opts   Options

	// mu is held for each round of work.
	mu    sync.Mutex
	cache *cache
	// secrets is the janitor's queue.
	secrets map[key]bool
	// stale is set by any change, and due by a pause that will end.
	stale   bool
	due     time.Time
	failure error
	actions []string

	stop func()
}

// errWaiting marks a wait for an input, which only a change can end.
var errWaiting = errors.New("waiting")

// Start runs the operator until t ends.
func Start(t cluster.T, api *cluster.APIServer, opts Options) *Operator {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	stop := func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	cache, err := newCache(ctx, api, opts.Namespaces, cmp.Or(opts.Lag, 300*time.Millisecond))
	cluster.Must(t, err)
	o := &Operator{client: api.Client, opts: opts, cache: cache, secrets: map[key]bool{}, stop: stop}
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(20 * time.Millisecond):
				o.round(ctx)
			}
		}
	})
	return o
}

// Stop ends the operator before its test does.
func (o *Operator) Stop() { o.stop() }

func (o *Operator) round(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, changed := range o.cache.advance() {
		o.stale = true
		if changed.kind == "Secret" {
			o.secrets[changed] = true
		}
	}
	if !o.due.IsZero() && time.Now().After(o.due) {
		o.stale, o.due = true, time.Time{}
	}
	if !o.stale {
		return
	}

	var failures []error
	for secret := range o.secrets {
		switch err := client.IgnoreNotFound(o.sweep(ctx, o.cache.get(secret))); {
		case err == nil:
			delete(o.secrets, secret)
		case !errors.Is(err, errWaiting):
			failures = append(failures, err)
		}
	}
	for _, pool := range o.cache.list("NodePool", o.opts.Namespaces...) {
		if err := o.reconcile(ctx, pool.DeepCopy()); !errors.Is(err, errWaiting) {
			failures = append(failures, err)
		}
	}
	for _, hosted := range o.cache.list("HostedCluster", o.opts.Namespaces...) {
		failures = append(failures, o.reconcileHosted(ctx, hosted))
		if o.opts.ControlPlane {
			failures = append(failures, o.bringUp(ctx, hosted))
		}
	}
	// A write from a lagging cache conflicts, and is tried again.
	o.failure = errors.Join(failures...)
	o.stale = o.failure != nil
}

// Settle waits until the operator has seen every change and has nothing left
// to do. What it has not harmed by then, it will not harm.
func (o *Operator) Settle(t cluster.T) {
	t.Helper()
	cluster.Eventually(t, func() error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.stale {
			return fmt.Errorf("the modelled operator is busy: %w", o.failure)
		}
		return o.cache.current(t.Context())
	})
}

// Actions lists, in order, what the operator has created, deleted, expired or
// rolled out, such as "janitor deleted Secret clusters-a/token-a-1234abcd".
// After a harmless restore it holds at most new MachineHealthChecks.
func (o *Operator) Actions() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.actions)
}

// record notes an action unless it failed, and returns its error.
func (o *Operator) record(action string, object *unstructured.Unstructured, err error) error {
	if err == nil {
		o.actions = append(o.actions, fmt.Sprint(action, " ", object.GetKind(), " ", client.ObjectKeyFromObject(object)))
	}
	return err
}
