package protect

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const (
	// assumedBytes stands for an etcd that does not say, and objectBytes for a cluster's objects.
	assumedBytes = 200 << 20
	objectBytes  = 1 << 20
	sizeTimeout  = 5 * time.Second
)

// room estimates what the backups take in the bucket.
func (p *Protector) room(ctx context.Context, clusters []hypershift.Cluster) string {
	ctx, cancel := context.WithTimeout(ctx, sizeTimeout)
	defer cancel()
	sizes, _ := kube.Each(clusters, func(cluster hypershift.Cluster) (int64, error) { // an error leaves 0
		status, err := etcd.StatusOf(ctx, p.Client, cluster.ControlPlane(), fill.MemberName(0))
		return status.Size, err
	})
	total, assumed := int64(0), 0
	for _, size := range sizes {
		if total += cmp.Or(size, assumedBytes) + objectBytes; size == 0 {
			assumed++
		}
	}
	kept := int64((p.Keep + p.Every - 1) / p.Every)
	text := fmt.Sprintf("Use about %s in the bucket, for %d backups of %s.",
		report.Bytes(total*kept), kept, report.Plural(len(clusters), "cluster"))
	if assumed > 0 {
		text += fmt.Sprintf(" That assumes an etcd of %s for %s whose etcd could not be asked.",
			report.Bytes(assumedBytes), report.Plural(assumed, "cluster"))
	}
	return text
}
