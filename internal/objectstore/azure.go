package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"
	"github.com/vmware-tanzu/velero/pkg/util/azure"
)

const (
	// publicBlobDomain is the only domain that HyperShift uploads to.
	publicBlobDomain = "blob.core.windows.net"
	// clockSkew is how far Azure says that its clocks may be from ours.
	clockSkew = 15 * time.Minute
	// maxDelegation keeps a user delegation key inside Azure's seven days.
	maxDelegation = 7*24*time.Hour - clockSkew
)

type azureBackend struct {
	account, container string
	domain             string // the cloud's blob domain
	serviceURL         string
	publicURL          string
	identity           azureIdentity
	client             *service.Client

	// One of these signs.
	key       *service.SharedKeyCredential
	delegator *service.Client
}

// openAzure fills in l's Account and Endpoint.
func openAzure(ctx context.Context, l *Location, s settings) (*azureBackend, error) {
	if l.Account = s.config[azure.BSLConfigStorageAccount]; l.Account == "" {
		return nil, errors.New("config.storageAccount is empty; set it")
	}
	endpoint, urlErr := s.endpoint(azure.BSLConfigStorageAccountURI)
	publicURL, publicErr := s.endpoint("publicUrl")
	identity, identityErr := readAzureIdentity(s.credential)
	if err := cmp.Or(urlErr, publicErr, identityErr); err != nil {
		return nil, err
	}
	l.Endpoint = endpoint
	identity.values[azure.CredentialKeyCloudName] = cmp.Or(identity.values[azure.CredentialKeyCloudName],
		s.config[azure.CredentialKeyCloudName])
	options, err := azure.GetClientOptions(s.config, identity.values)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; set AZURE_CLOUD_NAME to AzurePublicCloud, AzureUSGovernmentCloud or AzureChinaCloud",
			identity.origin, err)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute,
		TLSHandshakeTimeout: 10 * time.Second}
	s.transport(transport)
	options.Transport = &http.Client{Transport: transport}

	access, err := findAzureAccess(ctx, s, identity, options)
	if err != nil {
		return nil, err
	}
	b := &azureBackend{
		account: l.Account, container: l.Bucket, identity: identity, domain: options.Cloud.Services["blob"].Endpoint,
	}
	b.serviceURL = cmp.Or(s.reachable(endpoint, publicURL), access.serviceURL, "https://"+b.account+"."+b.domain)
	b.publicURL = cmp.Or(publicURL, b.serviceURL)
	return b, b.connect(access, options)
}

func (b *azureBackend) connect(access azureAccess, options azcore.ClientOptions) (err error) {
	if access.key != "" {
		if b.key, err = service.NewSharedKeyCredential(b.account, access.key); err != nil {
			return fmt.Errorf("the storage account key in %s is not base64; copy it again", b.identity.origin)
		}
		b.client, err = service.NewClientWithSharedKeyCredential(b.serviceURL, b.key,
			&service.ClientOptions{ClientOptions: options})
		return err
	}
	if b.client, err = service.NewClient(b.serviceURL, access.tokens, &service.ClientOptions{ClientOptions: options}); err != nil {
		return err
	}
	// The SDK takes the account that it signs for from the first label of the
	// client's host, which is wrong behind a custom domain or an IP address. So
	// this client has a host that starts with the account, and is never dialled.
	target, err := url.Parse(b.serviceURL + "/")
	if err != nil {
		return err
	}
	options.PerCallPolicies = []policy.Policy{sendTo{target}}
	b.delegator, err = service.NewClient("https://"+b.account+".invalid/", access.tokens,
		&service.ClientOptions{ClientOptions: options})
	return err
}

// sendTo sends a request, with its query, to another URL.
type sendTo struct{ target *url.URL }

func (s sendTo) Do(request *policy.Request) (*http.Response, error) {
	raw, target := request.Raw(), *s.target
	target.RawQuery = raw.URL.RawQuery
	raw.URL, raw.Host = &target, target.Host
	return request.Next()
}

