package model

import (
	"context"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// These are the objects that a CSI driver's sidecars write, whatever is behind
// its volumes. Snapshotter and package node both use them.

// SnapshotClass returns the class that Velero picks for a driver.
func SnapshotClass(driver string) *snapshotv1.VolumeSnapshotClass {
	return &snapshotv1.VolumeSnapshotClass{
		ObjectMeta: metav1.ObjectMeta{Name: driver, Labels: map[string]string{"velero.io/csi-volumesnapshot-class": "true"}},
		Driver:     driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
	}
}

// AddContent gives a new snapshot of a claim its content, and marks both ready.
func AddContent(ctx context.Context, c client.Client, snapshot *snapshotv1.VolumeSnapshot, driver, handle string) error {
	content := &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{Name: "snapcontent-" + string(snapshot.UID)},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			Driver: driver, VolumeSnapshotClassName: &driver, DeletionPolicy: snapshotv1.VolumeSnapshotContentDelete,
			Source:            snapshotv1.VolumeSnapshotContentSource{VolumeHandle: snapshot.Spec.Source.PersistentVolumeClaimName},
			VolumeSnapshotRef: corev1.ObjectReference{Kind: "VolumeSnapshot", Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID},
		},
	}
	if err := c.Create(ctx, content); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return MarkReady(ctx, c, snapshot, content, handle)
}

// MarkReady binds a snapshot to a content that has the given handle.
func MarkReady(ctx context.Context, c client.Client, snapshot *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent, handle string) error {
	newContent, newSnapshot := content.DeepCopy(), snapshot.DeepCopy()
	newContent.Status = &snapshotv1.VolumeSnapshotContentStatus{ReadyToUse: new(true), SnapshotHandle: &handle, RestoreSize: new(int64(1 << 30))}
	newSnapshot.Status = &snapshotv1.VolumeSnapshotStatus{
		ReadyToUse: new(true), BoundVolumeSnapshotContentName: &content.Name, CreationTime: new(metav1.Now()), RestoreSize: new(resource.MustParse("1Gi")),
	}
	if err := c.Status().Patch(ctx, newContent, client.MergeFrom(content)); err != nil {
		return err
	}
	return c.Status().Patch(ctx, newSnapshot, client.MergeFrom(snapshot))
}

// SourceHandle returns the handle of the snapshot that a claim is to be filled from.
func SourceHandle(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim) (string, error) {
	var snapshot snapshotv1.VolumeSnapshot
	var content snapshotv1.VolumeSnapshotContent
	if err := c.Get(ctx, client.ObjectKey{Namespace: claim.Namespace, Name: claim.Spec.DataSource.Name}, &snapshot); err != nil {
		return "", err
	}
	if err := c.Get(ctx, client.ObjectKey{Name: *snapshot.Spec.Source.VolumeSnapshotContentName}, &content); err != nil {
		return "", err
	}
	return *content.Spec.Source.SnapshotHandle, nil
}

// VolumeFor returns the PersistentVolume that a provisioner makes for a claim.
func VolumeFor(claim *corev1.PersistentVolumeClaim, driver, handle string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID), Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": driver}},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, StorageClassName: *claim.Spec.StorageClassName,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}},
		},
	}
}
