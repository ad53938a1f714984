//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

const restoredFromBackup = "hypershift.openshift.io/restored-from-backup"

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

func restoreOf(backup string, namespaces ...string) *velerov1.Restore {
	return &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup, IncludedNamespaces: namespaces}}
}

func setField(t *testing.T, obj *unstructured.Unstructured, value any, path ...string) {
	t.Helper()
	cluster.Must(t, unstructured.SetNestedField(obj.Object, value, path...))
}

func textAt(obj *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(obj.Object, path...)
	return text
}

// inMidRestore matches a request that Velero makes when HostedCluster,
// NodePool and Secrets are in, and no machine is.
var inMidRestore = cluster.Creating("machinedeployments")

// inRelease matches a request that a restore to an empty cluster makes only in
// its release, before that writes.
func inRelease(r *http.Request) bool {
	return cluster.ByPlugin(r) && r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/machinesets")
}
