//go:build e2e && linux

package node_test

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
)

// expireURL makes the Pods' URL one that the store refuses, and whose time is up.
func (p plane) expireURL() {
	p.t.Helper()
	cluster.Must(p.t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var secret corev1.Secret
		if err := p.n.Client.Get(p.t.Context(), client.ObjectKey{Namespace: p.ControlPlaneNamespace, Name: "etcd-fill"}, &secret); err != nil {
			return err
		}
		secret.Data["curl.conf"] = regexp.MustCompile(`X-Amz-Date=\d{4}`).ReplaceAll(secret.Data["curl.conf"], []byte("X-Amz-Date=2001"))
		secret.Data["order.json"] = regexp.MustCompile(`("signed"|"expires"):"\d{4}`).ReplaceAll(secret.Data["order.json"], []byte(`$1:"2001`))
		return p.n.Client.Update(p.t.Context(), &secret)
	}))
}

// One member's Pod cannot start for a while, in which its URL runs out.
func TestThreeMembersComeBackFromASnapshotAsOne(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V35, 3)
	seen := p.write("backed up")
	p.raiseNoSpace()
	// With no list of resources, Velero begins to move etcd's volumes before the plugin is asked.
	spec := p.backupBy("")
	spec.Spec.SnapshotMoveData = new(true)
	backup := p.backUp(spec)
	if uploads, bytes := p.uploadedBytes(backup.Name); uploads != 3 || bytes > 0 {
		t.Errorf("the backup has %d DataUploads of %d bytes, want three that moved nothing", uploads, bytes)
	}
	cluster.Eventually(t, func() error {
		if left := p.n.Kubectl(t, "get", "volumesnapshots,volumesnapshotcontents,pvc,pods", "-A"); strings.Contains(left, backup.Name) {
			return fmt.Errorf("the stopped uploads have left something:\n%s", left)
		}
		return nil
	})
	if said := p.n.Run(t, 0, "check", backup.Name, "--deep"); !strings.Contains(said, "NOSPACE") {
		t.Errorf("check --deep does not name the alarm:\n%s", said)
	}
	p.lose()

	p.n.CreateNamespace(t, p.ControlPlaneNamespace)
	p.n.Kubectl(t, "create", "quota", "two-volumes", "-n", p.ControlPlaneNamespace, "--hard=persistentvolumeclaims=2")
	name := p.n.StartRestore(t, restoreOf(backup))
	p.n.WaitRestore(t, name, velerov1.RestorePhaseWaitingForPluginOperations)
	cluster.Eventually(t, func() error {
		if shown := p.n.CLI(t, "restore", "describe", name, "--details"); !strings.Contains(shown, "2 of 3 etcd volumes") || !strings.Contains(shown, "has no Pod yet") {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("the Restore does not show two of three members:\n%s", shown)
		}
		return nil
	})
	p.wantHeld()
	if pods := p.n.Kubectl(t, "get", "pods", "-n", p.ControlPlaneNamespace, "-o", "json"); strings.Contains(pods, "X-Amz-") {
		t.Error("a Pod has the signed URL")
	}
	p.expireURL()
	p.n.Kubectl(t, "delete", "quota", "two-volumes", "-n", p.ControlPlaneNamespace)
	// A change spares the test the controller's back-off.
	p.n.Kubectl(t, "annotate", "statefulset", "-n", p.ControlPlaneNamespace, "etcd", "try=again")

	restore := p.n.WaitRestore(t, name).Expect(t, velerov1.RestorePhaseCompleted)
	if strings.Contains(restore.Log(t)+p.n.Kubectl(t, "logs", "-n", p.n.Namespace, "deployment/velero"), "X-Amz-Signature") {
		t.Error("a log holds a signed URL")
	}
	p.wantBack("backed up", seen)
}

// Upstream's plugin does not run: its backup is made of one of ours, without
// StatefulSets as HyperShift's CLI writes it, and with the annotation and the
// file that its source says it adds.
func TestAFailedFillStaysHeldAndAnotherRestoreFinishesIt(t *testing.T) {
	t.Parallel()
	p := runningEtcd(t, etcdtest.V36, 3)
	seen := p.write("backed up")
	p.settle()
	stream, err := p.Etcd(t, "etcd-0").Snapshot(t.Context())
	cluster.Must(t, err)
	snapshot, err := io.ReadAll(stream)
	cluster.Must(t, err)
	spec := p.backupBy("none")
	spec.Spec.ExcludedResources = []string{"statefulsets", "deployments", "persistentvolumeclaims", "persistentvolumes"}
	spec.Spec.SnapshotVolumes = new(false)
	backup := p.backUp(spec)
	file := backup.Folder() + "etcd-backup/1700000000.db"
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		if kind := obj.GetKind(); kind == "HostedCluster" || kind == "HostedControlPlane" {
			unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", "hcp-dr.github.io/backup")
			kube.Annotate(obj, "hypershift.openshift.io/etcd-snapshot-url", "s3://"+p.n.Store.Bucket+"/"+file)
		}
		return true
	})
	p.lose()

	p.n.Store.Put(t, file, snapshot[:len(snapshot)/2])
	failures := p.restore(backup, velerov1.RestorePhasePartiallyFailed).Failures(t)
	expect.Message(t, failures, "stays held", "etcd refuses the snapshot", "destroys its machines")
	p.wantHeld()
	// HyperShift cannot start an empty etcd in our StatefulSet's place, hold or no hold.
	set := p.Get("StatefulSet", "etcd").DeepCopy()
	set.Object["metadata"] = p.n.Live(t, set).Object["metadata"]
	set.SetResourceVersion("")
	if err := p.n.Client.Update(t.Context(), set); !apierrors.IsInvalid(err) {
		t.Fatalf("HyperShift's update of the StatefulSet gave %v", err)
	}

	p.n.Store.Put(t, file, snapshot)
	p.restore(backup, velerov1.RestorePhaseCompleted)
	p.wantBack("backed up", seen)
}
