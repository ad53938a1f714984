package objectstore

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/util/azure"
)

// Address is a bucket as a person names it, with no management cluster to describe it.
type Address struct {
	// URL is s3://BUCKET/PREFIX, or https://ACCOUNT.blob.core.windows.net/CONTAINER/PREFIX.
	URL string
	// Endpoint, unless empty, is where the store is, if not in the provider's cloud.
	Endpoint string
	// CustomerKeyFile, unless empty, has the key of S3's SSE-C.
	CustomerKeyFile string
}

// IsURL tells a bucket's URL from a name or a path.
func IsURL(arg string) bool { return strings.Contains(arg, "://") }

// azureClouds has the name that Velero gives the cloud of each blob domain.
var azureClouds = map[string]string{
	publicBlobDomain: "AzurePublicCloud", "blob.core.usgovcloudapi.net": "AzureUSGovernmentCloud",
	"blob.core.chinacloudapi.cn": "AzureChinaCloud",
}

// OpenURL opens a bucket with this machine's own credentials, which the provider's SDK finds.
func (w Workstation) OpenURL(ctx context.Context, a Address) (*Location, error) {
	u, err := url.Parse(a.URL)
	if err != nil || u.User != nil || strings.ContainsAny(a.URL, "?#") {
		return nil, fmt.Errorf("%q is not a bucket's URL; leave out any user, query or signature", printable(a.URL))
	}
	bucket := &velerov1.ObjectStorageLocation{Bucket: u.Host, Prefix: u.Path}
	bsl := &velerov1.BackupStorageLocation{}
	bsl.Name, bsl.Spec.ObjectStorage, w.own = a.URL, bucket, &awsIdentity{}
	switch account, domain, _ := strings.Cut(u.Host, "."); {
	case u.Scheme == "s3":
		usual, err := config.LoadDefaultConfig(ctx)
		if err != nil {
			return nil, fmt.Errorf("reading this machine's AWS settings: %w", err)
		}
		endpoint := cmp.Or(a.Endpoint, endpointFromEnv(os.Getenv, "S3"), aws.ToString(usual.BaseEndpoint))
		w.own.region, bsl.Spec.Provider = usual.Region, "aws"
		bsl.Spec.Config = map[string]string{
			"s3Url": endpoint, "s3ForcePathStyle": strconv.FormatBool(endpoint != ""),
			"customerKeyEncryptionFile": a.CustomerKeyFile,
		}
	case u.Scheme == "https" && azureClouds[domain] != "":
		bucket.Bucket, bucket.Prefix, _ = strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
		bsl.Spec.Provider = "azure"
		bsl.Spec.Config = map[string]string{
			azure.BSLConfigStorageAccount: account, azure.BSLConfigStorageAccountURI: cmp.Or(a.Endpoint, "https://"+u.Host),
			azure.CredentialKeyCloudName: azureClouds[domain],
		}
	default:
		return nil, fmt.Errorf("%q is neither s3://BUCKET/PREFIX nor https://ACCOUNT.%s/CONTAINER/PREFIX; "+
			"give another store's own address with --endpoint-url", a.URL, publicBlobDomain)
	}
	return open(ctx, nil, bsl, &w, func(*http.Transport) {})
}

// ownAzureAccess takes the account's key from where Azure's command line does, and else signs in as its SDK does.
func ownAzureAccess(options azcore.ClientOptions) (access azureAccess, err error) {
	if access.key = os.Getenv("AZURE_STORAGE_KEY"); access.key == "" {
		access.tokens, err = azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
			ClientOptions: options,
		})
	}
	return access, err
}
