package kubelet

import (
	"context"
	"errors"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
)

// syncStatefulSet does as Kubernetes' controller does with Parallel Pods, and as
// its garbage collector does with the Pods of a StatefulSet that is gone.
func (k *Kubelet) syncStatefulSet(ctx context.Context, pods []corev1.Pod, claims []corev1.PersistentVolumeClaim) error {
	set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32)}}
	err := client.IgnoreNotFound(k.client.Get(ctx, client.ObjectKey{Namespace: k.namespace, Name: "etcd"}, set))
	if err != nil {
		return err
	}
	missing := etcdtest.Names(int(*set.Spec.Replicas))
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && (!metav1.IsControlledBy(&pod, set) || !slices.Contains(missing, pod.Name)) {
			err = errors.Join(err, k.client.Delete(ctx, &pod, client.Preconditions{UID: &pod.UID}))
		}
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == pod.Name })
	}
	for _, name := range missing {
		err = errors.Join(err, k.createPod(ctx, set, name, claims))
	}
	return err
}

func (k *Kubelet) createPod(ctx context.Context, set *appsv1.StatefulSet, name string, claims []corev1.PersistentVolumeClaim) error {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.Spec.NodeName = k.namespace, name, k.node.Node
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	for _, from := range set.Spec.VolumeClaimTemplates {
		claim := &corev1.PersistentVolumeClaim{Spec: from.Spec}
		claim.Namespace, claim.Name, claim.Labels = k.namespace, from.Name+"-"+name, maps.Clone(set.Spec.Selector.MatchLabels)
		switch found := findClaim(claims, claim.Name); {
		case found == nil:
			if err := k.client.Create(ctx, claim); client.IgnoreAlreadyExists(err) != nil {
				return err
			}
		case found.DeletionTimestamp != nil:
			return nil
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: from.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
		}})
	}
	return k.client.Create(ctx, pod)
}
