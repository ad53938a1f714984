package repair

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// swap is a signer that gets another certificate, or public key. right is empty if HyperShift is to make it anew.
type swap struct {
	hosted.Signer
	wrong, right string
}

// ChangesSigner reports whether a signer gets another key than the one that it has.
func (w *Work) ChangesSigner() bool { return len(w.swaps()) > 0 }

// Reissues reports whether HyperShift issues the cluster's certificates. If someone else does, none may be deleted.
func (w *Work) Reissues() bool {
	_, ownPKI := w.Cluster.GetAnnotations()[hypershift.Group+"/disable-pki-reconciliation"]
	return !ownPKI
}

// swaps leaves out a signer that only had a damaged private key, and one that an undo makes unable to sign.
func (w *Work) swaps() (swaps []swap) {
	for _, r := range w.records {
		signer, isSigner := signerOf(r.ID, w.Cluster.ControlPlane())
		want, replaced := w.direction(r)
		if !isSigner || replaced == nil || want != nil && pki.SignerFlaw(signer, dataOf(want)) != "" {
			continue
		}
		if s := (swap{signer, dataOf(replaced)[signer.Public], dataOf(want)[signer.Public]}); s.wrong != s.right {
			swaps = append(swaps, s)
		}
	}
	return swaps
}

// reissue deletes each Secret that a replaced signer has signed. HyperShift issues one that is
// missing, but keeps one that is valid, whoever signed it.
func (w *Work) reissue(ctx context.Context) error {
	swaps, deleted := w.swaps(), map[string]bool{}
	return w.Until(ctx, func(ctx context.Context) (string, error) {
		secrets, err := w.Client.All(ctx, hypershift.Secrets, w.Cluster.ControlPlane())
		if err != nil {
			return "", err
		}
		awaited := maps.Clone(deleted)
		for _, secret := range secrets {
			name, data := secret.GetName(), dataOf(secret)
			if !slices.ContainsFunc(swaps, func(s swap) bool {
				// A signer that was lost twice may have left a certificate of a third key.
				suspect := pki.Signed(s.wrong, data) || name == s.Issued() && !deleted[name]
				return suspect && !pki.Signed(s.right, data)
			}) {
				delete(awaited, name)
				continue
			}
			deleted[name], awaited[name] = true, true
			if err := w.Client.Remove(ctx, ordering.IDOf(secret)); err != nil {
				return "", err
			}
		}
		if len(awaited) > 0 {
			return "HyperShift to issue " + report.Some(slices.Sorted(maps.Keys(awaited))), nil
		}
		return "", nil
	})
}

// restart has HyperShift roll every component, and waits for that.
func (w *Work) restart(ctx context.Context) error {
	date := time.Now().UTC().Format(time.RFC3339Nano)
	err := w.Client.Edit(ctx, w.Cluster.DeepCopy(), func(obj *unstructured.Unstructured) {
		kube.Annotate(obj, hypershift.RestartAnnotation, date)
	})
	if err != nil {
		return err
	}
	return w.Until(ctx, func(ctx context.Context) (string, error) {
		var rolling []string
		begun := false
		for _, resource := range []schema.GroupResource{hypershift.StatefulSets, hypershift.Deployments} {
			workloads, err := w.Client.All(ctx, resource, w.Cluster.ControlPlane())
			if err != nil {
				return "", err
			}
			for _, obj := range workloads {
				if hypershift.String(obj, "spec", "template", "metadata", "annotations", hypershift.RestartAnnotation) != date {
					continue
				}
				if begun = begun || obj.GetName() == hypershift.APIServerName; !isRolledOut(obj) {
					rolling = append(rolling, obj.GetName())
				}
			}
		}
		switch {
		case !begun:
			return "HyperShift to restart the API server", nil
		case len(rolling) > 0:
			return "the restart of " + report.Some(rolling), nil
		}
		return "", nil
	})
}

func isRolledOut(workload *unstructured.Unstructured) bool {
	status := func(field string) int64 { return hypershift.Int(workload, "status", field) }
	replicas := hypershift.Int(workload, "spec", "replicas")
	return status("observedGeneration") >= workload.GetGeneration() &&
		status("replicas") == replicas && status("updatedReplicas") == replicas && status("readyReplicas") == replicas
}
