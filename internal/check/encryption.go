package check

import (
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const ownSnapshot = "see that the snapshot is this cluster's"

func (s *subject) judgeSecrets(contents snapshot.Contents) {
	keySecret := s.id
	if keys := s.reader().EncryptionKeys(); len(keys) > 0 {
		keySecret = keys[len(keys)-1]
	}
	if contents.Undecryptable > 0 {
		s.add(report.EncryptionKeyWrong, keySecret,
			fmt.Sprintf("none of the cluster's AES-CBC keys decrypts %d of the snapshot's %s, such as %s; "+
				"the API server could not read them",
				contents.Undecryptable, report.Plural(contents.Secrets(), "Secret"), contents.FirstUndecryptable),
			"find the key that etcd was encrypted with, and make it the backupKey; or use another backup. "+
				"With --snapshot, see that the file is this cluster's")
	}
	method := s.reader().Cluster.Encryption()
	switch {
	case contents.KMS > 0 && method != "kms":
		s.add(report.EncryptionKeyWrong, s.id,
			"has no KMS, but its etcd data has values that one encrypted; the API server could not read them", ownSnapshot)
	case contents.OtherCipher > 0:
		s.add(report.EncryptionKeyWrong, s.id, "its snapshot has "+report.Plural(contents.OtherCipher, "Secret")+
			" under a cipher that HyperShift does not use; the API server could not read them", ownSnapshot)
	case method == "kms":
		s.add(report.EncryptionNotChecked, s.id, "encrypts its Secrets with a KMS, which was not asked",
			"see that the KMS key exists, and that the restored cluster may use it")
	case method == "aescbc" && contents.Decrypted+contents.Undecryptable == 0:
		s.add(report.EncryptionNotChecked, keySecret, "the snapshot has no encrypted Secret to try this key on",
			ownSnapshot)
	}
}
