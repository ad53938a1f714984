//go:build linux

package node

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// sccUser is the first of the range that OpenShift would give a namespace.
const sccUser = 1000660000

// startAdmission models OpenShift's restricted SCC, which picks a Pod's user.
func startAdmission(t cluster.T, api *cluster.APIServer) {
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(admit)})
	t.Cleanup(server.Close)
	api.Create(t, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "scc"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "scc.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			TimeoutSeconds: new(int32(30)), ClientConfig: cluster.WebhookAt(server),
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	})
}

func admit(_ context.Context, request admission.Request) admission.Response {
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	// The data mover selects the node by a label that ours must not have.
	delete(pod.Spec.NodeSelector, corev1.LabelHostname)
	if request.Namespace != "velero" {
		restrict(&pod)
	}
	admitted, _ := json.Marshal(pod) // it came from JSON
	return admission.PatchResponseFromRaw(request.Object.Raw, admitted)
}

func restrict(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "openshift.io/scc", "restricted-v2")
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsUser: new(int64(sccUser)), FSGroup: new(int64(sccUser)), RunAsNonRoot: new(true),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			security := cmp.Or(containers[i].SecurityContext, &corev1.SecurityContext{})
			security.AllowPrivilegeEscalation, security.Capabilities = new(false), &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
			containers[i].SecurityContext = security
		}
	}
}
