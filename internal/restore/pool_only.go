package restore

import (
	"slices"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// keepToListedObjects serves a Restore that brings one NodePool back into a live
// cluster. It skips what the Restore does not list, and reports whether it did.
func (r *Run) keepToListedObjects(it *Item) bool {
	list, narrowed := r.restore.Annotations[hypershift.OnlyObjectsAnnotation]
	if !narrowed || slices.Contains(hypershift.ListedObjects(list), it.ID.String()) {
		return false
	}
	it.skip("the annotation " + hypershift.OnlyObjectsAnnotation + " does not list it")
	return true
}
