package hypershift

import (
	"encoding/base64"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// KeepOldKey gives a HostedCluster or HostedControlPlane, as its backup key, the
// key that archived was rotating away from. Only the status names that one, and
// a restore drops the status, while etcd still holds data under it.
func KeepOldKey(obj, archived *unstructured.Unstructured) {
	for from, to := range map[string]string{"aescbc.secret": "aescbc", "aws": "kms.aws", "azure": "kms.azure"} {
		old, found, _ := unstructured.NestedMap(archived.Object,
			strings.Split("status.secretEncryption.activeKey."+from, ".")...)
		keys := "spec.secretEncryption." + to
		active, used, _ := unstructured.NestedMap(obj.Object, strings.Split(keys+".activeKey", ".")...)
		if found && used && !reflect.DeepEqual(old, active) {
			_ = unstructured.SetNestedMap(obj.Object, old, strings.Split(keys+".backupKey", ".")...) // its parent was just read
		}
	}
}

// Encryption returns how the API server encrypts Secrets: "aescbc", "kms" or "".
func (c Cluster) Encryption() string {
	return String(c.Unstructured, "spec", "secretEncryption", "type")
}

// AESKeyField is where HyperShift looks for an AES-CBC key in a Secret.
const AESKeyField = "key"

// AESKeyIn returns the AES-CBC key in a Secret, which may be nil, or else nothing.
func AESKeyIn(secret *unstructured.Unstructured) []byte {
	if secret == nil {
		return nil
	}
	key, _ := base64.StdEncoding.DecodeString(String(secret, "data", AESKeyField))
	return key
}

// UsesPrivateLink reports whether an AWS cluster's nodes reach it through an endpoint service.
func (c Cluster) UsesPrivateLink() bool {
	return strings.Contains(String(c.Unstructured, "spec", "platform", "aws", "endpointAccess"), "Private")
}
