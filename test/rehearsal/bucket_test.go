//go:build e2e

package rehearsal

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
)

// refusal is a rule of the store: it answers 403 to these methods, for keys with this in them.
type refusal struct{ methods, part string }

func TestTheVerdictRestsOnTheBucket(t *testing.T) {
	t.Parallel()
	hosted := newHosted(t, 1)
	startEtcd(t, hosted, etcdtest.V35)
	var rule atomic.Pointer[refusal]
	var described atomic.Int32
	store := cluster.SharedStore(t).Through(t, func(r *http.Request) int {
		refused := rule.Load()
		if refused == nil || !strings.Contains(refused.methods, r.Method) || !strings.Contains(r.URL.Path, refused.part) ||
			refused.part == "velero-backup.json" && described.Add(1) == 1 { // as a bucket that allows no overwriting
			return 0
		}
		return http.StatusForbidden
	})
	refusing := func(t *testing.T, methods, part string) {
		rule.Store(&refusal{methods, part})
		t.Cleanup(func() { rule.Store(nil) })
	}
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Store: store})
	take := func(t *testing.T) *cluster.Backup {
		spec := hosted.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"] = "directSnapshot"
		return v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	}
	backup := take(t)
	byName := func(t *testing.T) shell { return newShell(t, "KUBECONFIG="+v.Kubeconfig) }
	key := hosted.Namespace + "/" + hosted.Name

	t.Run("the store refuses the snapshot", func(t *testing.T) {
		refusing(t, "GET", "/etcd-backup/")
		byName(t).finds(0, words("check "+backup.Name))
		byName(t).finds(1, words("check --deep "+backup.Name), "SnapshotUnreadable")
		refusing(t, "HEAD", "/etcd-backup/")
		byName(t).finds(1, words("check "+backup.Name), "EtcdOutOfReach")
		byName(t).finds(1, words("check "+key), "EtcdOutOfReach")
	})

	t.Run("the last write of the Backup is refused", func(t *testing.T) {
		refusing(t, "PUT", "velero-backup.json")
		unfinished := take(t)
		byName(t).finds(1, words("check "+unfinished.Name), "BackupNotInBucket")
		byName(t).says(0, words("check "+key), "BackupNotInBucket", backup.Name)
	})

	// From here on there is only a replica, under another prefix.
	replica, azure := cluster.Name("replica"), azurite.Start(t)
	for _, file := range store.List(t, v.Prefix+"/backups/") {
		copied, content := replica+strings.TrimPrefix(file, v.Prefix), store.Get(t, file)
		store.Put(t, copied, content)
		azure.Put(t, copied, content)
		store.Delete(t, file)
	}
	url := "s3://" + path.Join(store.Bucket, replica)

	t.Run("no management cluster", func(t *testing.T) {
		sh := newShell(t, store.Env()...)
		sh.says(0, words("check --all --max-age 1h "+url), key, backup.Name)
		sh.says(1, words("check --max-age 1ms "+url+"/"), "BackupTooOld")
		sh.finds(0, words("check --deep "+url+"/backups/"+backup.Name))
		sh.says(0, words("rehearse "+url+" "+etcdFlag(t, etcdtest.V35), getting(t, "/api/v1/nodes")...), "2 Nodes", "Finalizing")
		sh.says(2, words("check "+url+"/backups/typo"), `no backup "typo"`)
		sh.says(2, words("check "+url+"-typo"), "no folder backups/")
		if _, said := sh.run(2, "check", url+"?sig=hunter2"); strings.Contains(said, "hunter2") {
			t.Error("a signature was printed")
		}
		ca := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), azure.CACert, 0o600)
		container := "https://" + azure.Account + ".blob.core.windows.net/" + path.Join(azure.Container, replica)
		newShell(t, "AZURE_STORAGE_KEY="+azure.Key).says(0, words("check --deep --cacert", ca, "--endpoint-url", azure.URL, container), key, backup.Name)
	})

	t.Run("a credential that may only read", func(t *testing.T) {
		refusing(t, "PUT DELETE", replica)
		target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Store: store, Prefix: replica})
		target.WaitBackup(t, backup.Name)
		newShell(t, "KUBECONFIG="+target.Kubeconfig, "VELERO_NAMESPACE="+target.Namespace).
			says(1, words("restore --yes --source-is-down "+key), "BucketReadOnly")

		restore := &velerov1.Restore{
			ObjectMeta: metav1.ObjectMeta{Namespace: target.Namespace, Name: "alone"}, Spec: velerov1.RestoreSpec{BackupName: backup.Name},
		}
		target.Create(t, restore)
		cluster.Eventually(t, func() error {
			if err := target.Client.Get(t.Context(), client.ObjectKeyFromObject(restore), restore); err != nil || restore.Status.Phase != velerov1.RestorePhasePartiallyFailed {
				return errors.Join(err, fmt.Errorf("the Restore is %s", restore.Status.Phase))
			}
			return nil
		})
		if !strings.Contains(target.Log(), "write below restores/") {
			t.Error("Velero's log does not say what is wrong")
		}
		for _, created := range target.Requests(t).Created() {
			if strings.Contains(created, hosted.Namespace) && !strings.HasPrefix(created, "namespaces") {
				t.Errorf("%s was created", created)
			}
		}
	})
}
