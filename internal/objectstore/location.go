// Package objectstore opens a Velero BackupStorageLocation, to read and write its objects and
// sign URLs for them with the credential that Velero itself would use.
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Provider is a kind of object store, named as in HCPEtcdBackup's storageType.
type Provider string

// The supported providers.
const (
	S3        Provider = "S3"
	AzureBlob Provider = "AzureBlob"
)

// ProviderOf returns "" for a location that only Velero's own plugin can read.
func ProviderOf(bsl *velerov1.BackupStorageLocation) Provider {
	return map[string]Provider{"aws": S3, "azure": AzureBlob}[strings.TrimPrefix(bsl.Spec.Provider, "velero.io/")]
}

// ErrNotFound is wrapped by the error for an object that does not exist.
var ErrNotFound = errors.New("no such object")

// ErrDenied is wrapped by the error for a write that the credential may not make.
var ErrDenied = errors.New("the store refuses that to this credential")

// errArchived is for an object that a lifecycle rule has moved where no restore can read it.
var errArchived = fmt.Errorf("%w outside the store's archive tier; bring it back from there", ErrNotFound)

// ErrProvider is wrapped by the error for a location that is neither S3 nor Azure.
var ErrProvider = errors.New("cannot hold etcd snapshots")

// Location is an opened BackupStorageLocation. It is safe for concurrent use.
// Its errors name the location, and never hold a secret or a signed URL.
type Location struct {
	Name     string
	Provider Provider
	Bucket   string // the container, on Azure
	Prefix   string // no leading or trailing slash
	Region   string // S3 only
	Account  string // Azure only
	Endpoint string // the custom endpoint, else ""
	// CA and Insecure are the location's own TLS settings, for whoever fetches a signed URL.
	CA       []byte
	Insecure bool
	// Borrowed says that the credential is this machine's, and not Velero's.
	Borrowed bool

	label   string
	backend backend
}

// backend is what differs between providers. The keys that it gets are checked.
type backend interface {
	// roots lists what may precede a key in a snapshot URL, HyperShift's form first.
	roots() []string
	stat(ctx context.Context, key string) (Info, error)
	upload(ctx context.Context, key string, file *os.File, metadata map[string]string) error
	delete(ctx context.Context, key string) error
	get(ctx context.Context, key string) (io.ReadCloser, error)
	sign(ctx context.Context, key string, life time.Duration) (Signed, error)
	folders(ctx context.Context, prefix string) ([]string, error)
	uploaderCredential() (map[string][]byte, error)
}

// Open resolves the location's credential, reading Secrets through c. It calls
// the cloud only for what the location leaves out: an S3 bucket's region, or an
// Azure account's key and address.
func Open(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation) (*Location, error) {
	return open(ctx, c, bsl, nil, func(*http.Transport) {})
}

// Workstation is any place but Velero's pod. Its environment says nothing
// about a location, and is asked only for a credential that the cluster lacks.
type Workstation struct {
	// CABundle adds to the location's CAs.
	CABundle    []byte
	InsecureTLS bool
	// Outside says that this is no Pod of the management cluster, so that the store is
	// reached at the location's publicUrl.
	Outside bool
	// Token, if set, stands in for a token file that only Velero's Pod has.
	Token func(ctx context.Context, veleroNamespace, file string) ([]byte, error)

	// own is the identity for a bucket that was given by its URL.
	own *awsIdentity
}

// Open is the package's Open, for a command.
func (w Workstation) Open(ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation) (*Location, error) {
	return open(ctx, c, bsl, &w, func(*http.Transport) {})
}

