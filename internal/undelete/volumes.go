package undelete

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func volumeID(name string) ordering.ID { return ordering.NewID(hypershift.PersistentVolumes, "", name) }

// planVolume lets a claim come back only to its own disk, unless an empty one is allowed. archived may be nil.
func (w *Work) planVolume(ctx context.Context, claim, archived *Item) error {
	name := claim.VolumeName()
	volume, err := w.Guest.Find(ctx, volumeID(name))
	if err != nil {
		return fmt.Errorf("the guest: %w", err)
	}
	why := "its PersistentVolume " + name + " went with it, and so did the disk"
	switch {
	case volume == nil && archived != nil && archived.IsRetained():
		claim.need(archived)
		w.note(report.VolumeNotChecked, archived, "was deleted, but had the policy Retain, so it is created again for claim "+claim.Name,
			"see that nobody has deleted its disk")
		return nil
	case volume != nil:
		if why = whyNotItsOwn(volume, claim); why == "" {
			claim.rebinds = true
			return nil
		}
	}
	if !w.AllowEmptyVolumes {
		w.cannot(claim, report.VolumeLost, why, "restore the data from a backup of the volume itself; or give --allow-empty-volumes, for an empty one")
		return nil
	}
	claim.AskForNewVolume()
	w.note(report.VolumeEmpty, claim, "comes back empty: "+why, "restore the data from a backup of the volume itself")
	return nil
}

// whyNotItsOwn says why a live PersistentVolume may not have a claim's data, or is "".
func whyNotItsOwn(volume *unstructured.Unstructured, claim *Item) string {
	holder := func(field string) string { return hypershift.String(volume, "spec", "claimRef", field) }
	name, policy := "its PersistentVolume "+volume.GetName(), hypershift.String(volume, "spec", "persistentVolumeReclaimPolicy")
	switch {
	case volume.GetDeletionTimestamp() != nil:
		return name + " is being deleted"
	case holder("name") != "" && (holder("namespace") != claim.Namespace || holder("name") != claim.Name):
		return name + " now belongs to claim " + holder("namespace") + "/" + holder("name")
	case policy != "Retain":
		return name + " has the reclaim policy " + policy + ", so its disk goes with the claim. If that has not happened yet, set Retain at once"
	}
	return ""
}

// freeVolume lets a released PersistentVolume bind the next claim of its old name, and no other.
func (w *Work) freeVolume(ctx context.Context, claim *Item) error {
	volume, err := w.Guest.Find(ctx, volumeID(claim.VolumeName()))
	if volume == nil {
		return cmp.Or(err, error(apierrors.NewNotFound(hypershift.PersistentVolumes, claim.VolumeName())))
	}
	// A claim of that name may be back already, and bound.
	if live, err := w.find(ctx, claim); live != nil || err != nil {
		return err
	}
	return w.Guest.Edit(ctx, volume, func(obj *unstructured.Unstructured) {
		if whyNotItsOwn(obj, claim) == "" {
			unstructured.RemoveNestedField(obj.Object, "spec", "claimRef", "uid")
			unstructured.RemoveNestedField(obj.Object, "spec", "claimRef", "resourceVersion")
			kube.Unannotate(obj, "pv.kubernetes.io/bound-by-controller")
		}
	})
}

// awaitVolumes waits for each claim that has come back to its disk.
func (w *Work) awaitVolumes(ctx context.Context) error {
	return w.Until(ctx, func(ctx context.Context) (string, error) {
		for _, it := range w.Items {
			if it.Action != Created || it.VolumeName() == "" {
				continue
			}
			claim, err := w.find(ctx, it)
			if err != nil || claim != nil && hypershift.String(claim, "status", "phase") != "Bound" {
				return it.String() + " to be bound to " + it.VolumeName(), err
			}
		}
		return "", nil
	})
}
