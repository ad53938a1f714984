package fill

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// restoreWait is the init container in which Velero has a Pod wait until each of
// its volumes has the file that marks a finished copy.
const restoreWait = "restore-wait"

// MakeReceiver turns one of etcd's Pods, as Velero is about to create it, into
// one that only receives its volume's files. Velero copies files only through a
// Pod, and etcd must not start on them.
func MakeReceiver(obj *unstructured.Unstructured) error {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
		return err
	}
	etcd, _, err := etcdContainer(&pod.Spec)
	if err != nil {
		return err
	}
	pod.Spec.InitContainers = slices.DeleteFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name != restoreWait
	})
	pod.Spec.Containers = []corev1.Container{idleContainer(etcd)}
	keepOutOfService(&pod.ObjectMeta, &pod.Spec)
	obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&pod)
	return err
}

// HasReceived reports whether a Pod has found that the copy of its files is finished.
func HasReceived(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == restoreWait && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	})
}
