package azurite

import (
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Location returns a BackupStorageLocation named "azure" for the server, and its
// Secret. It signs with the account's key. The Secret also holds a service
// principal, which is what HyperShift's uploader needs.
//
// To sign by user delegation, replace the config's storageAccountKeyEnvVar with
// useAAD: "true". Do not set resourceGroup: Resource Manager has no fake here.
func (s *Server) Location(namespace, prefix string) (*velerov1.BackupStorageLocation, *corev1.Secret) {
	const id = "00000000-0000-0000-0000-000000000000"
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "azure"}
	secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{
		"cloud": []byte("ACCOUNT_KEY=" + s.Key + "\nAZURE_TENANT_ID=" + id + "\nAZURE_CLIENT_ID=" + id + "\nAZURE_CLIENT_SECRET=local\n"),
	}}
	return &velerov1.BackupStorageLocation{ObjectMeta: meta, Spec: velerov1.BackupStorageLocationSpec{
		Provider:    "azure",
		Credential:  &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}, Key: "cloud"},
		StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{Bucket: s.Container, Prefix: prefix, CACert: s.CACert}},
		Config: map[string]string{
			"storageAccount": s.Account, "storageAccountKeyEnvVar": "ACCOUNT_KEY",
			"storageAccountURI": s.URL, "activeDirectoryAuthorityURI": s.Authority,
		},
	}}, secret
}
