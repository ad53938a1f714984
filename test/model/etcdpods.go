package model

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// StartEtcdPods plays, until t ends, the StatefulSet controller and the kubelet
// of an etcd with one member: it brings back the fixture's Pod, ready. While a
// rollback's template is in place, the Pod only reports success, and no data moves.
func StartEtcdPods(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster) {
	Repeat(t, "Pods of etcd", func(ctx context.Context) error {
		var set appsv1.StatefulSet
		err := api.Client.Get(ctx, client.ObjectKey{Namespace: hosted.ControlPlaneNamespace, Name: "etcd"}, &set)
		if err != nil || *set.Spec.Replicas == 0 {
			return err
		}
		member := hosted.Get("Pod", "etcd-0").DeepCopy()
		switch live, err := fixture.Live(ctx, api.Client, member); {
		case live != nil && live.GetDeletionTimestamp() != nil:
			return api.Client.Delete(ctx, live, client.GracePeriodSeconds(0))
		case live != nil || err != nil:
			return err
		case set.Spec.Template.Labels["hcp-dr.github.io/etcd-fill"] != "":
			return fixture.PretendToFillMember(ctx, api.Client, &set, 0)
		}
		return (&fixture.Cluster{Objects: []*unstructured.Unstructured{member}}).Apply(ctx, api.Client)
	})
}
