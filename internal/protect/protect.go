// Package protect is the work of the commands protect and backup. Velero's Schedules
// and Backups are their only state. They write nothing to a hosted cluster.
package protect

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Request says which clusters to back up, where to, and for how long.
type Request struct {
	job.Pace
	Client *kube.Client
	Velero *catalog.Velero
	// Names are those of HostedClusters. Without any, Selector picks among all.
	Names    []ordering.ID
	Selector *metav1.LabelSelector
	// Location is "" for Velero's default one.
	Location string
	Keep     time.Duration
}

// location returns the storage location to use.
func (r *Request) location(ctx context.Context) (*velerov1.BackupStorageLocation, error) {
	const remedy = "check --context and --velero-namespace"
	var list velerov1.BackupStorageLocationList
	if err := r.Client.List(ctx, &list, client.InNamespace(r.Velero.Namespace)); err != nil {
		return nil, fmt.Errorf("listing Velero's storage locations: %w; %s", err, remedy)
	}
	var all []string
	for _, location := range list.Items {
		all = append(all, location.Namespace+"/"+location.Name)
	}
	fitting := slices.DeleteFunc(list.Items, func(l velerov1.BackupStorageLocation) bool {
		if r.Location != "" {
			return l.Name != r.Location
		}
		return !l.Spec.Default && len(all) > 1
	})
	switch {
	case len(all) == 0:
		return nil, errors.New("there is no storage location of Velero's here; " + remedy)
	case len(fitting) != 1:
		return nil, fmt.Errorf("choose a storage location with --storage-location and --velero-namespace; Velero has %s",
			report.Some(all))
	}
	return &fitting[0], nil
}

// asked returns the live clusters that the names or the selector mean, fenced or not.
func (r *Request) asked(live []*unstructured.Unstructured) (clusters []hypershift.Cluster) {
	selection := scope.OfBackup(&velerov1.Backup{Spec: velerov1.BackupSpec{LabelSelector: r.Selector}})
	for _, cluster := range live {
		if slices.Contains(r.Names, ordering.IDOf(cluster)) ||
			len(r.Names) == 0 && cluster.GetDeletionTimestamp() == nil && selection.SelectsLabels(cluster.GetLabels()) {
			clusters = append(clusters, hypershift.Cluster{Unstructured: cluster})
		}
	}
	return clusters
}

// withoutFenced passes over fenced clusters, as our Schedules do, and says so.
func (p *Plan) withoutFenced(clusters []hypershift.Cluster) (running []hypershift.Cluster) {
	for _, cluster := range clusters {
		if !fence.HasLabel(cluster) {
			running = append(running, cluster)
			continue
		}
		p.Findings.On(report.ClusterFenced, ordering.IDOf(cluster.Unstructured), "is fenced, and so is not backed up",
			"if no other copy of it runs, start it again with `"+report.Program()+" unfence "+cluster.Key()+"`")
	}
	return running
}

// spec selects only HostedClusters, and the plugin adds the rest of each. So Velero takes
// no snapshot of etcd's volumes unless the plugin wants one.
func (r *Request) spec(location string, namespaces ...string) velerov1.BackupSpec {
	return velerov1.BackupSpec{
		IncludedNamespaces: namespaces, IncludedResources: []string{hypershift.HostedClusters.String()},
		StorageLocation: location, SnapshotMoveData: new(true), TTL: metav1.Duration{Duration: r.Keep},
	}
}

// nameFor leaves room for the time that Velero adds, in the 63 characters of a label.
func nameFor(readable string, distinct ...string) string {
	readable = strings.TrimRight(fmt.Sprintf("%.40s", strings.ReplaceAll(readable, ".", "-")), "-")
	sum := sha256.Sum256([]byte(strings.Join(distinct, "\n")))
	return fmt.Sprintf("%s-%x", readable, sum[:3])
}

func keys(clusters []hypershift.Cluster) (names []string) {
	for _, cluster := range clusters {
		names = append(names, cluster.Key())
	}
	return names
}
