package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// dryRun has the target's API server judge each object that the view has whole.
func (t *target) dryRun(ctx context.Context, v *hosted.View) (report.Findings, error) {
	objects := map[ordering.ID]*unstructured.Unstructured{}
	namespaces := map[string]string{}
	var ids []ordering.ID
	for _, id := range v.Members {
		if !isRestoredAsItIs(id) {
			continue
		}
		obj := v.Object(id)
		if obj == nil || obj.Object["spec"] == nil || obj.GetDeletionTimestamp() != nil {
			continue
		}
		if namespaces[id.Namespace] == "" {
			namespaces[id.Namespace] = t.namespaceToTry(ctx, id.Namespace)
		}
		ids, objects[id] = append(ids, id), asCreated(obj, namespaces[id.Namespace])
	}
	answers, err := kube.Each(ids, func(id ordering.ID) (report.Findings, error) { return t.try(ctx, id, objects[id]) })
	return slices.Concat(answers...).Sorted(), err
}

// isRestoredAsItIs leaves out Pods and snapshots, which a restore skips or makes anew.
func isRestoredAsItIs(id ordering.ID) bool {
	return id.Namespace != "" && IsNeeded(id.GroupResource) && !isNeverRestored(id.GroupResource) &&
		id.GroupResource != hypershift.Pods && id.GroupResource != hypershift.VolumeSnapshots
}

// namespaceToTry stands one that always exists in for one that is still to come. The API
// server validates nothing in a missing namespace, and a schema is the same in all.
func (t *target) namespaceToTry(ctx context.Context, name string) string {
	if namespace, err := t.client.Find(ctx, hosted.NamespaceID(name)); namespace == nil && err == nil {
		return metav1.NamespaceDefault
	}
	return name
}

// asCreated returns a copy without what Velero and the plugin take off an object.
func asCreated(saved *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	obj := saved.DeepCopy()
	_ = fence.Undo(obj) // a mark that cannot be read changes no schema's answer
	hold.ForgetEarlierRestore(obj)
	labels, annotations := obj.GetLabels(), obj.GetAnnotations()
	delete(obj.Object, "metadata")
	delete(obj.Object, "status")
	obj.SetNamespace(namespace)
	obj.SetName(saved.GetName())
	obj.SetLabels(labels)
	obj.SetAnnotations(annotations)
	if ordering.IDOf(obj).GroupResource == hypershift.Services { // needsNodePorts judges the ports that must stay
		if hypershift.String(obj, "spec", "clusterIP") != corev1.ClusterIPNone {
			unstructured.RemoveNestedField(obj.Object, "spec", "clusterIP")
			unstructured.RemoveNestedField(obj.Object, "spec", "clusterIPs")
		}
		unstructured.RemoveNestedField(obj.Object, "spec", "healthCheckNodePort")
		for _, port := range hypershift.Objects(obj, "spec", "ports") {
			delete(port.Object, "nodePort")
		}
	}
	return obj
}

// try sends one object. An unknown field ends a strict request before the rest is validated.
func (t *target) try(
	ctx context.Context, id ordering.ID, obj *unstructured.Unstructured,
) (findings report.Findings, _ error) {
	send := func(validation client.FieldValidation) error {
		return t.client.Create(ctx, obj.DeepCopy(), client.DryRunAll, validation)
	}
	err := send(metav1.FieldValidationStrict)
	if unknown := unknownFields(err); len(unknown) > 0 {
		// HyperShift writes Kubernetes' own kinds again, as the target knows them.
		if lost := withValues(obj, unknown); len(lost) > 0 && strings.Contains(id.Group, ".") {
			findings.On(report.TargetDropsField, id,
				"would lose "+report.Some(lost)+", which the target's CRD lacks; a changed spec can replace nodes",
				installOperators)
		}
		err = send(metav1.FieldValidationIgnore)
	}
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err), meta.IsNoMatchError(err): // the last is CRDMissing
		return findings, nil
	case !answered:
		return nil, fmt.Errorf("sending %s as a dry run: %w", id, err)
	case isLackOfRights(answer):
		findings.Add(report.TargetNotChecked, id.GroupResource.String(),
			"you may not create these in the target, which a dry run needs", "run this as a user who may")
		return findings, nil
	}
	why := withoutValues(answer.ErrStatus.Message, obj)
	switch live, _ := t.client.Find(ctx, id); {
	case live != nil: // a restore does not create it
	case isAgainstSchema(answer, obj):
		findings.On(report.TargetRefuses, id, "is refused by the target: "+why, installOperators)
	case !t.restoreFollows && isFinal(answer, id, obj):
		findings.On(report.TargetRefuses, id, "is refused by the target, in namespace "+obj.GetNamespace()+": "+why,
			"change that webhook or policy. If it depends on the namespace, create "+id.Namespace+" there first; "+
				"if on the user, run this as one whom it lets in")
	default:
		findings.On(report.TargetNotChecked, id,
			"may be refused: its dry run in namespace "+obj.GetNamespace()+" failed: "+why,
			"a webhook or policy may let it in from Velero, or once the restore has brought what it refers to; "+
				"if not, change that rule before the restore")
	}
	return findings, nil
}
