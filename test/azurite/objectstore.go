package azurite

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/sirupsen/logrus"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	objectStoreName = "velero-plugin-for-azurite"
	keyVariable     = "AZURITE_KEY"
)

// LinkObjectStore puts a stand-in for Velero's Azure plugin into a plugin folder,
// and returns the variable that Velero needs for it. The stand-in is the test
// program, whose TestMain must call ServeObjectStore.
func (s *Server) LinkObjectStore(t testing.TB, dir string) (variable string) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	must(t, os.Symlink(self, filepath.Join(dir, objectStoreName)))
	return keyVariable + "=" + s.Key
}

// ServeObjectStore returns at once, unless Velero started this program through
// LinkObjectStore's link.
func ServeObjectStore() {
	if filepath.Base(os.Args[0]) != objectStoreName {
		return
	}
	framework.NewServer().RegisterObjectStore("velero.io/azure", func(logrus.FieldLogger) (any, error) { return &objectStore{}, nil }).Serve()
	os.Exit(0)
}

type objectStore struct{ *azblob.Client }

func (o *objectStore) Init(config map[string]string) error {
	key, err := azblob.NewSharedKeyCredential(config["storageAccount"], os.Getenv(keyVariable))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(config["caCert"]))
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	o.Client, err = azblob.NewClientWithSharedKeyCredential(config["storageAccountURI"], key, &azblob.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: web}})
	return err
}

func (o *objectStore) PutObject(container, key string, body io.Reader) error {
	_, err := o.UploadStream(context.Background(), container, key, body, nil)
	return err
}

func (o *objectStore) ObjectExists(container, key string) (bool, error) {
	_, err := o.ServiceClient().NewContainerClient(container).NewBlobClient(key).GetProperties(context.Background(), nil)
	if bloberror.HasCode(err, bloberror.BlobNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (o *objectStore) GetObject(container, key string) (io.ReadCloser, error) {
	response, err := o.DownloadStream(context.Background(), container, key, nil)
	return response.Body, err
}

func (o *objectStore) ListObjects(container, prefix string) ([]string, error) {
	var keys []string
	for pages := o.NewListBlobsFlatPager(container, &azblob.ListBlobsFlatOptions{Prefix: &prefix}); pages.More(); {
		page, err := pages.NextPage(context.Background())
		if err != nil {
			return nil, err
		}
		for _, blob := range page.Segment.BlobItems {
			keys = append(keys, *blob.Name)
		}
	}
	return keys, nil
}

func (o *objectStore) ListCommonPrefixes(container, prefix, delimiter string) ([]string, error) {
	keys, err := o.ListObjects(container, prefix)
	folders := sets.New[string]()
	for _, key := range keys {
		if folder, _, ok := strings.Cut(strings.TrimPrefix(key, prefix), delimiter); ok {
			folders.Insert(prefix + folder + delimiter)
		}
	}
	return sets.List(folders), err
}

func (o *objectStore) DeleteObject(container, key string) error {
	_, err := o.DeleteBlob(context.Background(), container, key, nil)
	return err
}

func (*objectStore) CreateSignedURL(string, string, time.Duration) (string, error) {
	return "", errors.New("the stand-in for Velero's Azure plugin serves no DownloadRequest")
}
