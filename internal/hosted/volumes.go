package hosted

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// ClaimOf returns the PersistentVolumeClaim that a PersistentVolume is bound to.
func ClaimOf(volume *unstructured.Unstructured) ordering.ID {
	return ordering.NewID(hypershift.PersistentVolumeClaims,
		hypershift.String(volume, "spec", "claimRef", "namespace"), hypershift.String(volume, "spec", "claimRef", "name"))
}
