package undelete

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Steps can be run again after any failure.
func (w *Work) Steps() (steps []job.Step) {
	if w.AwaitsNamespace {
		steps = append(steps, job.Step{Name: "letting the deletion of the namespace end", Run: w.awaitNamespace})
	}
	return append(steps,
		job.Step{Name: "putting the objects back", Run: w.writeAll},
		job.Step{Name: "giving claims, Secrets and ConfigMaps their owners", Run: w.adoptData},
		job.Step{Name: "binding the volumes", Run: w.awaitVolumes},
		job.Step{Name: "reading the objects back", Run: w.readBack})
}

func (w *Work) awaitNamespace(ctx context.Context) error {
	return w.Until(ctx, func(ctx context.Context) (string, error) {
		namespace, err := w.Guest.Find(ctx, hosted.NamespaceID(w.Namespace))
		if namespace == nil || namespace.GetDeletionTimestamp() == nil {
			return "", err
		}
		waitingFor := "namespace " + w.Namespace + " to go"
		for _, condition := range hypershift.Objects(namespace, "status", "conditions") {
			if hypershift.String(condition, "status") == "True" {
				waitingFor += fmt.Sprintf("; %.300s", hypershift.String(condition, "message"))
			}
		}
		return waitingFor, nil
	})
}

// waves returns the objects that are to be written, in groups of which each needs only earlier ones.
func (w *Work) waves() (waves [][]*Item) {
	byWave := map[int][]*Item{}
	for _, it := range w.Items {
		if it.Writes() {
			byWave[it.wave] = append(byWave[it.wave], it)
		}
	}
	for _, wave := range slices.Sorted(maps.Keys(byWave)) {
		waves = append(waves, byWave[wave])
	}
	return waves
}

func (w *Work) writeAll(ctx context.Context) error {
	for _, wave := range w.waves() {
		if err := kube.Do(wave, func(it *Item) error { return w.write(ctx, it) }); err != nil {
			return err
		}
	}
	return nil
}

// write returns only an error that is not the guest's answer about this object.
func (w *Work) write(ctx context.Context, it *Item) (err error) {
	if w.leaveIfUnmet(it); !it.Writes() {
		return nil
	}
	if it.rebinds {
		err = w.freeVolume(ctx, it)
	}
	var written *unstructured.Unstructured
	if err == nil {
		// A controller may write to an object just as it is overwritten.
		err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
			written, err = w.createOrYield(ctx, it)
			return err
		})
	}
	switch {
	case apierrors.IsAlreadyExists(err):
		return w.meetExisting(ctx, it)
	case isRefusal(err):
		w.refuse(it, err)
		return nil
	case err != nil:
		return fmt.Errorf("writing %s: %w", it, err)
	case it.Is(stored.CRD):
		if err := w.awaitKind(ctx, it); err != nil {
			return err
		}
	}
	it.uid, it.Action = written.GetUID(), map[Action]Action{Create: Created, Overwrite: Overwritten}[it.Action]
	return nil
}

func isRefusal(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return answered || meta.IsNoMatchError(err)
}

func (w *Work) refuse(it *Item, err error) {
	it.Action, it.Why = Refused, report.Clean(fmt.Sprintf("%.500s", err))
	w.note(report.GuestRefused, it, "was refused by the guest: "+it.Why, "remove the cause, and run this again")
}

// createOrYield gives up a Service's address or node port only if another has taken that.
func (w *Work) createOrYield(ctx context.Context, it *Item) (*unstructured.Unstructured, error) {
	for {
		object, err := w.prepare(ctx, it, !it.IsData())
		if err != nil {
			return nil, err
		}
		written, err := w.send(ctx, it, object, false)
		refusal, _ := errors.AsType[*apierrors.StatusError](err)
		if it.Action != Create || !apierrors.IsInvalid(err) || refusal.ErrStatus.Details == nil {
			return written, err
		}
		i := slices.IndexFunc(refusal.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool {
			return strings.Contains(cause.Message, "allocated") && it.Yield(cause.Field)
		})
		if i < 0 {
			return nil, err
		}
		// Another run may have brought this very Service back.
		if live, err := w.find(ctx, it); live != nil || err != nil {
			return nil, cmp.Or(err, error(apierrors.NewAlreadyExists(hypershift.Services, it.Name)))
		}
		w.note(report.AddressChanged, it,
			"gets a new "+refusal.ErrStatus.Details.Causes[i].Field+", as the old one is taken",
			"update whatever has the old one written down")
	}
}

// prepare returns the object to send. A reference to an owner that is gone would have it collected as garbage.
func (w *Work) prepare(ctx context.Context, it *Item, warn bool) (*stored.Object, error) {
	object := it.Copy()
	object.UID, object.OwnerReferences = "", nil
	for _, reference := range it.OwnerReferences {
		owner, err := w.findObject(ctx, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind(),
			it.Namespace, reference.Name)
		switch {
		case err != nil:
			return nil, err
		case owner != nil && owner.GetDeletionTimestamp() == nil:
			reference.UID = owner.GetUID()
			object.OwnerReferences = append(object.OwnerReferences, reference)
		case warn:
			w.note(report.OwnerGone, it,
				"comes back without its owner, "+reference.Kind+" "+reference.Name+", which is gone",
				"if it should have one, put that back too, and then this with --overwrite")
		}
	}
	return object, nil
}

