// Package backup decides what is done to each item of a backup. It edits only
// the archived copy, and never writes to a hosted cluster.
package backup

import (
	"context"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// handlers leaves out Pods, which have an action of their own.
var handlers = map[schema.GroupResource]func(*Run, context.Context, *Item) error{
	hypershift.HostedClusters:         (*Run).hostedCluster,
	hypershift.HostedControlPlanes:    (*Run).controlPlane,
	hypershift.PersistentVolumeClaims: (*Run).claim,
	hypershift.PersistentVolumes:      (*Run).skipRecreatedVolume,
	hypershift.DataVolumes:            (*Run).skipRecreatedVolume,
	hypershift.Machines:               (*Run).nodePart,
	hypershift.KubevirtMachines:       (*Run).nodePart,
	hypershift.VirtualMachines:        (*Run).nodePart,
	hypershift.VolumeSnapshots:        (*Run).volumeSnapshot,
}

// Resources returns the resources whose every item Handle must see. It must see
// etcd's Pods as well.
func Resources() []schema.GroupResource { return slices.Collect(maps.Keys(handlers)) }

// Item is the copy of one object that goes into the archive, and what we ask of
// Velero for it.
type Item struct {
	*unstructured.Unstructured
	ID ordering.ID
	// A warning here counts in the Backup's status, and an error makes it
	// PartiallyFailed.
	Log logrus.FieldLogger

	Additional []ordering.ID
	Operation  Operation
	// Again is fetched and archived once more when the Operation is done.
	Again []ordering.ID
}

// Handle edits an item, and fills in what is asked of Velero.
func (r *Run) Handle(ctx context.Context, it *Item) error {
	if it.ID.GroupResource == hypershift.Pods {
		return r.skipRecreatedVolume(ctx, it)
	}
	if handle := handlers[it.ID.GroupResource]; handle != nil {
		return handle(r, ctx, it)
	}
	return nil
}

// add asks for more items whatever the Backup's filters say.
func (it *Item) add(ids ...ordering.ID) {
	if len(ids) > 0 {
		it.Additional = append(it.Additional, ids...)
		kube.Annotate(it, velerov1.MustIncludeAdditionalItemAnnotation, "true")
	}
}

// leaveOut keeps the item out of the archive; returning nil would not. Velero
// before 1.18.1 archives it all the same, and then our mark stops its restore.
func (it *Item) leaveOut(why string) {
	kube.Annotate(it, velerov1.SkipFromBackupAnnotation, "true")
	kube.Annotate(it, hypershift.SkippedAnnotation, why)
}
