package model

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// reconcileHosted is the part of HyperShift's HostedCluster controller that
// pauses. A paused HostedCluster pauses its HostedControlPlane and its Cluster.
// Only a full reconcile lifts those, and that also creates a missing Cluster.
func (o *Operator) reconcileHosted(ctx context.Context, hosted *unstructured.Unstructured) error {
	paused := o.paused(hosted)
	if hosted.GetDeletionTimestamp() != nil || !paused && o.opts.Blocked {
		return nil
	}
	plane := o.cache.get(key{shelf{"HostedControlPlane", planeOf(hosted)}, hosted.GetName()})
	if plane == nil {
		return nil
	}
	if until := text(hosted, "spec", "pausedUntil"); until != text(plane, "spec", "pausedUntil") {
		value := "null"
		if until != "" {
			value = fmt.Sprintf("%q", until)
		}
		if err := o.patchSpec(ctx, plane, "pausedUntil", value); err != nil {
			return err
		}
	}
	if platformOf(hosted) == fixture.None {
		return nil
	}

	cluster := o.cache.get(key{shelf{"Cluster", planeOf(hosted)}, text(hosted, "spec", "infraID")})
	if cluster == nil {
		if paused {
			return nil
		}
		return o.createCluster(ctx, hosted)
	}
	if is, _, _ := unstructured.NestedBool(cluster.Object, "spec", "paused"); is != paused {
		return o.patchSpec(ctx, cluster, "paused", map[bool]string{true: "true", false: "null"}[paused])
	}
	return nil
}

func (o *Operator) createCluster(ctx context.Context, hosted *unstructured.Unstructured) error {
	resource, served := o.cache.resources["Cluster"]
	if !served {
		return nil
	}
	cluster := fixture.New(fixture.Options{
		Namespace: hosted.GetNamespace(), Name: hosted.GetName(), InfraID: text(hosted, "spec", "infraID"),
		Platform: platformOf(hosted), ClusterAPIVersion: resource.Version,
	}).All("Cluster")[0]
	return client.IgnoreAlreadyExists(o.create(ctx, cluster))
}

// patchSpec sets one field to a JSON value.
func (o *Operator) patchSpec(ctx context.Context, object *unstructured.Unstructured, field, value string) error {
	return client.IgnoreNotFound(o.client.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{%q:%s}}`, field, value))))
}