func (b *azureBackend) roots() []string {
	container := "/" + b.container + "/"
	return []string{"https://" + b.account + "." + b.domain + container, b.serviceURL + container}
}

func (b *azureBackend) blob(key string) *blob.Client {
	return b.client.NewContainerClient(b.container).NewBlobClient(key)
}

func (b *azureBackend) stat(ctx context.Context, key string) (Info, error) {
	properties, err := b.blob(key).GetProperties(ctx, nil)
	if err != nil {
		return Info{}, blobError(err)
	}
	if properties.ContentLength == nil {
		return Info{}, errors.New("the store's answer has no Content-Length")
	}
	if tier := properties.AccessTier; tier != nil && *tier == string(blob.AccessTierArchive) {
		return Info{}, errArchived
	}
	info := Info{Size: *properties.ContentLength, Metadata: map[string]string{}}
	for name, value := range properties.Metadata {
		info.Metadata[strings.ToLower(name)] = *value
	}
	return info, nil
}

func (b *azureBackend) get(ctx context.Context, key string) (io.ReadCloser, error) {
	download, err := b.blob(key).DownloadStream(ctx, nil)
	if err != nil {
		return nil, blobError(err)
	}
	return download.Body, nil
}

func (b *azureBackend) sign(ctx context.Context, key string, life time.Duration) (Signed, error) {
	query, err := b.token(ctx, key, "r", life)
	path := url.URL{Path: "/" + b.container + "/" + key}
	return Signed{URL: b.publicURL + path.EscapedPath() + "?" + query.Encode(), Expires: query.ExpiryTime()}, err
}

// token signs for a blob or, with no key, for the container. Without the account's key it uses a
// user delegation key, which outlives the token that fetched it.
func (b *azureBackend) token(
	ctx context.Context, key, permissions string, life time.Duration,
) (sas.QueryParameters, error) {
	now := time.Now().UTC().Truncate(time.Second)
	// With no start time the URL is shorter, and valid at once whatever the clocks say.
	values := sas.BlobSignatureValues{ContainerName: b.container, BlobName: key, Permissions: permissions,
		ExpiryTime: now.Add(life)}
	if b.key != nil {
		return values.SignWithSharedKey(b.key)
	}
	values.ExpiryTime = now.Add(min(life, maxDelegation))
	delegation, err := b.delegator.GetUserDelegationCredential(ctx, service.KeyInfo{
		Start: new(now.Add(-clockSkew).Format(sas.TimeFormat)), Expiry: new(values.ExpiryTime.Format(sas.TimeFormat)),
	}, nil)
	if err != nil {
		return sas.QueryParameters{}, fmt.Errorf("getting a user delegation key, "+
			"which needs the role Storage Blob Data Contributor on account %s: %w", b.account, azureError(err))
	}
	return values.SignWithUserDelegation(delegation)
}

func (b *azureBackend) uploaderCredential() (map[string][]byte, error) {
	if b.domain != publicBlobDomain {
		return nil, fmt.Errorf("an account under %s, since it uploads only to %s; back up etcd's volumes instead",
			b.domain, publicBlobDomain)
	}
	return b.identity.forUploader()
}

func blobError(err error) error {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok && refusal.StatusCode == http.StatusNotFound {
		return ErrNotFound
	} else if bloberror.HasCode(err, bloberror.BlobArchived) {
		return errArchived
	}
	return azureError(err)
}

// azureError drops the response's body from an SDK error: on a refusal, Azure
// quotes the request's signature there.
func azureError(err error) error {
	if failure, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok {
		return signInError(failure)
	}
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return azureRefusal{refusal.StatusCode, refusal.ErrorCode}
	}
	return err
}

type azureRefusal struct {
	status int
	code   string
}

func (r azureRefusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("Azure answered %d %s", r.status, r.code))
}
