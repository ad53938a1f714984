package model

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// bringUp gives a cluster the status, which Velero drops, of a control plane
// that has started and of nodes that have rejoined it.
func (o *Operator) bringUp(ctx context.Context, hosted *unstructured.Unstructured) error {
	if o.paused(hosted) {
		return nil
	}
	namespace := planeOf(hosted)
	plane := &unstructured.Unstructured{}
	plane.SetGroupVersionKind(schema.FromAPIVersionAndKind(fixture.HyperShiftVersion, "HostedControlPlane"))
	if err := o.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: hosted.GetName()}, plane); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := o.startEtcd(ctx, hosted); err != nil {
		return err
	}
	if !o.opts.RealClusterAPI {
		if err := o.joinNodes(ctx, namespace); err != nil {
			return err
		}
	}
	available, etcd := fixture.Condition("Available", true), fixture.Condition("EtcdAvailable", true)
	if err := o.setStatus(ctx, plane, map[string]any{"ready": true, "initialized": true, "externalManagedControlPlane": true}, available, etcd); err != nil {
		return err
	}
	return o.setStatus(ctx, hosted.DeepCopy(), nil, available, etcd)
}

// startEtcd makes etcd's StatefulSet if there is none, and gives it a ready Pod
// for each member.
func (o *Operator) startEtcd(ctx context.Context, hosted *unstructured.Unstructured) error {
	set, namespace := &appsv1.StatefulSet{}, planeOf(hosted)
	err := o.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "etcd"}, set)
	if apierrors.IsNotFound(err) {
		opts := fixture.Options{Namespace: hosted.GetNamespace(), Name: hosted.GetName(), EtcdVersion: o.opts.EtcdVersion, EtcdMembers: 3}
		if text(hosted, "spec", "controllerAvailabilityPolicy") == "SingleReplica" {
			opts.EtcdMembers = 1
		}
		made := fixture.New(opts).Get("StatefulSet", "etcd")
		made.SetUID("")
		made.SetOwnerReferences(nil)
		if err = o.client.Create(ctx, made); err == nil {
			err = o.client.Get(ctx, client.ObjectKeyFromObject(made), set)
		}
	}
	if err != nil || o.opts.RealPods {
		return err
	}
	for i := range *set.Spec.Replicas {
		pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: *set.Spec.Template.Spec.DeepCopy()}
		pod.Namespace, pod.Name = namespace, fmt.Sprintf("etcd-%d", i)
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-" + pod.Name},
		}})
		err := o.client.Get(ctx, client.ObjectKeyFromObject(pod), pod)
		if apierrors.IsNotFound(err) {
			err = o.client.Create(ctx, pod)
		}
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			err = o.client.Status().Update(ctx, pod)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// joinNodes gives each Machine a healthy node.
func (o *Operator) joinNodes(ctx context.Context, namespace string) error {
	machines, err := o.listMachines(ctx, namespace)
	if err != nil {
		return err
	}
	for _, machine := range machines {
		if fixture.Holds(&machine, "NodeHealthy") {
			continue
		}
		fixture.ReportNode(&machine, "True", time.Now())
		if err := o.client.Status().Update(ctx, &machine); err != nil {
			return err
		}
	}
	return nil
}
