package job

import (
	"cmp"
	"context"
	"errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// SiteID returns the UID of kube-system, which tells management clusters apart.
func SiteID(ctx context.Context, c *kube.Client) (string, error) {
	namespace, err := c.Find(ctx, ordering.NewID(hypershift.Namespaces, "", "kube-system"))
	if namespace == nil {
		return "", cmp.Or(err, errors.New("the management cluster has no namespace kube-system; check --context"))
	}
	return string(namespace.GetUID()), nil
}
