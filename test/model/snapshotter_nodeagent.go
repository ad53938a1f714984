package model

import (
	"context"
	"errors"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// NoRepositories is the flag that a Velero server needs beside StartNodeAgent:
// its own controller would set up a real Kopia repository for each namespace.
const NoRepositories = "--disable-controllers=backup-repo"

type nodeAgent struct {
	client client.Client
	in     client.InNamespace
}

// StartNodeAgent stands in for Velero's node agent on the fixtures' node, until
// t ends. It copies no data and reports success. Like the real one, it starts a
// restore only when the Pod or claim to restore into exists.
func StartNodeAgent(t cluster.T, v *cluster.Velero) {
	t.Helper()
	meta := metav1.ObjectMeta{Namespace: v.Namespace, Name: "node-agent", Labels: map[string]string{"name": "node-agent", "role": "node-agent"}}
	spec := corev1.PodSpec{NodeName: "management-0", Containers: []corev1.Container{{Name: "node-agent", Image: "registry.example.com/velero/velero"}}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: spec}
	set := &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: spec},
	}}
	v.Create(t, pod, set)
	pod.Status.Phase, set.Status.NumberReady = corev1.PodRunning, 1
	cluster.Must(t, errors.Join(v.Client.Status().Update(t.Context(), pod), v.Client.Status().Update(t.Context(), set)))

	a := nodeAgent{v.Client, client.InNamespace(v.Namespace)}
	repeat(t, "node agent", func(ctx context.Context) error {
		return errors.Join(a.repositories(ctx), a.podVolumes(ctx), a.moves(ctx))
	})
}

func (a nodeAgent) repositories(ctx context.Context) error {
	var repositories velerov1.BackupRepositoryList
	err := a.client.List(ctx, &repositories, a.in)
	for _, repository := range repositories.Items {
		if repository.Status.Phase != velerov1.BackupRepositoryPhaseReady {
			repository.Status.Phase = velerov1.BackupRepositoryPhaseReady
			err = errors.Join(err, a.client.Update(ctx, &repository))
		}
	}
	return err
}

func (a nodeAgent) podVolumes(ctx context.Context) error {
	var backups velerov1.PodVolumeBackupList
	var restores velerov1.PodVolumeRestoreList
	err := errors.Join(a.client.List(ctx, &backups, a.in), a.client.List(ctx, &restores, a.in))
	for _, backup := range backups.Items {
		if backup.Status.Phase == "" {
			backup.Status.Phase, backup.Status.SnapshotID = velerov1.PodVolumeBackupPhaseCompleted, "files-of-"+backup.Spec.Pod.Name
			err = errors.Join(err, a.client.Update(ctx, &backup))
		}
	}
	for _, restore := range restores.Items {
		if pod := restore.Spec.Pod; restore.Status.Phase == "" && a.exists(ctx, pod.Namespace, pod.Name, &corev1.Pod{}) {
			restore.Status.Phase = velerov1.PodVolumeRestorePhaseCompleted
			err = errors.Join(err, a.client.Update(ctx, &restore))
		}
	}
	return err
}

func (a nodeAgent) moves(ctx context.Context) error {
	var uploads velerov2alpha1.DataUploadList
	var downloads velerov2alpha1.DataDownloadList
	err := errors.Join(a.client.List(ctx, &uploads, a.in), a.client.List(ctx, &downloads, a.in))
	for _, upload := range uploads.Items {
		if upload.Status.Phase == "" {
			upload.Status.Phase, upload.Status.SnapshotID = velerov2alpha1.DataUploadPhaseCompleted, "data-of-"+upload.Spec.SourcePVC
			err = errors.Join(err, a.client.Update(ctx, &upload))
		}
	}
	for _, download := range downloads.Items {
		if to := download.Spec.TargetVolume; download.Status.Phase == "" && a.exists(ctx, to.Namespace, to.PVC, &corev1.PersistentVolumeClaim{}) {
			download.Status.Phase, download.Status.Progress.BytesDone = velerov2alpha1.DataDownloadPhaseCompleted, 1
			err = errors.Join(err, a.client.Update(ctx, &download))
		}
	}
	return err
}

func (a nodeAgent) exists(ctx context.Context, namespace, name string, into client.Object) bool {
	return a.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into) == nil
}
