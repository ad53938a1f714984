package model

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const clusterAPIPaused = "cluster.x-k8s.io/paused"

// reconcile is HyperShift's NodePool controller. A pool with no HostedCluster
// is inert. Only the pool's own pause stops it: the HostedCluster's does not.
func (o *Operator) reconcile(ctx context.Context, pool *unstructured.Unstructured) error {
	if pool.GetDeletionTimestamp() != nil {
		return o.deletePool(ctx, pool)
	}
	hosted := o.hostedClusterOf(pool)
	if hosted == nil {
		return nil
	}
	hash, err := o.hash(hosted, pool)
	if err != nil {
		return err
	}
	if text(pool, "status", "version") == "" {
		// The choice is made before the pause is looked at, and is for good.
		if err := o.annotate(ctx, pool, map[string]string{fixture.CanonicalImagesKey: "true"}); err != nil {
			return err
		}
	}
	if o.paused(pool) {
		scalable, err := o.getClusterAPI(ctx, fixture.ScalableKind(pool), planeOf(hosted), pool.GetName())
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		return o.annotate(ctx, scalable, map[string]string{clusterAPIPaused: "true"})
	}

	token, userData, err := o.reconcileSecrets(ctx, pool, hash)
	if err != nil {
		return err
	}
	_, reached := token.GetAnnotations()[fixture.IgnitionReachedKey]
	// An in-place pool's nodes fetch no token after their first.
	reached = reached || fixture.ScalableKind(pool) == "MachineSet" && fixture.Holds(pool, "ReachedIgnitionEndpoint")
	autoRepair, _, _ := unstructured.NestedBool(pool.Object, "spec", "management", "autoRepair")
	conditions := []map[string]any{fixture.Condition("ReachedIgnitionEndpoint", reached), fixture.Condition("AutorepairEnabled", autoRepair && reached)}
	// Without Cluster API every node is available, and a rollout ends at once.
	replicas, done := number(pool, "spec", "replicas"), true
	if platformOf(pool) != fixture.None {
		scalable, err := o.reconcileMachines(ctx, hosted, pool, userData.GetName(), autoRepair && reached)
		if err != nil {
			return err
		}
		replicas = number(scalable, "spec", "replicas")
		if o.opts.RealClusterAPI {
			available := number(scalable, "status", "availableReplicas")
			for _, kind := range []string{"Ready", "AllMachinesReady", "AllNodesHealthy"} {
				conditions = append(conditions, fixture.Condition(kind, available >= replicas))
			}
			replicas, done = available, rolledOut(scalable, hash)
		}
	}
	if done {
		err = o.annotate(ctx, pool, map[string]string{fixture.CurrentConfigKey: hash.Config, fixture.CurrentConfigVersionKey: hash.ConfigVersion})
		if err != nil {
			return err
		}
	}
	conditions = append(conditions, fixture.Condition("UpdatingConfig", pool.GetAnnotations()[fixture.CurrentConfigKey] != hash.Config))
	return o.setStatus(ctx, pool, map[string]any{"version": fixture.Version, "replicas": replicas}, conditions...)
}

// reconcileSecrets returns the pool's current Secrets. One that exists keeps
// its data; one that does not is made afresh, without ignition-reached.
func (o *Operator) reconcileSecrets(ctx context.Context, pool *unstructured.Unstructured, hash fixture.Hash) (token, userData *unstructured.Unstructured, err error) {
	token, userData = fixture.PoolSecrets(pool, hash)
	secrets := shelf{"Secret", token.GetNamespace()}
	if old := pool.GetAnnotations()[fixture.CurrentConfigVersionKey]; old != hash.ConfigVersion {
		outdated := []string{"token-"}
		if p := platformOf(pool); p != fixture.AWS && p != fixture.KubeVirt {
			outdated = append(outdated, "user-data-")
		}
		for _, prefix := range outdated {
			if err := o.retire(ctx, "controller", o.cache.get(key{secrets, prefix + pool.GetName() + "-" + old})); client.IgnoreNotFound(err) != nil {
				return nil, nil, err
			}
		}
	}
	for _, secret := range []*unstructured.Unstructured{token, userData} {
		if existing := o.cache.get(key{secrets, secret.GetName()}); existing == nil {
			err = o.create(ctx, secret)
		} else {
			*secret = *existing
			err = o.annotate(ctx, secret, map[string]string{fixture.NodePoolKey: pool.GetNamespace() + "/" + pool.GetName(), fixture.TokenExpiryKey: ""})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return token, userData, nil
}

func (o *Operator) hostedClusterOf(pool *unstructured.Unstructured) *unstructured.Unstructured {
	return o.cache.get(key{shelf{"HostedCluster", pool.GetNamespace()}, text(pool, "spec", "clusterName")})
}

func (o *Operator) hash(hosted, pool *unstructured.Unstructured) (fixture.Hash, error) {
	namespaces := []string{hosted.GetNamespace(), planeOf(hosted)}
	hash, err := fixture.ConfigHash(hosted, pool, slices.Concat(o.cache.list("Secret", namespaces...), o.cache.list("ConfigMap", namespaces...)))
	if err != nil {
		return hash, fmt.Errorf("%w: %w", errWaiting, err)
	}
	return hash, nil
}

func planeOf(hosted *unstructured.Unstructured) string {
	return fixture.ControlPlaneNamespace(hosted.GetNamespace(), hosted.GetName())
}

func platformOf(pool *unstructured.Unstructured) fixture.Platform {
	return fixture.Platform(text(pool, "spec", "platform", "type"))
}
