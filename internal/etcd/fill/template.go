package fill

import (
	"cmp"
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// Template is how a cluster runs etcd: what a StatefulSet is made from where
// there is none.
type Template struct {
	Pod   corev1.PodTemplateSpec           `json:"pod"`
	Claim corev1.PersistentVolumeClaimSpec `json:"claim"`
}

// TemplateOf reads etcd's StatefulSet, or one of its Pods.
func TemplateOf(cluster hypershift.Cluster, obj *unstructured.Unstructured) (*Template, error) {
	claim, err := claimOf(cluster)
	if err != nil {
		return nil, err
	}
	t := &Template{Claim: claim}
	if obj.GetKind() == "Pod" {
		err = t.readPod(obj)
	} else {
		err = t.readSet(obj)
	}
	if err == nil {
		_, _, err = etcdContainer(&t.Pod.Spec)
	}
	if err != nil {
		return nil, fmt.Errorf("reading how etcd runs in %s: %w", cluster.ControlPlane(), err)
	}
	return t, nil
}

// claimOf gives the claim that HyperShift derives from a HostedCluster.
func claimOf(cluster hypershift.Cluster) (corev1.PersistentVolumeClaimSpec, error) {
	claim := corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}
	if class := hypershift.String(cluster.Unstructured, hypershift.EtcdClassPath...); class != "" {
		claim.StorageClassName = &class
	}
	given, _, _ := unstructured.NestedFieldNoCopy(cluster.Object, "spec", "etcd", "managed", "storage",
		"persistentVolume", "size")
	size, err := resource.ParseQuantity(fmt.Sprint(cmp.Or(given, "8Gi")))
	if err != nil {
		return claim, fmt.Errorf("the size of etcd's volume in HostedCluster %s: %w", cluster.Key(), err)
	}
	claim.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: size}
	return claim, nil
}

func (t *Template) readSet(obj *unstructured.Unstructured) error {
	var set appsv1.StatefulSet
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &set); err != nil {
		return err
	}
	t.Pod = set.Spec.Template
	if own, taken := set.Annotations[originalAnnotation]; taken {
		t.Pod = corev1.PodTemplateSpec{}
		if err := json.Unmarshal([]byte(own), &t.Pod); err != nil {
			return fmt.Errorf("the annotation %s on StatefulSet etcd is damaged: %w", originalAnnotation, err)
		}
	}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		if claim.Name == hypershift.EtcdVolume {
			t.Claim = claim.Spec
		}
	}
	return nil
}

// readPod takes away what controllers, admission and the scheduler gave one Pod.
func (t *Template) readPod(obj *unstructured.Unstructured) error {
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
		return err
	}
	for _, key := range []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, appsv1.StatefulSetRevisionLabel} {
		delete(pod.Labels, key)
	}
	spec := &pod.Spec
	spec.NodeName, spec.Hostname, spec.Subdomain = "", "", ""
	spec.Priority, spec.PreemptionPolicy, spec.EphemeralContainers = nil, nil, nil
	// OpenShift chose this user from the namespace's range, and will do so again.
	if pod.Annotations["openshift.io/scc"] != "" {
		spec.SecurityContext = nil
		for i := range spec.Containers {
			spec.Containers[i].SecurityContext = nil
		}
	}
	t.Pod.Labels, t.Pod.Spec = pod.Labels, *spec
	return nil
}

// etcdContainer returns the container that runs etcd, and its mount of the volume.
func etcdContainer(pod *corev1.PodSpec) (*corev1.Container, corev1.VolumeMount, error) {
	for i, container := range pod.Containers {
		for _, mount := range container.VolumeMounts {
			if container.Name == hypershift.EtcdName && mount.Name == hypershift.EtcdVolume {
				return &pod.Containers[i], mount, nil
			}
		}
	}
	return nil, corev1.VolumeMount{}, fmt.Errorf("its Pod has no container %s that mounts the volume %s",
		hypershift.EtcdName, hypershift.EtcdVolume)
}
