package fill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// originalAnnotation holds the Pod template of HyperShift's StatefulSet while a
// job's stands in its place. One write swaps them, so neither can be lost.
const originalAnnotation = hypershift.Prefix + "etcd-template"

var errNoStatefulSet = errors.New("there is no StatefulSet etcd")

// SetID names the StatefulSet of a control plane's main etcd.
func SetID(controlPlane string) ordering.ID {
	return ordering.NewID(hypershift.StatefulSets, controlPlane, hypershift.EtcdName)
}

func isOwn(set metav1.Object) bool { return set.GetLabels()[hypershift.FillLabel] != "" }

func (m Members) takeOver(ctx context.Context, o *jobState) error {
	set, err := m.Client.Find(ctx, SetID(m.Namespace))
	switch {
	case err != nil:
		return err
	case set == nil && o.Template == nil:
		return fmt.Errorf("%w in %s", errNoStatefulSet, m.Namespace)
	case set == nil:
		return m.create(ctx, o)
	}
	return m.Client.TryEdit(ctx, set, func(set *unstructured.Unstructured) error { return swapIn(set, o) })
}

func swapIn(set *unstructured.Unstructured, o *jobState) error {
	if hypershift.String(set, "spec", "template", "metadata", "annotations", attemptAnnotation) != o.Attempt {
		etcd := o.Template
		if !isOwn(set) || etcd == nil {
			etcd = &Template{}
			if err := etcd.readSet(set); err != nil {
				return err
			}
		}
		pod, err := podFor(etcd.Pod, set.GetNamespace(), o.Job, o.Attempt)
		if err != nil {
			return err
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod)
		if err != nil {
			return err
		}
		if _, saved := set.GetAnnotations()[originalAnnotation]; !saved && !isOwn(set) {
			// Not through a Go type, which would drop the fields of a newer Kubernetes.
			own, _, _ := unstructured.NestedFieldNoCopy(set.Object, "spec", "template")
			text, _ := json.Marshal(own) // it came from JSON
			kube.Annotate(set, originalAnnotation, string(text))
		}
		_ = unstructured.SetNestedMap(set.Object, fields, "spec", "template") // spec is an object
	}
	return unstructured.SetNestedField(set.Object, int64(o.Job.Members), "spec", "replicas")
}

func (m Members) create(ctx context.Context, o *jobState) error {
	pod, err := podFor(o.Template.Pod, m.Namespace, o.Job, o.Attempt)
	if err != nil {
		return err
	}
	set := &appsv1.StatefulSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"},
		ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: hypershift.EtcdName},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(o.Job.Members)), PodManagementPolicy: appsv1.ParallelPodManagement,
			Template: pod, ServiceName: discoveryService,
			// A selector cannot be changed. So HyperShift cannot make this StatefulSet
			// its own and start an empty etcd, even when the hold has run out.
			Selector: &metav1.LabelSelector{
				MatchLabels: map[string]string{"app": hypershift.EtcdName, hypershift.FillLabel: "true"},
			},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{
				{ObjectMeta: metav1.ObjectMeta{Name: hypershift.EtcdVolume}, Spec: o.Template.Claim},
			},
		},
	}
	markTemporary(set)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(set)
	if err != nil {
		return err
	}
	return m.Client.Save(ctx, &unstructured.Unstructured{Object: fields})
}

func (m Members) giveBack(ctx context.Context) error {
	set, err := m.Client.Find(ctx, SetID(m.Namespace))
	if set == nil {
		return err
	}
	if isOwn(set) {
		return m.Client.Remove(ctx, SetID(m.Namespace))
	}
	return m.Client.TryEdit(ctx, set, SwapBack)
}

// SwapBack gives etcd's StatefulSet, in memory, the Pod template that a job has
// taken the place of. It leaves any other StatefulSet as it is.
func SwapBack(set *unstructured.Unstructured) error {
	text, taken := set.GetAnnotations()[originalAnnotation]
	if !taken {
		return nil
	}
	var own map[string]any
	if err := utiljson.Unmarshal([]byte(text), &own); err != nil {
		return fmt.Errorf("the annotation %s on StatefulSet %s/%s is damaged (%w); "+
			"remove it, and HyperShift writes the template again once it is unpaused",
			originalAnnotation, set.GetNamespace(), set.GetName(), err)
	}
	kube.Unannotate(set, originalAnnotation)
	return unstructured.SetNestedMap(set.Object, own, "spec", "template")
}
