package stored

import (
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func named(name string, controller ...string) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{Name: name}
	for _, kind := range controller {
		meta.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Controller: new(true)}}
	}
	return meta
}

func TestWhatAControllerMakesAgain(t *testing.T) {
	pullSecret := func(name string) []corev1.LocalObjectReference { return []corev1.LocalObjectReference{{Name: name}} }
	for want, objects := range map[bool][]typed{
		true: {
			&corev1.Pod{ObjectMeta: named("a", "ReplicaSet")}, &batchv1.Job{ObjectMeta: named("a", "CronJob")},
			&corev1.ConfigMap{ObjectMeta: named("kube-root-ca.crt")}, &corev1.PersistentVolumeClaim{ObjectMeta: named("a", "Pod")},
			&corev1.ServiceAccount{ObjectMeta: named("default"), ImagePullSecrets: pullSecret("default-dockercfg-x7k2p")},
		},
		false: {
			&corev1.Pod{ObjectMeta: named("a")}, &batchv1.Job{ObjectMeta: named("a")}, &corev1.Endpoints{ObjectMeta: named("a")}, //nolint:staticcheck // guests still store them
			&corev1.Secret{ObjectMeta: named("a", "Database")}, &corev1.PersistentVolumeClaim{ObjectMeta: named("a", "StatefulSet")},
			&corev1.ServiceAccount{ObjectMeta: named("default"), ImagePullSecrets: pullSecret("quay")},
		},
	} {
		for _, obj := range objects {
			if asStored(t, obj).IsTransient() != want {
				t.Errorf("%T %s is transient: %v", obj, obj.GetName(), !want)
			}
		}
	}
}

func TestEachWorkloadNamesItsClaims(t *testing.T) {
	pod := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-db-0"},
	}}}}}
	for _, obj := range []typed{
		&corev1.Pod{Spec: pod.Spec}, &corev1.ReplicationController{Spec: corev1.ReplicationControllerSpec{Template: &pod}},
		&appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: pod}}, &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Template: pod}},
		&appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{Template: pod}}, &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Template: pod}},
		&batchv1.Job{Spec: batchv1.JobSpec{Template: pod}},
		&batchv1.CronJob{Spec: batchv1.CronJobSpec{JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: pod}}}},
		&appsv1.StatefulSet{ObjectMeta: named("db"), Spec: appsv1.StatefulSetSpec{VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: named("data")}}}},
	} {
		if o := asStored(t, obj); !o.Mounts("data-db-0") || o.Mounts("data-db-old") {
			t.Errorf("%T mounts its claim: %v, and another: %v", obj, o.Mounts("data-db-0"), o.Mounts("data-db-old"))
		}
	}
}

func TestAServiceYieldsOnlyWhatIsTaken(t *testing.T) {
	for field, change := range map[string]func(*corev1.ServiceSpec){
		"spec.clusterIPs":          func(s *corev1.ServiceSpec) { s.ClusterIP, s.ClusterIPs = "", nil },
		"spec.ports[1].nodePort":   func(s *corev1.ServiceSpec) { s.Ports[1].NodePort = 0 },
		"spec.healthCheckNodePort": func(s *corev1.ServiceSpec) { s.HealthCheckNodePort = 0 },
		"spec.selector":            func(*corev1.ServiceSpec) {},
	} {
		service := &corev1.Service{Spec: corev1.ServiceSpec{
			ClusterIP: "172.31.0.9", ClusterIPs: []string{"172.31.0.9"}, HealthCheckNodePort: 30003,
			Ports: []corev1.ServicePort{{Port: 80, NodePort: 30001}, {Port: 443, NodePort: 30002}},
		}}
		o, want := asStored(t, service), service.Spec.DeepCopy()
		change(want)
		if o.Yield(field) == reflect.DeepEqual(*want, service.Spec) || o.Yield(field) {
			t.Errorf("%s: it is wrong about whether it has changed anything", field)
		}
		if diff := cmp.Diff(*want, asReceived(t, o).(*corev1.Service).Spec); diff != "" {
			t.Errorf("%s (-want +got):\n%s", field, diff)
		}
	}
}
