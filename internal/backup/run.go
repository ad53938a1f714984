package backup

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/live"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Run is what one pass of one backup has read so far. It only saves
// requests: a new process reads it all again. Velero's workers share it.
type Run struct {
	client *kube.Client
	backup *velerov1.Backup
	live   *live.Live

	config   kube.Once[config.Config]
	filter   kube.Once[*live.Filter]
	clusters kube.Once[map[string]hypershift.Cluster]
	location kube.Once[*objectstore.Location]
	choices  kube.Memo[string, choice] // by control plane
	done     sync.Map                  // what first has been asked
}

// NewRun returns a Run that has read nothing yet.
func NewRun(c *kube.Client, backup *velerov1.Backup) *Run {
	return &Run{client: c, backup: backup, live: live.NewLive(c)}
}

// Finalizing reports whether Velero is archiving items for the second time.
func Finalizing(backup *velerov1.Backup) bool {
	return backup.Status.Phase == velerov1.BackupPhaseFinalizing ||
		backup.Status.Phase == velerov1.BackupPhaseFinalizingPartiallyFailed
}

// first reports whether this is the first call with this key.
func (r *Run) first(key string) bool {
	_, asked := r.done.LoadOrStore(key, true)
	return !asked
}

func (r *Run) settings(ctx context.Context) (config.Config, error) {
	return r.config.Get(func() (config.Config, error) {
		settings, err := config.Load(ctx, r.client, r.backup.Namespace)
		settings.Override(r.backup.Name, r.backup.Annotations)
		return settings, err
	})
}

func (r *Run) filters(ctx context.Context) (*live.Filter, error) {
	return r.filter.Get(func() (*live.Filter, error) { return live.NewFilter(ctx, r.client, r.backup) })
}

func (r *Run) liveClusters(ctx context.Context) (map[string]hypershift.Cluster, error) {
	return r.clusters.Get(func() (map[string]hypershift.Cluster, error) { return r.live.Clusters(ctx) })
}

// tenantAnnotation is on a Backup that OADP made of a tenant's NonAdminBackup, and
// names the tenant's namespace.
const tenantAnnotation = "openshift.io/oadp-nab-origin-namespace"

// isFor reports whether the backup is for a cluster. A tenant's never is: Velero
// would add the cluster's other namespace with its own rights, and store it in a
// bucket that may be the tenant's.
func (r *Run) isFor(ctx context.Context, cluster hypershift.Cluster, log logrus.FieldLogger) (bool, error) {
	selected, err := r.selects(ctx, cluster, log)
	tenant, byTenant := r.backup.Annotations[tenantAnnotation]
	if selected && byTenant && r.first("tenant "+cluster.Key()) {
		log.Errorf("HostedCluster %s cannot be restored from this backup. "+
			"It is a NonAdminBackup of namespace %s, so nothing outside that is added: "+
			"the rest of the cluster has keys that a tenant may have no right to read. "+
			"Ask an administrator to back the cluster up, and exclude %s and %s here.",
			cluster.Key(), tenant, hypershift.HostedClusters.Resource, hypershift.HostedControlPlanes.Resource)
	}
	return selected && !byTenant, err
}

// selects reports whether the backup selects a HostedCluster or names its control
// plane, and does not pass it over.
func (r *Run) selects(ctx context.Context, cluster hypershift.Cluster, log logrus.FieldLogger) (bool, error) {
	f, err := r.filters(ctx)
	if err != nil {
		return false, err
	}
	id, controlPlane := ordering.IDOf(cluster.Unstructured), cluster.ControlPlane()
	if !f.Selects(id, cluster.GetLabels()) {
		return f.Names(controlPlane) && f.Lists(hypershift.HostedControlPlanes) && !f.ByLabel() &&
			f.Exclusion(id, cluster.GetLabels()) == "", nil
	}
	if f.Excludes(controlPlane) {
		if r.first("excluded " + controlPlane) {
			log.Warnf("The backup excludes namespace %s, so HostedCluster %s cannot be restored from it.", controlPlane,
				cluster.Key())
		}
		return false, nil
	}
	if !f.PassesOver(id.Namespace, controlPlane) {
		return true, nil
	}
	named, err := r.namesControlPlanes(ctx, f.ControlPlanesOf(id.Namespace), log)
	return !named, err
}

// namesControlPlanes warns of each entry that matches no namespace.
func (r *Run) namesControlPlanes(ctx context.Context, entries []string, log logrus.FieldLogger) (bool, error) {
	clusters, err := r.liveClusters(ctx)
	if err != nil {
		return false, err
	}
	namespaces, err := r.live.Objects(ctx, hypershift.Namespaces, "")
	if err != nil {
		return false, err
	}
	existing := scope.Existing{ControlPlanes: slices.Collect(maps.Keys(clusters))}
	for id := range namespaces {
		existing.Namespaces = append(existing.Namespaces, id.Name)
	}
	named, unmatched := existing.MeansControlPlanes(entries)
	for _, entry := range unmatched {
		if r.first("unmatched " + entry) {
			log.Warnf("The backup names %s, which is not the control-plane namespace of any hosted cluster; "+
				"correct the name or remove it.", entry)
		}
	}
	return named, nil
}

// clusterIn returns the cluster whose control plane is in namespace, and false
// if there is none or the backup is not for it.
func (r *Run) clusterIn(ctx context.Context, namespace string, log logrus.FieldLogger) (hypershift.Cluster, bool, error) {
	clusters, err := r.liveClusters(ctx)
	cluster, ok := clusters[namespace]
	if !ok || cluster.GetDeletionTimestamp() != nil {
		return cluster, false, err
	}
	ok, err = r.isFor(ctx, cluster, log)
	return cluster, ok, err
}

// reportSettings tells of mistakes in the settings, once, and sweeps up after
// dead backups. Only a backup of a hosted cluster comes here.
func (r *Run) reportSettings(ctx context.Context, log logrus.FieldLogger) error {
	settings, err := r.settings(ctx)
	if err != nil || !r.first("settings") {
		return err
	}
	for _, warning := range settings.Warnings {
		log.Warn(warning)
	}
	for _, wrong := range settings.Errors {
		log.Errorf("%s. This backup goes on without that setting.", wrong.Message)
	}
	if err := etcd.Sweep(ctx, r.client, settings.OperatorNamespace); err != nil {
		log.Warnf("Could not remove the storage credentials that failed backups left in namespace %s: %v",
			settings.OperatorNamespace, err)
	}
	return nil
}
