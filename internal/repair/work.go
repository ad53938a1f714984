package repair

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pause"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Work makes the changes of a repair, or takes back those of the last one.
type Work struct {
	job.Pace
	Client  *kube.Client
	Cluster hypershift.Cluster

	// records are the changes to make, and stale those of an earlier repair.
	records, stale []record
	undo           bool
}

func (w *Work) keeper() keeper { return keeper{w.Client, w.Cluster} }

// PlanRepair takes on the items that are put back. It adds those that an interrupted run has yet to finish,
// unless someone has changed them since.
func (w *Work) PlanRepair(ctx context.Context, items []*Item) ([]*Item, error) {
	earlier, err := w.keeper().all(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range earlier {
		over := r.Done || r.isPool()
		if !over {
			if over, err = w.hasChangedSince(ctx, r); err != nil {
				return nil, err
			}
		}
		if over {
			w.stale = append(w.stale, r)
			continue
		}
		items = slices.DeleteFunc(items, func(it *Item) bool { return it.ID == r.ID })
		w.records = append(w.records, r)
		items = append(items, &Item{
			ID: r.ID, Object: report.Clean(r.ID.String()), State: Repaired, Backup: r.Backup, PutBack: true,
			Detail: "an interrupted repair began to put it back",
		})
	}
	for _, it := range items {
		r := record{ID: it.ID, Backup: it.Backup, Harm: it.Harm}
		if !it.IsPool() {
			r.Before, r.After = keepable(it.ID, it.is), keepable(it.ID, it.was)
		}
		if it.PutBack && it.State != Repaired {
			w.records = append(w.records, r)
		}
	}
	// A pool's Restore comes last. To try only that again is the same repair, which can still be undone.
	if !slices.ContainsFunc(w.records, func(r record) bool {
		return !r.isPool() || !slices.ContainsFunc(earlier, func(e record) bool { return e.isPool() && e.ID == r.ID })
	}) {
		w.records = nil
	}
	return items, nil
}

// hasChangedSince reports whether an object is neither what a repair found nor what it wrote.
func (w *Work) hasChangedSince(ctx context.Context, r record) (bool, error) {
	is, err := w.Client.Find(ctx, r.ID)
	return !matches(r.ID, is, r.After) && !matches(r.ID, is, r.Before) && (is != nil || r.ID.Group == hypershift.Group), err
}

// keepable cuts an object, which may be nil, down to what a repair writes.
func keepable(id ordering.ID, obj *unstructured.Unstructured) *unstructured.Unstructured {
	switch {
	case obj == nil:
		return nil
	case id.Group != hypershift.Group:
		return asNew(id, obj)
	}
	kept := &unstructured.Unstructured{Object: map[string]any{}}
	copyFields(kept, obj, "apiVersion", "kind", "spec")
	return kept
}

// PlanUndo returns what the last repair changed. It refuses an object that someone has changed since.
func (w *Work) PlanUndo(ctx context.Context, is *hosted.View) (items []*Item, findings report.Findings, err error) {
	if w.records, err = w.keeper().all(ctx); err != nil {
		return nil, nil, err
	}
	w.undo = true
	for _, r := range w.records {
		if r.isPool() {
			findings.On(report.RepairHasSideEffect, r.ID,
				"came back with the last repair, and stays: an undo deletes no NodePool",
				"if it is not wanted, delete it yourself, which terminates its nodes")
			continue
		}
		if changed, err := w.hasChangedSince(ctx, r); err != nil {
			return nil, nil, err
		} else if changed {
			findings.On(report.RepairRefused, r.ID, "has changed since the repair, and an undo would lose that",
				"to undo only the rest, delete Secret "+w.keeper().secretOf(r.ID).Name+" in namespace "+
					w.Cluster.GetNamespace())
		}
		detail := "goes back to what the repair replaced"
		if r.Before == nil {
			detail = "was missing before the repair, and is deleted again"
		}
		harm := r.Harm
		if signer, isSigner := signerOf(r.ID, is.ControlPlane); isSigner {
			harm = harmOfLosing(is, signer)
		}
		items = append(items, &Item{
			ID: r.ID, Object: report.Clean(r.ID.String()), State: Repaired, Detail: detail, PutBack: true, Harm: harm,
		})
	}
	return items, findings, nil
}

// matches reports whether a live object is as a record has it. Either may be nil.
func matches(id ordering.ID, is, want *unstructured.Unstructured) bool {
	switch {
	case is == nil || want == nil:
		return is == want
	case id.Group == hypershift.Group:
		return len(changedFields(want, is)) == 0
	}
	return sameData(is, want)
}

// Steps can be run again after any failure.
func (w *Work) Steps() []job.Step {
	if len(w.records) == 0 {
		return nil
	}
	steps := []job.Step{
		{Name: "keeping what is replaced", Run: w.keep},
		{Name: "putting the objects back", Run: w.write},
	}
	if w.ChangesSigner() {
		if w.Reissues() {
			steps = append(steps, job.Step{Name: "having certificates issued again", Run: w.reissue})
		}
		steps = append(steps, job.Step{Name: "restarting the control plane", Run: w.restart})
	}
	return append(steps, job.Step{Name: "noting that it is done", Run: w.finish})
}

func (w *Work) keep(ctx context.Context) error {
	if err := w.keeper().forget(ctx, w.stale); err != nil || w.undo {
		return err
	}
	w.stale = nil
	return kube.Do(w.records, func(r record) error { return w.keeper().save(ctx, r) })
}

func (w *Work) finish(ctx context.Context) error {
	if w.undo {
		return w.keeper().forget(ctx, w.records)
	}
	return kube.Do(w.records, func(r record) error {
		r.Done = true
		return w.keeper().save(ctx, r)
	})
}

// direction returns what an object is to become, and what it must not stay. Either may be nil.
func (w *Work) direction(r record) (want, wrong *unstructured.Unstructured) {
	if w.undo {
		return r.Before, r.After
	}
	return r.After, r.Before
}

// write goes in the order of the records, so a spec follows the Secrets that it names.
func (w *Work) write(ctx context.Context) error {
	for _, r := range w.records {
		if r.isPool() {
			continue
		}
		want, _ := w.direction(r)
		if err := w.Until(ctx, func(ctx context.Context) (string, error) {
			return w.writeOne(ctx, r.ID, want)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (w *Work) writeOne(
	ctx context.Context, id ordering.ID, want *unstructured.Unstructured,
) (waitingFor string, err error) {
	if want == nil {
		return "", w.Client.Remove(ctx, id)
	}
	want = want.DeepCopy()
	if _, isSigner := signerOf(id, w.Cluster.ControlPlane()); isSigner && !w.undo {
		kube.Annotate(want, hypershift.RepairedAnnotation, hosted.DigestOf(want))
	}
	is, err := w.Client.Find(ctx, id)
	switch {
	case err != nil || matches(id, is, want):
		return "", err
	case id.Group == hypershift.Group && is == nil:
		return "", fmt.Errorf("%s is gone", id)
	case id.Group == hypershift.Group:
		return "", w.Client.Edit(ctx, is, func(obj *unstructured.Unstructured) {
			copyFields(specOf(obj), specOf(want), changedFields(want, obj)...)
		})
	case is == nil:
		// HyperShift may be quicker to make one, which the next look then overwrites.
		if err := w.Client.Create(ctx, want); client.IgnoreAlreadyExists(err) != nil {
			return "", fmt.Errorf("creating %s: %w", id, err)
		}
	case is.Object["immutable"] == true || is.Object["type"] != want.Object["type"]:
		err = w.Client.Remove(ctx, id)
	default:
		err = w.Client.Edit(ctx, is, func(obj *unstructured.Unstructured) {
			copyFields(obj, want, "data", "binaryData")
			repaired := pause.Annotation(hypershift.RepairedAnnotation)
			repaired.Set(obj, repaired.Get(want))
		})
	}
	if is, err := w.Client.Find(ctx, id); err == nil && matches(id, is, want) {
		return "", nil
	}
	return id.String() + " to stay as it was written", err
}
