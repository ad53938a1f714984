package restore

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// importSecretLabel marks the Secret with which ACM joins a cluster to its hub.
const importSecretLabel = "managedcluster-import-controller.open-cluster-management.io/import-secret"

// skipForeign leaves out what the old management cluster's own tools kept in a hosted
// cluster's namespaces, where that would do harm or cannot be created.
func (r *Run) skipForeign(ctx context.Context, it *Item, controlPlane string) error {
	_, labelled := it.GetLabels()[importSecretLabel]
	isImportSecret := labelled && it.ID.GroupResource == hypershift.Secrets
	if isImportSecret {
		if err := r.downloadIfHosted(ctx, it); err != nil {
			return err
		}
	}
	switch {
	case controlPlane == "" && !r.contents.namespaces[it.ID.Namespace]:
	case isImportSecret:
		it.skip("it holds the old hub's token, and ACM makes a new one")
	case !check.IsNeeded(it.ID.GroupResource) && r.isUnserved(it):
		it.Skipped = true
		it.Log.Warnf("Not restoring %s: this cluster does not serve that resource in %s, and the hosted cluster "+
			"runs without it. To keep it, install its CRD and restore it again.", it.ID, it.GetAPIVersion())
	}
	return nil
}

// isUnserved is false where the API server cannot tell, so that Velero tries.
func (r *Run) isUnserved(it *Item) bool {
	kind := it.GroupVersionKind()
	unserved, _ := r.unserved.Get(kind, func() (bool, error) {
		_, err := r.client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		return meta.IsNoMatchError(err), nil
	})
	return unserved
}
