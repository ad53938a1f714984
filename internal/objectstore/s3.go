package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

const (
	// maxS3Life is the limit of Signature Version 4.
	maxS3Life     = 7 * 24 * time.Hour
	defaultRegion = "us-east-1"
)

type s3Backend struct {
	bucket      string
	publicURL   string
	client      *s3.Client
	identity    *awsIdentity
	sessions    awsSessions
	config      map[string]string
	customerKey customerKey
}

// openS3 fills in l's Region and Endpoint. It builds its clients by hand, since
// the SDK's loader lets AWS_PROFILE and the like override or break the location's credential.
func openS3(ctx context.Context, l *Location, s settings, key customerKey) (*s3Backend, error) {
	b := &s3Backend{bucket: l.Bucket, config: s.config, customerKey: key}
	s3URL, urlErr := s.endpoint("s3Url")
	publicURL, publicErr := s.endpoint("publicUrl")
	pathStyle, styleErr := s.flag("s3ForcePathStyle")
	identity, identityErr := s.awsIdentity(ctx)
	if err := cmp.Or(urlErr, publicErr, styleErr, identityErr); err != nil {
		return nil, err
	}
	b.publicURL, b.identity = publicURL, identity
	l.Endpoint = cmp.Or(s.reachable(s3URL, publicURL), endpointFromEnv(s.veleroEnv, "S3"))

	httpClient := awshttp.NewBuildableClient().WithTransportOptions(s.transport).Freeze()
	options := s3.Options{
		HTTPClient:                 httpClient,
		BaseEndpoint:               optional(l.Endpoint),
		UsePathStyle:               pathStyle,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}
	if l.Region = s.config["region"]; l.Region == "" {
		l.Region = cmp.Or(identity.region, s.veleroEnv("AWS_REGION"), s.veleroEnv("AWS_DEFAULT_REGION"))
		if s3URL != "" {
			l.Region = cmp.Or(l.Region, defaultRegion)
		} else if region, err := bucketRegion(ctx, options, l.Bucket, l.Region); err == nil {
			l.Region = region
		} else if l.Region == "" {
			return nil, fmt.Errorf("finding the region of bucket %s: %w; set config.region", l.Bucket, err)
		}
	}

	// Whose credential it is, decides which token service may see it.
	credentialEnv := os.Getenv
	if s.credential.exclusive {
		credentialEnv = s.veleroEnv
	}
	b.sessions = awsSessions{sts.Options{
		Region: l.Region, HTTPClient: httpClient, BaseEndpoint: optional(endpointFromEnv(credentialEnv, "STS")),
	}, s.token}
	options.Region = l.Region
	options.Credentials = aws.NewCredentialsCache(b.sessions.provider(identity, time.Hour),
		func(o *aws.CredentialsCacheOptions) {
			o.ExpiryWindow = time.Minute
		})
	b.client = s3.New(options)
	return b, nil
}

func endpointFromEnv(getenv func(string) string, service string) string {
	return cmp.Or(getenv("AWS_ENDPOINT_URL_"+service), getenv("AWS_ENDPOINT_URL"))
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// bucketRegion asks S3, which names a bucket's region even as it refuses or
// redirects an anonymous request. The hint picks the partition to ask.
func bucketRegion(ctx context.Context, options s3.Options, bucket, hint string) (string, error) {
	options.Region = cmp.Or(hint, defaultRegion)
	out, err := s3.New(options).HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket})
	var region string
	if err == nil {
		region = aws.ToString(out.BucketRegion)
	} else if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok && refusal.Response.Response != nil {
		region = refusal.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if region == "" {
		return "", cmp.Or(err, errors.New("the store did not name it"))
	}
	return region, nil
}

func (b *s3Backend) roots() []string { return []string{"s3://" + b.bucket + "/"} }

