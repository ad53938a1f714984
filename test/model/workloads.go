package model

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// StartWorkloads plays, for one hosted cluster and until t ends, what a fence
// waits for. As kube-controller-manager and a kubelet would, it gives each
// Deployment with replicas a running Pod, and ends the Pods of a Deployment or
// StatefulSet with none. As HyperShift does, it reports the HostedCluster's
// pause in the condition ReconciliationActive.
func StartWorkloads(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster) {
	ReportPauses(t, api, hosted)
	Repeat(t, "workloads", func(ctx context.Context) error { return scalePods(ctx, api.Client, hosted.ControlPlaneNamespace) })
}

// ReportPauses is only HyperShift's part of StartWorkloads.
func ReportPauses(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster) {
	Repeat(t, "report of pauses", func(ctx context.Context) error { return reportPause(ctx, api.Client, hosted) })
}

func reportPause(ctx context.Context, c client.Client, hosted *fixture.Cluster) error {
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, "HostedCluster"))
	if err := c.Get(ctx, client.ObjectKey{Namespace: hosted.Namespace, Name: hosted.Name}, live); err != nil {
		return err
	}
	const condition = "ReconciliationActive"
	conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
	i := slices.IndexFunc(conditions, func(c any) bool { return c.(map[string]any)["type"] == condition })
	active := text(live, "spec", "pausedUntil") == ""
	if i < 0 || fixture.Holds(live, condition) == active {
		return nil
	}
	conditions[i].(map[string]any)["status"] = map[bool]string{true: "True", false: "False"}[active]
	if err := unstructured.SetNestedSlice(live.Object, conditions, "status", "conditions"); err != nil {
		return err
	}
	return c.Status().Update(ctx, live)
}

func scalePods(ctx context.Context, c client.Client, namespace string) error {
	var deployments appsv1.DeploymentList
	var sets appsv1.StatefulSetList
	var pods corev1.PodList
	for _, list := range []client.ObjectList{&deployments, &sets, &pods} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return err
		}
	}
	stopped, running := map[string]bool{}, map[string]bool{}
	for _, d := range deployments.Items {
		stopped[d.Spec.Template.Labels["app"]] = *d.Spec.Replicas == 0
	}
	for _, s := range sets.Items {
		stopped[s.Spec.Template.Labels["app"]] = *s.Spec.Replicas == 0
	}
	for _, pod := range pods.Items {
		running[pod.Labels["app"]] = true
		if stopped[pod.Labels["app"]] {
			if err := c.Delete(ctx, &pod, client.GracePeriodSeconds(0)); err != nil {
				return err
			}
		}
	}
	for _, d := range deployments.Items {
		if *d.Spec.Replicas > 0 && !running[d.Spec.Template.Labels["app"]] {
			if err := startPod(ctx, c, &d); err != nil {
				return err
			}
		}
	}
	return nil
}

func startPod(ctx context.Context, c client.Client, d *appsv1.Deployment) error {
	pod := &corev1.Pod{Spec: d.Spec.Template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: d.Namespace, GenerateName: d.Name + "-", Labels: maps.Clone(d.Spec.Template.Labels),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
	}}
	if err := c.Create(ctx, pod); err != nil {
		return fmt.Errorf("starting a Pod of %s: %w", d.Name, err)
	}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	return c.Status().Update(ctx, pod)
}
