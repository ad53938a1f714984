package cli

import (
	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

const bucketHelp = `URL needs no cluster either. It is s3://BUCKET/PREFIX, or an Azure container's
https://ACCOUNT.blob.core.windows.net/CONTAINER/PREFIX; add /backups/NAME for one
backup. It is read with the provider's usual credentials, such as AWS_PROFILE,
az login or AZURE_STORAGE_KEY.`

// bucket holds the flags for a bucket that is given by its URL.
type bucket struct{ objectstore.Address }

func (b *bucket) bind(cmd *cobra.Command) {
	cmd.Flags().StringVar(&b.Endpoint, "endpoint-url", "",
		"with a bucket's URL, the address of a store that is not the provider's own")
	cmd.Flags().StringVar(&b.CustomerKeyFile, "customer-key-file", "",
		"with a bucket's URL, the file with the key of S3's SSE-C")
}

// open makes the connection one to a bucket, if arg is a URL. It returns the
// backup that the URL names, or nil.
func (b *bucket) open(cmd *cobra.Command, c *connection, arg string) (*catalog.Source, error) {
	switch {
	case objectstore.IsURL(arg):
	case b.Address != objectstore.Address{}:
		return nil, usageError(cmd, "--endpoint-url and --customer-key-file need a bucket's URL")
	default:
		return nil, nil
	}
	if c.velero.StallTimeout <= 0 {
		return nil, errNoTimeout
	}
	b.URL = arg
	return c.velero.OpenBucket(cmd.Context(), b.Address)
}
