//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The operator is modelled.
func TestItemsNearOneMiB(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	fleet := newGrownFleet(1, fixture.Options{})
	hosted := fleet[0]
	for _, name := range []string{hosted.Pools[0].Token, hosted.Name + "-kubeadmin-password"} {
		payload := make([]byte, corev1.MaxSecretSize-1024)
		_, _ = rand.Read(payload) // it never fails
		cluster.Must(t, unstructured.SetNestedField(hosted.Get("Secret", name).Object, base64.StdEncoding.EncodeToString(payload), "data", "payload"))
	}
	fleet.apply(t, source.APIServer)
	// As JSON this is 2.5 MiB. A restore sends it to the plugin twice, which is
	// over gRPC's usual limit; above 3 MiB the API server would refuse it from Velero.
	page := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Name("shop"), Name: "page"},
		Data:       map[string]string{"page": strings.Repeat("\"\\\n\t\"\\\n<", corev1.MaxSecretSize/8)},
	}
	source.CreateNamespace(t, page.Namespace)
	source.Create(t, page.DeepCopy())

	spec := fleet.objectsBackup()
	spec.Spec.IncludedNamespaces = append(spec.Spec.IncludedNamespaces, page.Namespace)
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	expectIntact := fleet.operate(t, target.APIServer)
	target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	expectIntact()
	var restored corev1.ConfigMap
	cluster.Must(t, target.Client.Get(t.Context(), client.ObjectKeyFromObject(page), &restored))
	if restored.Data["page"] != page.Data["page"] {
		t.Error("the application's ConfigMap has other data")
	}
}

func TestExtraRequestsDoNotGrowWithOtherItems(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	// extra counts, by verb and resource, the plugin's requests and Velero's
	// reads of single objects, which is what an additional item costs.
	extra := func(t *testing.T, spec *velerov1.Backup) map[string]int {
		start := time.Now()
		backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
		target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
		counts := map[string]int{}
		for phase, v := range map[string]*cluster.Velero{"backup": source, "restore": target} {
			requests := v.Requests(t).Since(start)
			for _, r := range requests.ByPlugin() {
				// How often it asks for a download's URL depends on how soon Velero answers.
				if r.Verb != "get" || r.Resource != "downloadrequests.velero.io" {
					counts[fmt.Sprint(phase, ": plugin: ", r.Verb, " ", r.Resource)]++
				}
			}
			for _, r := range requests {
				if r.Verb == "get" && r.Namespace != v.Namespace && (r.Resource == "secrets" || r.Resource == "configmaps") {
					counts[fmt.Sprint(phase, ": anyone: get ", r.Resource)]++
				}
			}
		}
		return counts
	}

	t.Run("of a hosted cluster", func(t *testing.T) {
		small := extra(t, newGrownFleet(1, fixture.Options{}).apply(t, source.APIServer).objectsBackup())
		large := extra(t, newGrownFleet(1, fixture.Options{Size: 160}).apply(t, source.APIServer).objectsBackup())
		if len(small) == 0 {
			t.Fatal("the audit log shows no request of the plugin")
		}
		if diff := cmp.Diff(small, large); diff != "" {
			t.Errorf("more Secrets and ConfigMaps change the requests (-small +large):\n%s", diff)
		}
	})

	t.Run("of an application", func(t *testing.T) {
		namespace := cluster.Name("shop")
		source.CreateNamespace(t, namespace)
		for i := range 30 {
			// The name alone must not make a Secret a pool's.
			meta := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("token-%d", i)}
			source.Create(t, &corev1.Secret{ObjectMeta: meta}, &corev1.ConfigMap{ObjectMeta: meta})
		}
		// A restore asks once whether it writes into a control plane or beside one.
		want := map[string]int{"restore: plugin: get ": 2, "restore: plugin: get backups.velero.io": 1, "restore: plugin: list namespaces": 1}
		if diff := cmp.Diff(want, extra(t, &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{namespace}}})); diff != "" {
			t.Errorf("the requests of an application's backup and restore (-want +got):\n%s", diff)
		}
	})
}
