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
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

func volumeID(name string) ordering.ID { return ordering.NewID(hypershift.PersistentVolumes, "", name) }

// checkTheDisk is what only a person can do. Two PersistentVolumes on one disk can corrupt it.
const checkTheDisk = "see that the disk still exists, and that no other PersistentVolume has it"

// planVolume lets a claim come back only to its own disk, unless an empty one is allowed. archived may be nil.
func (w *Work) planVolume(ctx context.Context, claim, archived *Item) error {
	name := claim.VolumeName()
	volume, err := w.Guest.Find(ctx, volumeID(name))
	if err != nil {
		return fmt.Errorf("the guest: %w", err)
	}
	const elsewhere = "restore the data from a backup of the volume itself"
	why, remedy := "went with it, and so did the disk", elsewhere
	switch retained := archived != nil && archived.IsRetained(); {
	case volume == nil && retained && archived.named:
		claim.need(archived)
		return nil
	case volume == nil && retained:
		why, remedy = "had the policy Retain, but has been deleted", checkTheDisk+", undelete pv/"+name+", and run this again"
	case volume == nil:
	case archived != nil && archived.UID != volume.GetUID() && hypershift.String(volume, "spec", "claimRef", "name") == "":
		why, remedy = "has been made anew, so its disk may have been wiped", "if the data is still there, "+
			"set its claimRef to this claim"
	default:
		if why = whyNotItsOwn(volume, claim); why == "" {
			claim.rebinds = true
			return nil
		}
	}
	if why = "its PersistentVolume " + name + " " + why; !w.AllowEmptyVolumes {
		w.cannot(claim, report.VolumeLost, why, remedy+"; or give --allow-empty-volumes, for an empty one")
		return nil
	}
	claim.AskForNewVolume()
	w.note(report.VolumeEmpty, claim, "comes back empty: "+why, elsewhere)
	return nil
}

// whyAstray says why a live claim lacks the data of the old one of its name, or is "".
func whyAstray(live *unstructured.Unstructured, claim *Item) string {
	own := claim.VolumeName()
	if live == nil || own == "" || isBound(live) && hypershift.String(live, "spec", "volumeName") == own {
		return ""
	}
	return "a new claim has its name, and is not bound to its PersistentVolume " + own
}

func isBound(claim *unstructured.Unstructured) bool {
	return hypershift.String(claim, "status", "phase") == "Bound"
}

// judgeAstray keeps workloads off a claim that something else has made again, unless an empty one is allowed.
func (w *Work) judgeAstray(claim *Item) {
	const remedy = "if the old volume was retained, delete the new claim and run this again"
	if !w.AllowEmptyVolumes {
		w.cannot(claim, report.VolumeLost, claim.astray, remedy+"; or give --allow-empty-volumes, to keep the new one")
		return
	}
	w.note(report.VolumeEmpty, claim, "may be empty: "+claim.astray, remedy)
	claim.astray = ""
}

// whyNotItsOwn says why a live PersistentVolume may not have a claim's data, or is "".
func whyNotItsOwn(volume *unstructured.Unstructured, claim *Item) string {
	holder := func(field string) string { return hypershift.String(volume, "spec", "claimRef", field) }
	policy := hypershift.String(volume, "spec", "persistentVolumeReclaimPolicy")
	switch {
	case volume.GetDeletionTimestamp() != nil:
		return "is being deleted"
	case holder("name") != "" && (holder("namespace") != claim.Namespace || holder("name") != claim.Name):
		return "now belongs to claim " + holder("namespace") + "/" + holder("name")
	case policy != "Retain":
		return "has the reclaim policy " + policy +
			", so its disk goes with the claim. If that has not happened yet, set Retain at once"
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
			kube.Unannotate(obj, stored.BoundByController)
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
			if err != nil || claim != nil && !isBound(claim) {
				return it.String() + " to be bound to " + it.VolumeName(), err
			}
		}
		return "", nil
	})
}
