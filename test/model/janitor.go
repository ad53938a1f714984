package model

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// sweep is HyperShift's secret janitor. It runs when a Secret changes, trusts
// its cache, and heeds no pause.
func (o *Operator) sweep(ctx context.Context, secret *unstructured.Unstructured) error {
	if secret == nil {
		return nil
	}
	name := secret.GetName()
	owner, owned := secret.GetAnnotations()[fixture.NodePoolKey]
	if !owned || !strings.HasPrefix(name, "token") && !strings.HasPrefix(name, "user-data") {
		return nil
	}
	namespace, poolName, _ := strings.Cut(owner, "/")
	pool := o.cache.get(key{shelf{"NodePool", namespace}, poolName})
	if pool == nil {
		if secret.GetLabels()["hypershift.openshift.io/managed-by-karpenter"] == "true" {
			return nil
		}
		return o.record("janitor deleted", secret, o.client.Delete(ctx, secret))
	}
	hosted := o.hostedClusterOf(pool)
	if hosted == nil || hosted.GetDeletionTimestamp() != nil {
		return o.retire(ctx, "janitor", secret)
	}
	if platformOf(pool) == fixture.KubeVirt {
		return nil
	}
	hash, err := o.hash(hosted, pool)
	if err != nil {
		return err
	}
	if suffix := poolName + "-" + hash.ConfigVersion; name == "token-"+suffix || name == "user-data-"+suffix {
		return nil
	}
	return o.retire(ctx, "janitor", secret)
}

// retire deletes a user-data Secret, and gives a token two hours to live.
func (o *Operator) retire(ctx context.Context, who string, secret *unstructured.Unstructured) error {
	if secret == nil {
		return nil
	}
	if !strings.HasPrefix(secret.GetName(), "token") {
		return o.record(who+" deleted", secret, o.client.Delete(ctx, secret))
	}
	if _, expiring := secret.GetAnnotations()[fixture.TokenExpiryKey]; expiring {
		return nil
	}
	expiry := time.Now().Add(2 * time.Hour).UTC().Format(time.RFC3339)
	return o.record(who+" expired", secret, o.annotate(ctx, secret, map[string]string{fixture.TokenExpiryKey: expiry}))
}
