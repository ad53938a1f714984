package catalog

import (
	"context"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

func TestATokenIsAskedForAsVelerosPodHasIt(t *testing.T) {
	const folder = "/var/run/secrets/openshift/serviceaccount"
	velero := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "openshift-adp", Name: "velero"}}
	velero.Spec.Template.Spec = corev1.PodSpec{
		ServiceAccountName: "backups",
		Containers:         []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "bound", MountPath: folder}}}},
		Volumes: []corev1.Volume{{Name: "bound", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
			Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: "openshift", Path: "token"}}},
		}}}},
	}
	issue := func(_ context.Context, _ client.Client, _ string, account, sub client.Object, _ ...client.SubResourceCreateOption) error {
		request := sub.(*authenticationv1.TokenRequest)
		request.Status.Token = fmt.Sprint(client.ObjectKeyFromObject(account), request.Spec.Audiences)
		return nil
	}
	v := &Velero{Client: fake.NewClientBuilder().WithObjects(velero).
		WithInterceptorFuncs(interceptor.Funcs{SubResourceCreate: issue}).Build()}
	if token, err := v.token(t.Context(), "openshift-adp", folder+"/token"); string(token) != "openshift-adp/backups [openshift]" {
		t.Errorf("got %q, %v", token, err)
	}
	// Any other token would be one for the API server, which no cloud may see.
	if token, err := v.token(t.Context(), "openshift-adp", "/var/run/secrets/kubernetes.io/serviceaccount/token"); err == nil {
		t.Errorf("got %q for a file that Velero's Pod does not project", token)
	}
}
