package objectstore

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const customerKeySize = 32

// customerKey is S3's SSE-C, as the SDK's fields want it. The zero value is none.
type customerKey struct {
	algorithm, key, md5 *string
	// err counts only once an object needs the key. A command on a workstation
	// has no key file, and can read HyperShift's snapshots all the same.
	err error
}

func readCustomerKey(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation) customerKey {
	var key []byte
	var err error
	var setting string
	if file := bsl.Spec.Config["customerKeyEncryptionFile"]; file != "" {
		setting = "customerKeyEncryptionFile"
		if key, err = os.ReadFile(file); err != nil {
			err = fmt.Errorf("%w; outside Velero's pod, use customerKeyEncryptionSecret", err)
		}
		// Velero reads no further, so the file may end with a newline.
		key = key[:min(len(key), customerKeySize)]
	} else if ref := bsl.Spec.Config["customerKeyEncryptionSecret"]; ref != "" {
		setting = "customerKeyEncryptionSecret"
		name, field, _ := strings.Cut(ref, "/")
		key, err = readSecret(ctx, c, bsl.Namespace, name, field)
	} else {
		return customerKey{}
	}
	if err == nil && len(key) != customerKeySize {
		err = fmt.Errorf("the key has %d bytes; give one of %d", len(key), customerKeySize)
	}
	if err != nil {
		return customerKey{err: fmt.Errorf("config.%s: %w", setting, err)}
	}
	sum, encode := md5.Sum(key), base64.StdEncoding.EncodeToString
	return customerKey{algorithm: optional("AES256"), key: optional(encode(key)), md5: optional(encode(sum[:]))}
}

// byHyperShift matches a snapshot that HyperShift named, by the time in seconds.
var byHyperShift = regexp.MustCompile(`/etcd-backup/([^/]+/)?\d+\.db$`)

// customerKeyOf returns the key that an object is under. HyperShift's uploader
// knows of none, and S3 refuses a key for an object that has none.
func (b *s3Backend) customerKeyOf(key string) (customerKey, error) {
	if byHyperShift.MatchString(key) {
		return customerKey{}, nil
	}
	return b.customerKey, b.customerKey.err
}
