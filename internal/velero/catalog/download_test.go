package catalog

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

func TestThePluginVerifiesASignedURLsServerUnlessTheLocationSaysNotTo(t *testing.T) {
	store := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	store.Config.ErrorLog = log.New(io.Discard, "", 0)
	store.StartTLS()
	defer store.Close()
	sign := func(_ context.Context, _ client.WithWatch, obj client.Object, _ ...client.CreateOption) error {
		obj.(*velerov1.DownloadRequest).Status.DownloadURL = store.URL
		return nil
	}
	for setting, reached := range map[string]bool{"": false, "false": false, "true": true} {
		location := &velerov1.BackupStorageLocation{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "default"},
			Spec:       velerov1.BackupStorageLocationSpec{Provider: "other", Config: map[string]string{"insecureSkipTLSVerify": setting}},
		}
		c := fake.NewClientBuilder().WithScheme(kube.Scheme()).WithObjects(location).WithInterceptorFuncs(interceptor.Funcs{Create: sign}).Build()
		backup := &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "nightly"}, Spec: velerov1.BackupSpec{StorageLocation: "default"}}
		if err := InPlugin(&kube.Client{Client: c}, backup).FindFiles(t.Context(), nil); (err == nil) != reached {
			t.Errorf("with insecureSkipTLSVerify=%q: %v", setting, err)
		}
	}
}
