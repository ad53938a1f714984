package objectstore

import (
	"context"
	"fmt"
	"path"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Backups returns the names of the backups' folders.
func (l *Location) Backups(ctx context.Context) (names []string, err error) {
	prefix := l.BackupFolder("") + "/"
	folders, err := l.backend.folders(ctx, prefix)
	if err != nil {
		return nil, l.fail(fmt.Errorf("listing %s/%s: %w", l.Bucket, prefix, err))
	}
	for _, folder := range folders {
		names = append(names, path.Base(folder))
	}
	return names, nil
}

func (b *s3Backend) folders(ctx context.Context, prefix string) (folders []string, err error) {
	pages := s3.NewListObjectsV2Paginator(b.client,
		&s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: &prefix, Delimiter: new("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s3Error(err)
		}
		for _, folder := range page.CommonPrefixes {
			folders = append(folders, *folder.Prefix)
		}
	}
	return folders, nil
}

func (b *azureBackend) folders(ctx context.Context, prefix string) (folders []string, err error) {
	pages := b.client.NewContainerClient(b.container).NewListBlobsHierarchyPager("/",
		&container.ListBlobsHierarchyOptions{Prefix: &prefix})
	for pages.More() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, blobError(err)
		}
		for _, folder := range page.Segment.BlobPrefixes {
			folders = append(folders, *folder.Name)
		}
	}
	return folders, nil
}
