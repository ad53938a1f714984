package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/manager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

const (
	// Parts are read straight from the file, so their size costs no memory.
	partSize = 16 << 20
	// tidyTimeout is for removing a failed upload, whose own time may be up.
	tidyTimeout = time.Minute
)

// Upload stores a file as Velero would store one of its own: with the location's
// encryption, tags and checksum. The object appears whole, with its metadata,
// or not at all. Metadata keys are lower-case letters and digits.
func (l *Location) Upload(ctx context.Context, key string, file *os.File, metadata map[string]string) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := onKey(l, "writing", key, func() (bool, error) { return true, l.backend.upload(ctx, key, file, metadata) })
	return err
}

// TryWriting puts an empty object where Velero keeps a Restore's files, and removes it.
func (l *Location) TryWriting(ctx context.Context) error {
	empty, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer empty.Close()
	// A bucket may refuse to overwrite, so the name is new each time.
	key := path.Join(l.Prefix, "restores", "hcp-dr-write-test-"+rand.Text())
	err = l.Upload(ctx, key, empty, nil)
	_, noSession := errors.AsType[awsSessionError](err)
	fromS3, _ := errors.AsType[*awshttp.ResponseError](err)
	fromAzure, _ := errors.AsType[azureRefusal](err)
	if fromS3 != nil && !noSession && fromS3.HTTPStatusCode() == http.StatusForbidden ||
		fromAzure.status == http.StatusForbidden {
		return l.fail(fmt.Errorf("writing to %s/%s: %w", l.Bucket, path.Dir(key), ErrDenied))
	} else if err == nil {
		_ = l.Delete(ctx, key) // Velero needs no right to delete, and ignores the object
	}
	return err
}

// Delete removes an upload that turned out to be unsound.
func (l *Location) Delete(ctx context.Context, key string) error {
	_, err := onKey(l, "deleting", key, func() (bool, error) { return true, l.backend.delete(ctx, key) })
	return err
}

func (b *s3Backend) delete(ctx context.Context, key string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.bucket, Key: &key})
	return err
}

func (b *azureBackend) delete(ctx context.Context, key string) error {
	_, err := b.client.NewContainerClient(b.container).NewBlockBlobClient(key).Delete(ctx, nil)
	return azureError(err)
}

// URL returns an object's unsigned address, in the form that Key reads.
func (l *Location) URL(key string) string { return l.backend.roots()[0] + key }

func (b *s3Backend) upload(ctx context.Context, key string, file *os.File, metadata map[string]string) error {
	customer, err := b.customerKeyOf(key)
	if err != nil {
		return err
	}
	input := &s3.PutObjectInput{
		Bucket: &b.bucket, Key: &key, Body: file, Metadata: metadata, Tagging: optional(b.config["tagging"]),
		SSECustomerAlgorithm: customer.algorithm, SSECustomerKey: customer.key, SSECustomerKeyMD5: customer.md5,
		ChecksumAlgorithm: types.ChecksumAlgorithmCrc32,
	}
	if kms := b.config["kmsKeyId"]; kms != "" {
		input.ServerSideEncryption, input.SSEKMSKeyId = types.ServerSideEncryptionAwsKms, &kms
	} else if customer.key == nil {
		input.ServerSideEncryption = types.ServerSideEncryption(b.config["serverSideEncryption"])
	}
	// It is set to "" for the many stores that refuse checksums.
	if algorithm, set := b.config["checksumAlgorithm"]; set {
		input.ChecksumAlgorithm = types.ChecksumAlgorithm(algorithm)
	}
	//nolint:staticcheck // its successor holds parts in memory, and cannot leave out the checksum
	_, err = manager.NewUploader(b.client, func(u *manager.Uploader) {
		u.PartSize, u.RequestChecksumCalculation = partSize, aws.RequestChecksumCalculationWhenRequired
		u.LeavePartsOnError = true // it would abort with a context that has ended
	}).Upload(ctx, input)
	if err == nil {
		return nil
	}
	if begun, ok := errors.AsType[manager.MultiUploadFailure](err); ok {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
		defer cancel()
		_, abortErr := b.client.AbortMultipartUpload(ctx,
			&s3.AbortMultipartUploadInput{Bucket: &b.bucket, Key: &key, UploadId: aws.String(begun.UploadID())})
		if abortErr != nil && !errors.Is(s3Error(abortErr), ErrNotFound) {
			return fmt.Errorf("%w; its parts are left, so abort the upload by hand: %w", err, abortErr)
		}
	}
	return err
}

func (b *azureBackend) upload(ctx context.Context, key string, file *os.File, metadata map[string]string) error {
	options := &blockblob.UploadFileOptions{BlockSize: partSize, Metadata: map[string]*string{}}
	for name, value := range metadata {
		options.Metadata[name] = &value
	}
	_, err := b.client.NewContainerClient(b.container).NewBlockBlobClient(key).UploadFile(ctx, file, options)
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	// This drops uncommitted blocks too. Failing that, Azure does so in a week.
	_ = b.delete(ctx, key)
	return azureError(err)
}
