package recovery

import (
	"context"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// objects holds a few objects of a backup, whole and as they were archived.
type objects map[ordering.ID]*unstructured.Unstructured

// readObjects returns the objects of a backup that wanted picks. One that does
// not parse is left out: check reports it.
func (s Site) readObjects(ctx context.Context, backup *velerov1.Backup, wanted func(ordering.ID) bool) (objects, error) {
	found := objects{}
	_, err := s.Velero.Source(backup).Read(ctx, func(item archive.Item) {
		obj := &unstructured.Unstructured{}
		if id := archived.IDOf(item.Key); wanted(id) && obj.UnmarshalJSON(item.JSON) == nil {
			found[id] = obj
		}
	})
	return found, err
}
