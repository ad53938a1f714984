package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// kopiaAccess is how long the kopia command may read an Azure container.
const kopiaAccess = 2 * time.Hour

// KopiaStorage tells the kopia command how to reach one folder. In JSON, it is
// the field "storage" of kopia's config file.
type KopiaStorage struct {
	Type   string      `json:"type"`
	Config kopiaConfig `json:"config"`
	// Env holds an S3 credential, which need not be written to disk.
	Env []string `json:"-"`
	// CA is set where kopia's config has no place for it.
	CA []byte `json:"-"`
}

type kopiaConfig struct {
	Prefix string `json:"prefix"`
	NoTLS  bool   `json:"doNotUseTLS,omitempty"`

	Bucket   string `json:"bucket,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	Region   string `json:"region,omitempty"`
	CA       []byte `json:"rootCA,omitempty"`
	Insecure bool   `json:"doNotVerifyTLS,omitempty"`

	Container string `json:"container,omitempty"`
	Account   string `json:"storageAccount,omitempty"`
	Domain    string `json:"storageDomain,omitempty"`
	SASToken  string `json:"sasToken,omitempty"`
}

// Kopia hands on the credential that this location resolved, so that kopia
// looks for none of its own.
func (l *Location) Kopia(ctx context.Context, folder string) (storage KopiaStorage, err error) {
	if err := l.checkKey(folder); err != nil {
		return storage, err
	}
	switch b := l.backend.(type) {
	case *s3Backend:
		storage, err = b.kopia(ctx, l)
	case *azureBackend:
		storage, err = b.kopia(ctx, l)
	}
	if err != nil {
		return storage, l.fail(fmt.Errorf("getting a credential for kopia: %w", err))
	}
	storage.Config.Prefix = folder + "/"
	return storage, nil
}

func (b *s3Backend) kopia(ctx context.Context, l *Location) (KopiaStorage, error) {
	// kopia takes the region's own host in place of this one.
	endpoint, err := url.Parse(cmp.Or(l.Endpoint, "https://s3.amazonaws.com"))
	if err != nil {
		return KopiaStorage{}, err
	}
	keys, err := b.client.Options().Credentials.Retrieve(ctx)
	if err != nil || !keys.HasKeys() {
		return KopiaStorage{}, cmp.Or(err, errors.New("it has no access key"))
	}
	return KopiaStorage{
		Type: "s3",
		Config: kopiaConfig{Bucket: l.Bucket, Endpoint: endpoint.Host, Region: l.Region,
			NoTLS: endpoint.Scheme == "http", CA: l.CA, Insecure: l.Insecure},
		Env: []string{"AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey,
			"AWS_SESSION_TOKEN=" + keys.SessionToken},
	}, nil
}

// kopia signs a token that can only read and list, whatever the location's identity is.
func (b *azureBackend) kopia(ctx context.Context, l *Location) (KopiaStorage, error) {
	token, err := b.token(ctx, "", "rl", kopiaAccess)
	// With a token, kopia only joins account and domain to make the address.
	scheme, address, _ := strings.Cut(b.serviceURL, "://")
	account, domain, dotted := strings.Cut(address, ".")
	if err != nil || !dotted {
		return KopiaStorage{}, cmp.Or(err, fmt.Errorf("kopia cannot reach %s, which has no domain", b.serviceURL))
	}
	return KopiaStorage{
		Type: "azureBlob",
		Config: kopiaConfig{Container: b.container, Account: account, Domain: domain, NoTLS: scheme == "http",
			SASToken: token.Encode()},
		CA: l.CA,
	}, nil
}
