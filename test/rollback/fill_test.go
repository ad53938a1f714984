//go:build e2e

package rollback_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/kubelet"
)

func restoreOf(backup *cluster.Backup) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}}
}

// startEtcd makes etcd's StatefulSet, as HyperShift does once the cluster is released.
func (p plane) startEtcd() {
	p.t.Helper()
	if p.isHeld() {
		p.t.Fatal("the cluster is held")
	}
	set := p.hosted.Get("StatefulSet", "etcd").DeepCopy()
	set.Object["metadata"] = map[string]any{"namespace": set.GetNamespace(), "name": set.GetName()}
	p.api.Create(p.t, set)
}

func (p plane) isHeld() bool { return expect.PauseOf(p.api.Live(p.t, p.hosted.HostedCluster())) != "" }

func (p plane) stopEtcd() {
	p.t.Helper()
	p.api.Delete(p.t, p.hosted.Get("StatefulSet", "etcd"))
	cluster.Eventually(p.t, func() error {
		var pods corev1.PodList
		if err := p.api.Client.List(p.t.Context(), &pods, client.InNamespace(p.hosted.ControlPlaneNamespace), client.MatchingLabels{"app": "etcd"}); err != nil || len(pods.Items) == 0 {
			return err
		}
		return fmt.Errorf("%s runs", pods.Items[0].Name)
	})
}

// expireURL makes the Pods' URL one that the store refuses, and whose time is up.
func (p plane) expireURL() {
	p.t.Helper()
	cluster.Must(p.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var secret corev1.Secret
		if err := p.api.Client.Get(p.t.Context(), client.ObjectKey{Namespace: p.hosted.ControlPlaneNamespace, Name: "etcd-fill"}, &secret); err != nil {
			return err
		}
		secret.Data["curl.conf"] = regexp.MustCompile(`X-Amz-Date=\d{4}`).ReplaceAll(secret.Data["curl.conf"], []byte("X-Amz-Date=2001"))
		secret.Data["order.json"] = regexp.MustCompile(`("signed"|"expires"):"\d{4}`).ReplaceAll(secret.Data["order.json"], []byte(`$1:"2001`))
		return p.api.Client.Update(p.t.Context(), &secret)
	}))
}

func mapStorageClass(t *testing.T, v *cluster.Velero, to string) {
	v.Create(t, &corev1.ConfigMap{Data: map[string]string{fixture.StorageClass: to}, ObjectMeta: metav1.ObjectMeta{
		Namespace: v.Namespace, Name: "classes", Labels: map[string]string{"velero.io/plugin-config": "", "velero.io/change-storage-class": "RestoreItemAction"},
	}})
}

