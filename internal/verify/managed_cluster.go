package verify

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// How ACM and MCE know a hosted cluster.
var managedClusters = schema.GroupResource{Group: "cluster.open-cluster-management.io", Resource: "managedclusters"}

const (
	managedNameAnnotation = "cluster.open-cluster-management.io/managedcluster-name"
	// localClusterLabel marks the ManagedCluster that is the hub itself.
	localClusterLabel = "local-cluster"
)

// ManagedCluster says whether a hosted cluster lacks the ManagedCluster that it
// should have. That is cluster-scoped, so no backup of ours holds it. One is
// expected if the HostedCluster names it, or if this is a hub that manages
// itself, since such a hub imports each hosted cluster once it is available.
func ManagedCluster(ctx context.Context, c *kube.Client, cluster hypershift.Cluster) (report.Findings, error) {
	var findings report.Findings
	named := cluster.GetAnnotations()[managedNameAnnotation]
	id := ordering.NewID(managedClusters, "", cmp.Or(named, cluster.GetName()))
	all, err := c.AllMetadata(ctx, managedClusters, "")
	if apierrors.IsForbidden(err) {
		findings.On(report.ManagedClusterNotChecked, id, "may be missing: you may not list ManagedClusters",
			"run this as a user who may")
		return findings, nil
	}
	isHub := func(obj *unstructured.Unstructured) bool { return obj.GetLabels()[localClusterLabel] == "true" }
	isIts := func(obj *unstructured.Unstructured) bool {
		// Older hubs named it after the infraID.
		return obj.GetName() == id.Name ||
			named == "" && obj.GetName() == hypershift.String(cluster.Unstructured, "spec", "infraID")
	}
	if err == nil && (named != "" || slices.ContainsFunc(all, isHub)) && !slices.ContainsFunc(all, isIts) {
		findings.On(report.ManagedClusterMissing, id,
			"does not exist, so ACM or MCE does not manage "+cluster.Key()+" from here",
			"a hub imports it by itself once the control plane is available, unless auto-import is off; "+
				"else import it in ACM or MCE, as you would any cluster")
	}
	return findings, err
}
