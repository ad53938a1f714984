package check

import (
	"encoding/base64"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const ownSnapshot = "see that the snapshot is this cluster's"

// encryptionKeys returns the keys that the restored API server will have, and
// the object to blame if they fail.
func (s *subject) encryptionKeys() (keys [][]byte, blame ordering.ID) {
	blame = s.id
	for _, blame = range s.EncryptionKeys() {
		if secret := s.Object(blame); secret != nil {
			if key, err := base64.StdEncoding.DecodeString(hypershift.String(secret, "data", archived.EncryptionKey)); err == nil {
				keys = append(keys, key)
			}
		}
	}
	return keys, blame
}

func (s *subject) judgeSecrets(contents snapshot.Contents, keySecret ordering.ID) {
	if contents.Undecryptable > 0 {
		s.add(report.EncryptionKeyWrong, keySecret,
			fmt.Sprintf("no AES-CBC key in the backup decrypts %d of the snapshot's %s, such as %s; the API server could not read them",
				contents.Undecryptable, report.Plural(contents.Secrets(), "Secret"), contents.FirstUndecryptable),
			"find the key that etcd was encrypted with, or use another backup; with --snapshot, see that the file is this cluster's")
	}
	method := hypershift.String(s.Cluster.Unstructured, "spec", "secretEncryption", "type")
	switch {
	case contents.KMS > 0 && method != "kms":
		s.add(report.EncryptionKeyWrong, s.id, "has no KMS, but its etcd data has values that one encrypted; the API server could not read them", ownSnapshot)
	case contents.OtherCipher > 0:
		s.add(report.EncryptionKeyWrong, s.id, "its snapshot has "+report.Plural(contents.OtherCipher, "Secret")+" under a cipher that HyperShift does not use; the API server could not read them", ownSnapshot)
	case method == "kms":
		s.add(report.EncryptionNotChecked, s.id, "encrypts its Secrets with a KMS, which was not asked", "see that the KMS key exists, and that the restored cluster may use it")
	case method == "aescbc" && contents.Decrypted+contents.Undecryptable == 0:
		s.add(report.EncryptionNotChecked, keySecret, "the snapshot has no encrypted Secret to try this key on", ownSnapshot)
	}
}