func TestThreeMembersComeBackAsOne(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcdtest.V35, etcdtest.V36} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := cluster.StartPair(t, cluster.VeleroOptions{})
			hosted := newHosted(t, withoutNodes())
			old := runningPlane(t, source.APIServer, hosted, version)
			old.write("backed up")
			backup := source.Backup(t, directSnapshotOf(hosted)).Expect(t, velerov1.BackupPhaseCompleted)
			snapshot := old.Etcd().Snapshot(t, members[0])
			seen := old.write("lost")
			old.stopEtcd()

			class := cluster.Name("fast")
			target.Create(t, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: class}, Provisioner: fixture.CSIDriver})
			mapStorageClass(t, target, class)
			slow := make(chan struct{})
			p := newPlane(t, target.APIServer, hosted, kubelet.Options{Version: version, Provision: true, Before: func(ctx context.Context, pod *corev1.Pod) {
				if spec, _ := json.Marshal(pod); strings.Contains(string(spec), "X-Amz-") || pod.Spec.Affinity == nil || *pod.Spec.SecurityContext.RunAsUser != 1001 {
					t.Errorf("a Pod has the signed URL, or lacks etcd's placement or user: %s", spec)
				}
				if pod.Name == members[2] {
					select {
					case <-slow:
					case <-ctx.Done():
					}
				}
			}})

			// The hold waits for the last member, whose URL runs out meanwhile.
			name := target.StartRestore(t, restoreOf(backup))
			target.WaitRestore(t, name, velerov1.RestorePhaseWaitingForPluginOperations).Expect(t, velerov1.RestorePhaseWaitingForPluginOperations)
			cluster.Eventually(t, func() error {
				if shown := target.CLI(t, "restore", "describe", name, "--details"); !strings.Contains(shown, "2 of 3 etcd volumes") || !strings.Contains(shown, "etcd-2") {
					return fmt.Errorf("the Restore does not show two of three members:\n%s", shown)
				}
				return nil
			})
			if !p.isHeld() {
				t.Error("the cluster is released with a member unfilled")
			}
			p.expireURL()
			close(slow)
			restore := target.WaitRestore(t, name).Expect(t, velerov1.RestorePhaseCompleted)
			p.wantNothingOfOurs()
			if strings.Contains(restore.Log(t)+target.Log(), "X-Amz-Signature") {
				t.Error("a log holds a signed URL")
			}
			if got, _, _ := unstructured.NestedString(target.Live(t, hosted.Get("PersistentVolumeClaim", "data-etcd-0")).Object, "spec", "storageClassName"); got != class {
				t.Errorf("the volume has the class %q, want %q", got, class)
			}

			p.startEtcd()
			cluster.Must(t, p.isOneEtcd("backed up"))
			p.wantCompacted(seen)
			p.write("after")
			cluster.Must(t, p.isOneEtcd("after"))
			p.wantFolders("data")

			// The control: HyperShift restores each member with no name and no peers.
			p.stopEtcd()
			for _, member := range members {
				data := filepath.Join(p.Volume(t, "data-"+member), "data")
				cluster.Must(t, os.RemoveAll(data))
				p.Etcd().Run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", data)
			}
			p.startEtcd()
			if err := p.isOneEtcd("backed up"); err == nil || !strings.Contains(err.Error(), "separate clusters") {
				t.Errorf("filled as HyperShift does it, the members pass for one: %v", err)
			}
		})
	}
}

// Upstream's plugin does not run: its backup is one by Velero alone, without
// StatefulSets as HyperShift's CLI writes it, and with the annotation and the
// file that its source says it adds.
func TestAFailedFillStaysHeldAndAnotherRestoreFinishesIt(t *testing.T) {
	t.Parallel()
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: source.Prefix})
	hosted := newHosted(t, withoutNodes())
	old := runningPlane(t, source.APIServer, hosted, etcdtest.V36)
	old.write("backed up")
	snapshot, err := os.ReadFile(old.Etcd().Snapshot(t, members[0]))
	cluster.Must(t, err)
	spec := hosted.Backup()
	spec.Spec.ExcludedResources = []string{"statefulsets", "deployments", "persistentvolumeclaims", "persistentvolumes"}
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	old.stopEtcd()
	file := backup.Folder() + "etcd-backup/1700000000.db"
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		if kind := obj.GetKind(); kind == "HostedCluster" || kind == "HostedControlPlane" {
			cluster.Must(t, unstructured.SetNestedField(obj.Object, "s3://"+source.Store.Bucket+"/"+file, "metadata", "annotations", "hypershift.openshift.io/etcd-snapshot-url"))
		}
		return true
	})

	source.Store.Put(t, file, snapshot[:len(snapshot)/2])
	p := newPlane(t, target.APIServer, hosted, kubelet.Options{Version: etcdtest.V36, Provision: true})
	failures := target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhasePartiallyFailed).Failures(t)
	expect.Message(t, failures, "stays held", "etcd refuses the snapshot", "destroys its machines")
	target.Run(t, 1, "verify", p.name(), "--fix", "--allow-new-nodes")
	if !p.isHeld() {
		t.Fatal("the cluster is released with its members unfilled")
	}
	// HyperShift cannot start an empty etcd in our StatefulSet's place, hold or no hold.
	set := hosted.Get("StatefulSet", "etcd").DeepCopy()
	set.Object["metadata"] = target.Live(t, set).Object["metadata"]
	if err := target.Client.Update(t.Context(), set); err == nil || !strings.Contains(err.Error(), "spec") {
		t.Fatalf("HyperShift's update of the StatefulSet gave %v", err)
	}

	source.Store.Put(t, file, snapshot)
	target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted)
	p.wantNothingOfOurs()
	p.startEtcd()
	cluster.Must(t, p.isOneEtcd("backed up"))
}
