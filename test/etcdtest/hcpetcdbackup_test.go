//go:build e2e

package etcdtest_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// HyperShift's HCPEtcdBackup controller is modelled. Like the real one, it
// rejects a request for good while another of that cluster runs, and fails one
// whose credential its cache has not seen.
func TestEtcdSnapshotsThatAreDueTogetherTakeTurns(t *testing.T) {
	t.Parallel()
	api, operator := cluster.Source(t), cluster.Name("hypershift")
	v := api.StartVelero(t, cluster.VeleroOptions{})
	v.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "hypershift-oadp-plugin-config"}, Data: map[string]string{"hoNamespace": operator},
	})
	addPrivateLocation(t, v, nil, func(http.ResponseWriter, *http.Request) bool { return false })
	c, old := newHosted(cluster.Name("clusters"), "busy", 1), newHosted(cluster.Name("clusters"), "old", 1)
	c.SetRelease("4.22.0")
	old.SetRelease("4.21.9")
	cluster.Must(t, c.Apply(t.Context(), api.Client))
	cluster.Must(t, old.Apply(t.Context(), api.Client))
	snapshot := []byte("not the point here")
	controller := model.StartEtcdBackups(t, api, model.EtcdBackupOptions{
		OperatorNamespace: operator, Endpoint: v.Store.URL, Snapshot: func(string) []byte { return snapshot },
		Outcomes: map[string]model.Outcome{c.ControlPlaneNamespace: model.MissCredential},
	})
	awaitRequests := func(backup string, want int, reason string) {
		t.Helper()
		seen := map[types.UID]bool{}
		cluster.Eventually(t, func() error {
			requests, err := controller.Requests(t.Context(), c.ControlPlaneNamespace)
			for _, request := range requests {
				if request.GetLabels()[velerov1.BackupNameLabel] == backup && strings.Contains(fmt.Sprint(request.Object["status"]), reason) {
					seen[request.GetUID()] = true
				}
			}
			if len(seen) < want {
				return errors.Join(fmt.Errorf("%d requests of %s had the reason %s", len(seen), backup, reason), err)
			}
			return nil
		})
	}

	first := v.StartBackup(t, backupOf(c.Namespace, "etcdSnapshot", "private"))
	awaitRequests(first, 2, "BackupFailed")
	controller.Set(c.ControlPlaneNamespace, model.Running)
	awaitRequests(first, 1, "BackupInProgress")
	second := v.StartBackup(t, backupOf(c.Namespace, "etcdSnapshot", "private"))
	awaitRequests(second, 2, "BackupRejected")

	impatient := backupOf(c.Namespace, "etcdSnapshot", "private")
	impatient.Spec.ItemOperationTimeout.Duration = 2 * time.Second
	if operations := v.Backup(t, impatient).Expect(t, velerov1.BackupPhasePartiallyFailed).Operations(t); !strings.Contains(operations[0].Status.Error, "timed out") {
		t.Errorf("a backup whose time ran out: %+v", operations)
	}

	controller.Set(c.ControlPlaneNamespace, model.Succeed)
	for _, name := range []string{first, second} {
		backup := v.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted)
		r := recordIn(t, backup.Archive(t), c)
		key := strings.TrimPrefix(r.SnapshotURL, "s3://"+v.Store.Bucket+"/")
		if r.V != 1 || !strings.HasPrefix(key, backup.Folder()) || !bytes.Equal(v.Store.Get(t, key), snapshot) {
			t.Errorf("the record in %s is %+v", name, r)
		}
	}

	refusal := v.Backup(t, backupOf(old.Namespace, "etcdSnapshot", "private")).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, refusal.Errors(t), old.Namespace+"/old", "4.21.9", "4.22", "directSnapshot")
	requests, err := controller.Requests(t.Context(), old.ControlPlaneNamespace)
	cluster.Must(t, err)
	var credentials corev1.SecretList
	cluster.Must(t, api.Client.List(t.Context(), &credentials, client.InNamespace(operator)))
	if len(requests)+len(credentials.Items) > 0 {
		t.Errorf("%d requests were made of the old cluster, and %d credentials are left", len(requests), len(credentials.Items))
	}
}
