//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// lookalikes are an application's objects, named and labelled as much like a
// hosted cluster's as they can be.
const lookalikes = `
{apiVersion: v1, kind: Secret, metadata: {name: token-api}, data: {k: dg==}}
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {k: v}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-etcd-0, labels: {app: etcd}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
{apiVersion: v1, kind: Pod, metadata: {name: etcd-0, labels: {app: etcd}, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: etcd, uid: u, controller: true}]}, spec: {containers: [{name: a, image: a}]}}
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: etcd}, spec: {selector: {matchLabels: {app: etcd}}, template: {metadata: {labels: {app: etcd}}, spec: {initContainers: [{name: etcd-init, image: a}], containers: [{name: a, image: a}]}}}}`

// standalone are objects of a cluster that is not hosted.
const standalone = `
{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {name: c}, spec: {controlPlaneRef: {kind: KubeadmControlPlane, name: c}}}
{apiVersion: hive.openshift.io/v1, kind: ClusterDeployment, metadata: {name: c}, spec: {unknown: field}}
{apiVersion: agent-install.openshift.io/v1beta1, kind: Agent, metadata: {name: a, labels: {agent-install.openshift.io/bmh: h}}, spec: {clusterDeploymentName: {namespace: default, name: c}}}
{apiVersion: metal3.io/v1alpha1, kind: BareMetalHost, metadata: {name: h}, spec: {online: true}}
{apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume, metadata: {name: disk-rhcos}, spec: {source: {blank: {}}}}
{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, metadata: {name: vm, ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: vm, uid: u, controller: true}]}}`

// outcome is all that a user could compare of a backup and its restore.
type outcome struct {
	Archive  cluster.Archive
	Restored map[string]*unstructured.Unstructured
	Messages []string
}

func roundTripOf(t *testing.T, api *cluster.APIServer, noPlugin bool, namespace string, objects []*unstructured.Unstructured) outcome {
	velero := api.StartVelero(t, cluster.VeleroOptions{NoPlugin: noPlugin})
	velero.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: velero.Namespace, Name: "hypershift-oadp-plugin-config"},
		Data:       map[string]string{"etcdBackupMethod": "tape", "holdDuration": "long", "unknown": "key"},
	})
	// The CRDs are other tests' too.
	spec := velerov1.BackupSpec{IncludedNamespaces: []string{namespace}, ExcludedResources: []string{"customresourcedefinitions"}}
	backup := velero.Backup(t, &velerov1.Backup{Spec: spec}).Expect(t, velerov1.BackupPhaseCompleted)
	return outcome{Archive: backup.Archive(t), Messages: backup.Warnings(t)}.restoredBy(t, velero, backup, objects)
}

func (o outcome) restoredBy(t *testing.T, velero *cluster.Velero, backup *cluster.Backup, objects []*unstructured.Unstructured) outcome {
	for _, obj := range objects {
		velero.Patch(t, obj, `{"metadata":{"finalizers":null}}`)
		cluster.Must(t, velero.Client.Delete(t.Context(), obj.DeepCopy(), client.GracePeriodSeconds(0)))
	}
	restore := velero.Restore(t, restoreFrom(backup, velerov1.PolicyTypeUpdate)).Expect(t, velerov1.RestorePhaseCompleted)
	o.Messages = append(o.Messages, restore.Warnings(t)...)
	for line := range strings.Lines(restore.Log(t)) {
		if strings.Contains(line, "level=warning") && strings.Contains(line, "hypershift") {
			o.Messages = append(o.Messages, line)
		}
	}
	o.Restored = map[string]*unstructured.Unstructured{}
	for _, obj := range objects {
		live := velero.Live(t, obj)
		if live == nil {
			t.Fatalf("%s was not restored", cluster.KeyOf(obj))
		}
		o.Restored[cluster.KeyOf(obj)] = live
		// Put the original back for the next round.
		velero.Patch(t, obj, `{"metadata":{"finalizers":null}}`)
		cluster.Must(t, velero.Client.Delete(t.Context(), obj.DeepCopy(), client.GracePeriodSeconds(0)))
		velero.Create(t, obj.DeepCopy())
	}
	if writes := velero.Requests(t).ByPlugin().Writes(); len(writes)+len(restore.Operations(t))+len(backup.Operations(t)) > 0 {
		t.Errorf("the plugin began an operation, or wrote: %+v", writes)
	}
	return o
}

func TestAnApplicationComesOutAsWithoutThePlugin(t *testing.T) {
	t.Parallel()
	for name, hyperShift := range map[string]bool{"beside a hosted cluster": true, "without HyperShift's CRDs": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var api *cluster.APIServer
			text := lookalikes
			if hyperShift {
				api, text = cluster.Source(t), text+standalone
				api.Apply(t, fixture.New(fixture.Options{Namespace: cluster.Name("clusters")}))
			} else {
				api = cluster.StartAPIServer(t, cluster.APIOptions{NoHyperShift: true})
			}
			namespace := cluster.Name("shop")
			api.CreateNamespace(t, namespace)
			var objects []*unstructured.Unstructured
			for line := range strings.Lines(strings.TrimSpace(text)) {
				obj := yamlObject(t, line)
				obj.SetNamespace(namespace)
				api.Create(t, obj.DeepCopy())
				objects = append(objects, obj)
			}
			with, without := roundTripOf(t, api, false, namespace, objects), roundTripOf(t, api, true, namespace, objects)
			varying := []string{"uid", "resourceVersion", "creationTimestamp", "managedFields", "velero.io/backup-name", "velero.io/restore-name"}
			if diff := cmp.Diff(without, with, cmp.FilterPath(func(path cmp.Path) bool {
				key, ok := path.Last().(cmp.MapIndex)
				return ok && slices.Contains(varying, key.Key().String())
			}, cmp.Ignore())); diff != "" || len(with.Archive) < len(objects) {
				t.Errorf("%d objects archived; (-without the plugin +with it):\n%s", len(with.Archive), diff)
			}
		})
	}
}
