package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// tokenSeconds is the shortest life that an API server gives a token.
const tokenSeconds = 600

// token has the API server issue the token that Velero's Pod has in a file, as
// `kubectl create token` does. With STS, the location's credential names such a file.
func (v *Velero) token(ctx context.Context, namespace, file string) ([]byte, error) {
	fail := func(why error) error {
		return fmt.Errorf("the credential's token file %s is not on this machine, "+
			"and a token like Velero's could not be had: %w. In a Pod, "+
			"mount a projected token there; elsewhere, run this as someone who may create serviceaccounts/token in %s",
			file, why, namespace)
	}
	var velero struct {
		Spec struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	deployment := &unstructured.Unstructured{}
	deployment.SetGroupVersionKind(schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"})
	if err := v.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "velero"}, deployment); err != nil {
		return nil, fail(err)
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(deployment.Object, &velero); err != nil {
		return nil, fail(err)
	}
	pod := velero.Spec.Template.Spec
	audience := audienceOf(pod, file)
	if audience == "" {
		return nil, fail(errors.New("Deployment velero projects no token with an audience there"))
	}
	account := &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cmp.Or(pod.ServiceAccountName, "default")},
	}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}, ExpirationSeconds: new(int64(tokenSeconds))},
	}
	if err := v.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, fail(err)
	}
	return []byte(request.Status.Token), nil
}

// audienceOf returns the audience of the token that a Pod's first container has in a file, or "".
func audienceOf(pod corev1.PodSpec, file string) string {
	for _, mount := range pod.Containers[0].VolumeMounts {
		for _, volume := range pod.Volumes {
			if volume.Name != mount.Name || volume.Projected == nil {
				continue
			}
			for _, source := range volume.Projected.Sources {
				if token := source.ServiceAccountToken; token != nil && path.Join(mount.MountPath, token.Path) == file {
					return token.Audience
				}
			}
		}
	}
	return ""
}
