//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const restoredFromBackup = "hypershift.openshift.io/restored-from-backup"

func applyAll(t *testing.T, api *cluster.APIServer, clusters ...*fixture.Cluster) {
	t.Helper()
	for _, c := range clusters {
		cluster.Must(t, c.Apply(t.Context(), api.Client))
	}
}

// objectsOnly returns a Backup that needs no etcd data.
func objectsOnly(spec velerov1.BackupSpec) *velerov1.Backup {
	backup := &velerov1.Backup{Spec: spec}
	backup.Annotations = map[string]string{"hcp-dr.github.io/etcd-backup-method": "none"}
	return backup
}

func restoreFrom(backup *cluster.Backup, policy velerov1.PolicyType, namespaces ...string) *velerov1.Restore {
	restore := restoreOf(backup.Name, namespaces...)
	restore.Spec.ExistingResourcePolicy = policy
	return restore
}

func yamlObject(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	cluster.Must(t, yaml.Unmarshal([]byte(text), obj))
	return obj
}

func archiveKey(obj *unstructured.Unstructured) string {
	id := ordering.IDOf(obj)
	return cluster.Key(id.GroupResource.String(), id.Namespace, id.Name)
}

// liveCopy returns the API server's copy of obj, or nil.
func liveCopy(t *testing.T, api *cluster.APIServer, obj *unstructured.Unstructured) *unstructured.Unstructured {
	t.Helper()
	live, err := fixture.Live(t.Context(), api.Client, obj)
	cluster.Must(t, err)
	return live
}

func mergePatch(t *testing.T, api *cluster.APIServer, obj *unstructured.Unstructured, patch string) {
	t.Helper()
	cluster.Must(t, api.Client.Patch(t.Context(), obj.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch))))
}

func restoreOf(backup string, namespaces ...string) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup, IncludedNamespaces: namespaces}}
}

// deleteAll deletes objects, but for those that other tests share or that would
// never finish going.
func deleteAll(t *testing.T, api *cluster.APIServer, objects ...*unstructured.Unstructured) {
	t.Helper()
	for _, obj := range objects {
		if kind := obj.GetKind(); kind != "Namespace" && kind != "StorageClass" {
			cluster.Must(t, client.IgnoreNotFound(api.Client.Delete(t.Context(), obj.DeepCopy(), client.GracePeriodSeconds(0))))
		}
	}
}

func setField(t *testing.T, obj *unstructured.Unstructured, value any, path ...string) {
	t.Helper()
	cluster.Must(t, unstructured.SetNestedField(obj.Object, value, path...))
}

func textAt(obj *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(obj.Object, path...)
	return text
}

// matching returns the messages that hold every part.
func matching(messages []string, parts ...string) []string {
	return slices.DeleteFunc(slices.Clone(messages), func(message string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(message, part) })
	})
}

func wantMessage(t *testing.T, messages []string, parts ...string) {
	t.Helper()
	if len(matching(messages, parts...)) == 0 {
		t.Errorf("want a message with %q among:\n%.4000s", parts, strings.Join(messages, "\n"))
	}
}

func wantNoMessage(t *testing.T, messages []string, parts ...string) {
	t.Helper()
	if found := matching(messages, parts...); len(found) > 0 {
		t.Errorf("want no message with %q, got:\n%s", parts, strings.Join(found, "\n"))
	}
}
