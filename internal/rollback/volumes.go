package rollback

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// oldClaim is a member's claim before the rollback. It is zero if there was none.
type oldClaim struct {
	UID    types.UID                            `json:"uid,omitempty"`
	Labels map[string]string                    `json:"labels,omitempty"`
	Spec   corev1.PersistentVolumeClaimSpec     `json:"spec,omitzero"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy,omitempty"`
}

// claim returns a member's PersistentVolumeClaim, or nil.
func (r *Rollback) claim(ctx context.Context, member int) (*corev1.PersistentVolumeClaim, error) {
	return kube.Find[corev1.PersistentVolumeClaim](ctx, r.Client, r.cluster.ControlPlane(), fill.ClaimName(member))
}

func (r *Rollback) patchVolume(ctx context.Context, name, spec string) error {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := r.Client.Patch(ctx, volume, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+
		`}`))); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("updating PersistentVolume %s: %w", name, err)
	}
	return nil
}

func (r *Rollback) setPolicy(ctx context.Context, volume string, policy corev1.PersistentVolumeReclaimPolicy) error {
	return r.patchVolume(ctx, volume, fmt.Sprintf(`{"persistentVolumeReclaimPolicy":%q}`, policy))
}

// noteVolumes is a step of its own, so that the record has the claims before any is gone.
func (r *Rollback) noteVolumes(ctx context.Context) error {
	if err := r.fence().StopEtcd(ctx); err != nil {
		return err
	}
	old := make([]oldClaim, r.record.Job.Members)
	for i := range old {
		claim, err := r.claim(ctx, i)
		if err != nil {
			return err
		} else if claim == nil {
			continue
		}
		old[i].UID = claim.UID
		if volume, err := kube.Find[corev1.PersistentVolume](ctx, r.Client, "", claim.Spec.VolumeName); err != nil {
			return err
		} else if volume != nil {
			old[i] = oldClaim{claim.UID, claim.Labels, claim.Spec, volume.Spec.PersistentVolumeReclaimPolicy}
		}
	}
	r.record.Old, r.record.Touched = old, true
	return nil
}

func (r *Rollback) releaseVolumes(ctx context.Context) error {
	if err := r.fence().StopEtcd(ctx); err != nil {
		return err
	}
	for i, old := range r.record.Old {
		if err := r.release(ctx, i, func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.UID == old.UID
		}); err != nil {
			return err
		}
	}
	return nil
}

// release deletes a member's claim if it is unwanted, and keeps its volume.
func (r *Rollback) release(ctx context.Context, member int, unwanted func(*corev1.PersistentVolumeClaim) bool) error {
	return r.Until(ctx, func(ctx context.Context) (string, error) {
		claim, err := r.claim(ctx, member)
		if claim == nil || claim.DeletionTimestamp == nil && !unwanted(claim) {
			return "", err
		}
		if claim.Spec.VolumeName != "" {
			if err := r.setPolicy(ctx, claim.Spec.VolumeName, corev1.PersistentVolumeReclaimRetain); err != nil {
				return "", err
			}
		}
		// One that has changed may have got a volume.
		return "PersistentVolumeClaim " + claim.Name + " to go", r.Client.RemoveUnchanged(ctx, claim)
	})
}

func (r *Rollback) putBackVolumes(ctx context.Context) error {
	if err := r.fence().StopEtcd(ctx); err != nil {
		return err
	}
	if err := r.awaitRestoreItems(ctx); err != nil {
		return err
	}
	for i, old := range r.record.Old {
		isNew := func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.UID != old.UID && (old.Spec.VolumeName == "" || claim.Spec.VolumeName != old.Spec.VolumeName)
		}
		claim, err := r.claim(ctx, i)
		if claim != nil && isNew(claim) && claim.Spec.VolumeName != "" &&
			!slices.Contains(r.record.Undone, claim.Spec.VolumeName) {
			r.record.Undone = append(r.record.Undone, claim.Spec.VolumeName)
			err = r.save(ctx)
		}
		if err == nil {
			err = r.release(ctx, i, isNew)
		}
		if err == nil && old.Spec.VolumeName != "" {
			err = r.rebind(ctx, i, old)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Rollback) rebind(ctx context.Context, member int, old oldClaim) error {
	name := old.Spec.VolumeName
	claim, err := r.claim(ctx, member)
	if err != nil {
		return err
	}
	if claim == nil {
		// Without the old claim's UID, the volume waits for any of that name.
		if err := r.patchVolume(ctx, name, `{"claimRef":{"uid":null,"resourceVersion":null}}`); err != nil {
			return err
		}
		claim = &corev1.PersistentVolumeClaim{Spec: old.Spec}
		claim.Namespace, claim.Name, claim.Labels = r.cluster.ControlPlane(), fill.ClaimName(member), old.Labels
		claim.Spec.DataSource, claim.Spec.DataSourceRef, claim.Spec.Selector = nil, nil, nil
		if err := r.Client.Save(ctx, claim); err != nil {
			return err
		}
	}
	// Under the policy Delete, a volume that still reads Released would be destroyed.
	err = r.Until(ctx, func(ctx context.Context) (string, error) {
		volume, err := kube.Find[corev1.PersistentVolume](ctx, r.Client, "", name)
		if err != nil || volume != nil && volume.Status.Phase == corev1.VolumeBound && volume.Spec.ClaimRef != nil &&
			volume.Spec.ClaimRef.UID == claim.UID {
			return "", err
		}
		return "PersistentVolume " + name + " to be bound", nil
	})
	if err != nil {
		return err
	}
	return r.setPolicy(ctx, name, old.Policy)
}
