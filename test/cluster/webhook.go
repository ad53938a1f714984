package cluster

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const refusal = "refused by the test's webhook"

// Refuse installs an admission webhook that refuses to create the objects,
// which are of one kind and namespace, until allow is called. It creates that
// namespace.
func (a *APIServer) Refuse(t T, objects ...*unstructured.Unstructured) (allow func()) {
	t.Helper()
	refused := map[string]bool{}
	for _, object := range objects {
		refused[object.GetName()] = true
	}
	var allowed atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: allowed.Load() || !refused[review.Request.Name], Result: &metav1.Status{Message: refusal},
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(server.Close)

	id := ordering.IDOf(objects[0])
	a.CreateNamespace(t, id.Namespace)
	a.Create(t, &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: Name("refuse")},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "refuse.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			TimeoutSeconds:    new(int32(30)),
			ClientConfig:      WebhookAt(server),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: id.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{id.Group}, APIVersions: []string{"*"}, Resources: []string{id.Resource}},
			}},
		}},
	})
	// The API server learns of a webhook some time after it was created.
	Eventually(t, func() error {
		probe := objects[0].DeepCopy()
		probe.SetUID("")
		if err := a.Client.Create(t.Context(), probe, client.DryRunAll); err == nil || !strings.Contains(err.Error(), refusal) {
			return fmt.Errorf("the webhook does not refuse %s yet: %w", id, err)
		}
		return nil
	})
	return func() { allowed.Store(true) }
}

// WebhookAt returns how the API server reaches a webhook that a test serves.
func WebhookAt(server *httptest.Server) registrationv1.WebhookClientConfig {
	return registrationv1.WebhookClientConfig{
		URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
}