// open lets tests route every connection to a server of their own.
func open(
	ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, w *Workstation, route func(*http.Transport),
) (*Location, error) {
	l := &Location{Name: bsl.Name, label: "BackupStorageLocation " + bsl.Name}
	if c == nil {
		l.label = bsl.Name
	}
	if l.Provider = ProviderOf(bsl); l.Provider == "" {
		return nil, l.fail(fmt.Errorf("provider %q %w; use a location whose provider is aws or azure",
			bsl.Spec.Provider, ErrProvider))
	}
	if storage := bsl.Spec.ObjectStorage; storage != nil {
		// Velero trims the bucket, and cleans the prefix as it joins it to a key.
		l.Bucket = strings.Trim(storage.Bucket, "/")
		l.Prefix = strings.Trim(path.Clean("/"+storage.Prefix), "/")
	}
	if l.Bucket == "" || strings.Contains(l.Bucket, "/") {
		return nil, l.fail(fmt.Errorf("%q is not a bucket name; set spec.objectStorage.bucket, "+
			"and put any path in spec.objectStorage.prefix", l.Bucket))
	}

	s, err := readSettings(ctx, c, bsl, l.Provider, w, route)
	if err != nil {
		return nil, l.fail(err)
	}
	l.CA, l.Insecure, l.Borrowed = s.ca, s.insecure, c != nil && w != nil && !s.credential.exclusive
	if l.Provider == S3 {
		l.backend, err = openS3(ctx, l, s, readCustomerKey(ctx, c, bsl))
	} else {
		l.backend, err = openAzure(ctx, l, s)
	}
	if err != nil {
		return nil, l.fail(err)
	}
	return l, nil
}

// String names the location, and keeps its credential out of formatted output.
func (l *Location) String() string { return l.label }

func (l *Location) fail(err error) error { return fmt.Errorf("%s: %w", l, err) }

// BackupFolder returns the folder that Velero keeps a backup in and deletes
// with it, with no leading or trailing slash.
func (l *Location) BackupFolder(backup string) string {
	return path.Join(l.Prefix, "backups", backup)
}

// Size returns an object's length in bytes.
func (l *Location) Size(ctx context.Context, key string) (int64, error) {
	info, err := l.Stat(ctx, key)
	return info.Size, err
}

// Info is what a store says about an object.
type Info struct {
	Size int64
	// Metadata has lower-case keys.
	Metadata map[string]string
}

// Stat returns an object's length and metadata.
func (l *Location) Stat(ctx context.Context, key string) (Info, error) {
	return onKey(l, "looking up", key, func() (Info, error) { return l.backend.stat(ctx, key) })
}

// Get returns an object's content. Reading it ends when ctx does.
func (l *Location) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return onKey(l, "reading", key, func() (io.ReadCloser, error) { return l.backend.get(ctx, key) })
}

// onKey makes a request about a key once that has been checked, and says in an error what it was doing.
func onKey[Answer any](l *Location, doing, key string, request func() (Answer, error)) (answer Answer, err error) {
	if err := l.checkKey(key); err != nil {
		return answer, err
	}
	if answer, err = request(); err != nil {
		err = l.fail(fmt.Errorf("%s %s/%s: %w", doing, l.Bucket, key, err))
	}
	return answer, err
}

// Signed is a URL that lets anyone who holds it read one object.
type Signed struct {
	URL string `json:"-"`
	// Header must be sent with it. It holds the location's customer key, or is nil.
	Header http.Header `json:"-"`
	// Expires is when the URL stops working. That is earlier than was asked for
	// when temporary credentials, or the provider's limit, end first.
	Expires time.Time
}

// String describes the URL without showing it.
func (s Signed) String() string {
	return "a signed URL that expires at " + s.Expires.UTC().Format(time.RFC3339)
}

// Format hides the URL from every fmt verb, %#v included.
func (s Signed) Format(f fmt.State, _ rune) { fmt.Fprint(f, s.String()) }

// Sign returns a read-only URL for an object, which need not exist. The URL
// carries only the parameters that the store requires.
func (l *Location) Sign(ctx context.Context, key string, life time.Duration) (Signed, error) {
	if life < time.Second {
		return Signed{}, l.fail(fmt.Errorf("a signed URL must last a second or more, not %s", life))
	}
	return onKey(l, "signing a URL for", key, func() (Signed, error) {
		return l.backend.sign(ctx, key, life.Truncate(time.Second))
	})
}

// UploaderCredential returns the data of the Secret that HyperShift's
// HCPEtcdBackup controller reads. It holds this location's identity and no other.
func (l *Location) UploaderCredential() (map[string][]byte, error) {
	data, err := l.backend.uploaderCredential()
	if err != nil {
		return nil, l.fail(fmt.Errorf("HyperShift's etcd uploader cannot use %w", err))
	}
	return data, nil
}
