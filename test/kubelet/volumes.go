package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func findClaim(claims []corev1.PersistentVolumeClaim, name string) *corev1.PersistentVolumeClaim {
	if at := slices.IndexFunc(claims, func(claim corev1.PersistentVolumeClaim) bool { return claim.Name == name }); at >= 0 {
		return &claims[at]
	}
	return nil
}

func claimNames(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// syncVolumes binds, protects and reclaims, as Kubernetes' volume controllers do.
func (k *Kubelet) syncVolumes(ctx context.Context, pods []corev1.Pod, claims []corev1.PersistentVolumeClaim) (err error) {
	for _, claim := range claims {
		used := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return slices.Contains(claimNames(&pod), claim.Name) })
		switch {
		case claim.DeletionTimestamp != nil && !used:
			err = errors.Join(err, k.dropFinalizers(ctx, &claim))
		case claim.Spec.VolumeName != "":
			k.volumes[claim.Spec.VolumeName] = true
		case k.opts.Provision:
			err = errors.Join(err, k.provision(ctx, &claim))
		}
	}
	for name := range k.volumes {
		err = errors.Join(err, k.syncVolume(ctx, name, claims))
	}
	return err
}

func (k *Kubelet) dropFinalizers(ctx context.Context, object client.Object) error {
	return k.client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
}

func (k *Kubelet) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "folders.example.com", VolumeHandle: "empty"}},
	}}
	if err := k.client.Create(ctx, volume); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	claim.Spec.VolumeName = volume.Name
	return k.client.Update(ctx, claim)
}

func (k *Kubelet) syncVolume(ctx context.Context, name string, claims []corev1.PersistentVolumeClaim) error {
	volume := &corev1.PersistentVolume{}
	if err := k.client.Get(ctx, client.ObjectKey{Name: name}, volume); err != nil {
		return client.IgnoreNotFound(err)
	}
	ref, phase := volume.Spec.ClaimRef, corev1.VolumeBound
	switch claim := findClaim(claims, ref.Name); {
	case ref.UID == "" && (claim == nil || claim.Spec.VolumeName != name):
		phase = corev1.VolumeAvailable
	case ref.UID == "":
		ref.UID = claim.UID
		return k.client.Update(ctx, volume)
	case claim == nil || claim.UID != ref.UID:
		phase = corev1.VolumeReleased
		if volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			return errors.Join(k.dropFinalizers(ctx, volume), k.client.Delete(ctx, volume), os.RemoveAll(k.Folder(name)))
		}
	default:
		if err := k.makeFolder(volume); err != nil {
			return err
		}
		if claim.Status.Phase != corev1.ClaimBound {
			claim.Status.Phase = corev1.ClaimBound
			return k.client.Status().Update(ctx, claim)
		}
	}
	if volume.Status.Phase == phase {
		return nil
	}
	volume.Status.Phase = phase
	return k.client.Status().Update(ctx, volume)
}

func (k *Kubelet) makeFolder(volume *corev1.PersistentVolume) error {
	folder := k.Folder(volume.Name)
	if exists(folder) {
		return nil
	}
	k.mu.Lock()
	snapshot := k.snapshots[volume.Spec.CSI.VolumeHandle]
	k.mu.Unlock()
	if err := os.MkdirAll(folder, 0o700); err != nil || snapshot == "" {
		return err
	}
	return copyFolder(snapshot, folder)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// copyFolder keeps etcd's logs sparse, and its folders' modes.
func copyFolder(from, to string) error {
	if out, err := exec.Command("cp", "-a", "--sparse=always", from+"/.", to).CombinedOutput(); err != nil {
		return fmt.Errorf("copying a volume: %w: %s", err, out)
	}
	return nil
}
