package hypershift

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// KeepOldKey gives a HostedCluster or HostedControlPlane, as its backup key, the
// key that archived was rotating away from. Only the status names that one, and
// a restore drops the status, while etcd still holds data under it.
func KeepOldKey(obj, archived *unstructured.Unstructured) {
	for from, to := range map[string]string{"aescbc.secret": "aescbc", "aws": "kms.aws", "azure": "kms.azure"} {
		old, found, _ := unstructured.NestedMap(archived.Object, strings.Split("status.secretEncryption.activeKey."+from, ".")...)
		keys := "spec.secretEncryption." + to
		active, used, _ := unstructured.NestedMap(obj.Object, strings.Split(keys+".activeKey", ".")...)
		if found && used && !reflect.DeepEqual(old, active) {
			_ = unstructured.SetNestedMap(obj.Object, old, strings.Split(keys+".backupKey", ".")...) // its parent was just read
		}
	}
}