func (b *s3Backend) stat(ctx context.Context, key string) (Info, error) {
	customer, err := b.customerKeyOf(key)
	if err != nil {
		return Info{}, err
	}
	out, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{
		Bucket: &b.bucket, Key: &key, SSECustomerAlgorithm: customer.algorithm, SSECustomerKey: customer.key,
		SSECustomerKeyMD5: customer.md5,
	})
	if err != nil {
		return Info{}, s3Error(err)
	}
	cold := out.StorageClass == types.StorageClassGlacier || out.StorageClass == types.StorageClassDeepArchive
	if out.ArchiveStatus != "" || cold && !strings.Contains(aws.ToString(out.Restore), `ongoing-request="false"`) {
		return Info{}, errArchived
	}
	return Info{Size: aws.ToInt64(out.ContentLength), Metadata: out.Metadata}, nil
}

func (b *s3Backend) get(ctx context.Context, key string) (io.ReadCloser, error) {
	input, err := b.getInput(key)
	if err != nil {
		return nil, err
	}
	out, err := b.client.GetObject(ctx, input)
	if err != nil {
		return nil, s3Error(err)
	}
	return out.Body, nil
}

func (b *s3Backend) getInput(key string) (*s3.GetObjectInput, error) {
	customer, err := b.customerKeyOf(key)
	return &s3.GetObjectInput{
		Bucket: &b.bucket, Key: &key, SSECustomerAlgorithm: customer.algorithm, SSECustomerKey: customer.key,
		SSECustomerKeyMD5: customer.md5,
	}, err
}

func s3Error(err error) error {
	// A 404 from the token service says nothing about the object.
	if _, ok := errors.AsType[awsSessionError](err); ok {
		return err
	}
	if refusal, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		switch refusal.HTTPStatusCode() {
		case http.StatusNotFound:
			return ErrNotFound
		case http.StatusForbidden:
			if _, cold := errors.AsType[*types.InvalidObjectState](err); cold {
				return errArchived
			}
			return fmt.Errorf("%w; check the credential, and that it has s3:GetObject and s3:ListBucket", err)
		}
	}
	return err
}

func (b *s3Backend) sign(ctx context.Context, key string, life time.Duration) (Signed, error) {
	input, err := b.getInput(key)
	if err != nil {
		return Signed{}, err
	}
	// A URL dies with the session that signed it, so it gets a new one.
	session, err := b.sessions.longest(ctx, b.identity, life)
	if err != nil {
		return Signed{}, err
	}
	now := time.Now().Truncate(time.Second)
	life = min(life, maxS3Life)
	if session.CanExpire {
		life = min(life, session.Expires.Sub(now).Truncate(time.Second))
	}
	if life < time.Second {
		return Signed{}, fmt.Errorf("the temporary credential expired at %s; check this machine's clock",
			session.Expires.UTC().Format(time.RFC3339))
	}
	request, err := s3.NewPresignClient(b.client).PresignGetObject(ctx, input, func(p *s3.PresignOptions) {
		p.Expires = life
		p.Presigner = barePresigner{now}
		p.ClientOptions = append(p.ClientOptions, func(o *s3.Options) {
			o.Credentials = credentials.StaticCredentialsProvider{Value: session}
			o.BaseEndpoint = cmp.Or(optional(b.publicURL), o.BaseEndpoint)
		})
	})
	if err != nil {
		return Signed{}, err
	}
	signed := Signed{URL: request.URL, Expires: now.Add(life)}
	if request.SignedHeader.Del("Host"); len(request.SignedHeader) > 0 {
		signed.Header = request.SignedHeader
	}
	return signed, nil
}

// barePresigner signs at a known time, and without the SDK's x-id parameter:
// no store needs it, and restoreSnapshotURL has only 1,024 characters.
type barePresigner struct{ at time.Time }

func (p barePresigner) PresignHTTP(
	ctx context.Context, c aws.Credentials, r *http.Request, payloadHash, service, region string, _ time.Time,
	options ...func(*v4.SignerOptions),
) (string, http.Header, error) {
	query := r.URL.Query()
	query.Del("x-id")
	r.URL.RawQuery = query.Encode()
	// S3, unlike other services, signs a path that is escaped once.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return signer.PresignHTTP(ctx, c, r, payloadHash, service, region, p.at, options...)
}

func (b *s3Backend) uploaderCredential() (map[string][]byte, error) {
	text, err := b.identity.forUploader()
	if err != nil {
		return nil, err
	}
	return map[string][]byte{"credentials": []byte(text)}, nil
}
