package objectstore

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// HasFiles reports whether a folder directly holds an object. It reads one page
// of the listing, so the folder must be small.
func (l *Location) HasFiles(ctx context.Context, folder string) (bool, error) {
	if err := l.checkKey(folder); err != nil {
		return false, err
	}
	found, err := l.backend.hasFiles(ctx, folder+"/")
	if err != nil {
		return false, l.fail(fmt.Errorf("listing %s/%s: %w", l.Bucket, folder, err))
	}
	return found, nil
}

func (b *s3Backend) hasFiles(ctx context.Context, prefix string) (bool, error) {
	out, err := b.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: &prefix, Delimiter: aws.String("/")})
	if err != nil {
		return false, s3Error(err)
	}
	return len(out.Contents) > 0, nil
}

func (b *azureBackend) hasFiles(ctx context.Context, prefix string) (bool, error) {
	pager := b.client.NewContainerClient(b.container).NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: &prefix})
	page, err := pager.NextPage(ctx)
	if err != nil {
		return false, blobError(err)
	}
	return page.Segment != nil && len(page.Segment.BlobItems) > 0, nil
}
