package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// choice is how a backup captures one cluster's etcd.
type choice struct {
	method hypershift.Method
	// why, if set, says why nobody's setting gave volumes.
	why error
}

var errSharded = fmt.Errorf("its etcd is sharded, and %s covers no shard", hypershift.DirectSnapshot)

// choose decides once for each cluster, since its volumes come by before its
// HostedCluster. Unless a method is set, it takes one snapshot wherever it can:
// volumes are three moments, and may not even reach the bucket.
func (r *Run) choose(ctx context.Context, cluster hypershift.Cluster) (choice, error) {
	settings, err := r.settings(ctx)
	switch {
	case !cluster.EtcdManaged():
		return choice{method: hypershift.NoEtcd}, err
	case err != nil || settings.Method != "":
		return choice{method: settings.Method}, err
	}
	return r.choices.Get(cluster.ControlPlane(), func() (choice, error) {
		if Finalizing(r.backup) {
			return r.chosenEarlier(ctx, cluster)
		}
		if why := r.whyNoSnapshot(ctx, cluster, settings); why != nil {
			return choice{hypershift.VolumeSnapshot, why}, ctx.Err()
		}
		return choice{method: hypershift.DirectSnapshot}, nil
	})
}

func (r *Run) whyNoSnapshot(ctx context.Context, cluster hypershift.Cluster, settings config.Config) error {
	if cluster.EtcdSharded() {
		return errSharded
	}
	direct, err := r.directSnapshot(ctx, cluster)
	if err != nil {
		return err
	}
	if err := etcd.CanSave(ctx, r.client, cluster.ControlPlane()); err != nil {
		return err
	}
	return direct.TrySigning(ctx, settings.SignedURLLifetime)
}

// chosenEarlier is for the process that finalizes, which goes by what is in the bucket.
func (r *Run) chosenEarlier(ctx context.Context, cluster hypershift.Cluster) (choice, error) {
	var stored hypershift.Record
	if err := r.findSnapshot(ctx, cluster, &stored); err != nil && !errors.Is(err, objectstore.ErrProvider) {
		return choice{}, err
	}
	if stored.Snapshot == nil {
		return choice{method: hypershift.VolumeSnapshot}, nil
	}
	return choice{method: hypershift.DirectSnapshot}, nil
}

// report says which method a cluster gets. It warns only of a cause that can be removed.
func (c choice) report(log logrus.FieldLogger, cluster hypershift.Cluster) {
	const fallback = "HostedCluster %s: etcd is backed up by the method %s, and not by %s: %v."
	switch {
	case c.why == nil:
		log.Infof("HostedCluster %s: etcd is backed up by the method %s", cluster.Key(), c.method)
	case errors.Is(c.why, errSharded), errors.Is(c.why, objectstore.ErrProvider), !cluster.Started():
		log.Infof(fallback, cluster.Key(), c.method, hypershift.DirectSnapshot, c.why)
	default:
		log.Warnf(fallback+" Volumes reach the bucket only with --snapshot-move-data or file-system backup.",
			cluster.Key(), c.method, hypershift.DirectSnapshot, c.why)
	}
}