func (w *Work) send(ctx context.Context, it *Item, object *stored.Object, dryRun bool) (*unstructured.Unstructured, error) {
	if it.Action == Overwrite {
		live, err := w.find(ctx, it)
		if live == nil {
			return nil, cmp.Or(err, error(apierrors.NewGone("it has gone since the plan")))
		}
		object.UID, object.ResourceVersion = live.GetUID(), live.GetResourceVersion()
	}
	body, contentType, err := object.Encode()
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return w.Guest.Send(ctx, kube.Encoded{
		Kind: object.Kind, Namespace: object.Namespace, Name: object.Name, ContentType: contentType, Body: body,
		Replace: it.Action == Overwrite, DryRun: dryRun,
	})
}

// meetExisting deals with an object that has appeared since the plan, or has yet to go.
func (w *Work) meetExisting(ctx context.Context, it *Item) error {
	live, err := w.find(ctx, it)
	switch {
	case err != nil:
		return err
	case live == nil || live.GetDeletionTimestamp() != nil:
		w.refuse(it, errors.New("the old one was still being deleted"))
	case isOurs(live): // the answer to an earlier try was lost
		it.uid, it.Action = live.GetUID(), Created
	// A controller gives the namespace that we have just created blank accounts, with none of the old pull Secrets.
	case it.IsDefaultAccount() && slices.ContainsFunc(it.needs, func(need *Item) bool {
		return need.Is("Namespace") && need.Action == Created
	}):
		it.Action = Overwrite
		if err = w.write(ctx, it); it.Action == Overwritten {
			it.Action = Created
		}
		return err
	default:
		it.State, it.astray = MadeAgain, whyAstray(live, it)
		if it.leave("it exists"); it.astray != "" {
			w.judgeAstray(it)
			return nil
		}
		w.note(report.MadeMeanwhile, it, "was made by something else meanwhile, and is left as that made it",
			"to replace it, name it with --overwrite")
	}
	return nil
}

func isOurs(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(write metav1.ManagedFieldsEntry) bool {
		return write.Manager == kube.UserAgent
	})
}

func (w *Work) awaitKind(ctx context.Context, crd *Item) error {
	return w.Until(ctx, func(context.Context) (string, error) {
		_, err := w.Guest.RESTMapper().RESTMapping(schema.ParseGroupKind(crd.DefinedKind()))
		if meta.IsNoMatchError(err) {
			return "the guest to serve " + crd.DefinedKind(), nil
		}
		return "", err
	})
}

// missingOwners returns a live object and, if we have put it back ahead of its owners, those that exist now.
func (w *Work) missingOwners(
	ctx context.Context, it *Item, warn bool,
) (*unstructured.Unstructured, []metav1.OwnerReference, error) {
	live, err := w.find(ctx, it)
	if live == nil || !isOurs(live) || len(live.GetOwnerReferences()) > 0 {
		return live, nil, err
	}
	object, err := w.prepare(ctx, it, warn)
	if err != nil {
		return live, nil, err
	}
	return live, object.OwnerReferences, nil
}

// adoptData serves the data that this run or an earlier one has put back.
func (w *Work) adoptData(ctx context.Context) error {
	return kube.Do(w.Items, func(it *Item) error {
		if !it.IsData() || len(it.OwnerReferences) == 0 || it.Action != Created && it.State != MadeAgain {
			return nil
		}
		live, owners, err := w.missingOwners(ctx, it, true)
		if len(owners) > 0 {
			err = w.Guest.Edit(ctx, live, func(obj *unstructured.Unstructured) { obj.SetOwnerReferences(owners) })
		}
		if err == nil && it.Action == Adopt {
			it.Action, it.Why = Adopted, ""
		}
		if isRefusal(err) {
			w.note(report.GuestRefused, it, fmt.Sprintf("is back, but the guest refused its owners: %.500s", err),
				"set its ownerReferences by hand")
			return nil
		}
		return err
	})
}

func (w *Work) readBack(ctx context.Context) error {
	now := newCensus(w.Guest, w.Namespace)
	for _, it := range w.Items {
		if it.uid == "" {
			continue
		}
		is, exists, known, err := now.live(ctx, it.entry.Kind.GroupKind(), &it.ObjectMeta)
		if err != nil {
			return err
		}
		if known && (!exists || is.deleting || is.uid != now.versionOf(&metav1.ObjectMeta{UID: it.uid}).uid) {
			w.note(report.GoneAgain, it, "was put back, and something has deleted it again",
				"turn off GitOps, or whatever deletes it, and run this again")
		}
	}
	w.Findings = append(w.Findings, now.findings...)
	return nil
}

func (w *Work) find(ctx context.Context, it *Item) (*unstructured.Unstructured, error) {
	return w.findObject(ctx, it.entry.Kind.GroupKind(), it.Namespace, it.Name)
}

func (w *Work) findObject(
	ctx context.Context, kind schema.GroupKind, namespace, name string,
) (*unstructured.Unstructured, error) {
	mapping, err := w.Guest.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return w.Guest.Find(ctx, ordering.NewID(mapping.Resource.GroupResource(), namespace, name))
}
