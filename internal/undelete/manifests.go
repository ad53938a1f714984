package undelete

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
)

// Manifests returns, in order, the objects that would be written. Only the guest knows every
// field of a built-in kind, so it decodes each of those, in a dry run.
func (w *Work) Manifests(ctx context.Context, withSecrets bool) (manifests []*unstructured.Unstructured, err error) {
	for _, wave := range w.waves() {
		decoded, err := kube.Each(wave, func(it *Item) (*unstructured.Unstructured, error) {
			if it.Is("Secret") && !withSecrets {
				w.note(report.SecretNotShown, it, "is not printed", "give --show-secrets")
				return nil, nil
			}
			manifest, err := w.manifest(ctx, it)
			if isRefusal(err) {
				w.note(report.GuestRefused, it,
					fmt.Sprintf("is not printed, as the guest would not decode it in a dry run: %.500s", err),
					"put it back without --dry-run")
				return nil, nil
			}
			return manifest, err
		})
		if err != nil {
			return nil, err
		}
		manifests = append(manifests,
			slices.DeleteFunc(decoded, func(obj *unstructured.Unstructured) bool { return obj == nil })...)
	}
	return manifests, nil
}

func (w *Work) manifest(ctx context.Context, it *Item) (*unstructured.Unstructured, error) {
	object, err := w.prepare(ctx, it, true)
	if err != nil {
		return nil, err
	}
	manifest := &unstructured.Unstructured{}
	if object.IsProtobuf() {
		manifest, err = w.decodeInGuest(ctx, it, object.Copy())
	} else if body, _, encodeErr := object.Encode(); encodeErr != nil || manifest.UnmarshalJSON(body) != nil {
		err = apierrors.NewBadRequest("it is not JSON")
	}
	if err != nil {
		return nil, err
	}
	if it.rebinds {
		w.note(report.VolumeNotChecked, it,
			"binds only once PersistentVolume "+it.VolumeName()+" has let go of the old claim",
			"before you apply it, remove spec.claimRef.uid from that volume")
	}
	if object.HasGeneratedSelector() {
		unstructured.RemoveNestedField(manifest.Object, "spec", "selector")
		for _, key := range stored.JobLabels {
			unstructured.RemoveNestedField(manifest.Object, "spec", "template", "metadata", "labels", key)
		}
	}
	if object.IsProtobuf() || object.Is(stored.CRD) {
		delete(manifest.Object, "status")
	}
	manifest.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&object.ObjectMeta)
	unstructured.RemoveNestedField(manifest.Object, "metadata", "creationTimestamp")
	return manifest, err
}

// decodeInGuest lets the namespace default stand in for one that is gone, and another name for one that is taken there.
func (w *Work) decodeInGuest(ctx context.Context, it *Item, object *stored.Object) (*unstructured.Unstructured, error) {
	if slices.ContainsFunc(it.needs, func(need *Item) bool { return need.Is("Namespace") }) {
		object.Namespace = metav1.NamespaceDefault
	}
	decoded, err := w.send(ctx, it, object, true)
	if apierrors.IsAlreadyExists(err) {
		object.Name = "hcpdr-" + strings.ToLower(rand.Text()[:10])
		return w.send(ctx, it, object, true)
	}
	return decoded, err
}
