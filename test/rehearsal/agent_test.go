//go:build e2e

package rehearsal

import (
	"context"
	"errors"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// noRepositories keeps Velero from setting up a Kopia repository of its own.
const noRepositories = "--disable-controllers=backup-repo"

// pretendToUpload answers Velero as its node agent would, copies nothing and
// invents the snapshots' IDs, so that a test can put what it likes behind them.
func pretendToUpload(t *testing.T, v *cluster.Velero) {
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

	model.Repeat(t, "node agent", func(ctx context.Context) error {
		var repositories velerov1.BackupRepositoryList
		var files velerov1.PodVolumeBackupList
		var uploads velerov2alpha1.DataUploadList
		c := client.NewNamespacedClient(v.Client, v.Namespace)
		err := errors.Join(c.List(ctx, &repositories), c.List(ctx, &files), c.List(ctx, &uploads))
		for _, repository := range repositories.Items {
			if repository.Status.Phase != velerov1.BackupRepositoryPhaseReady {
				repository.Status.Phase = velerov1.BackupRepositoryPhaseReady
				err = errors.Join(err, c.Update(ctx, &repository))
			}
		}
		for _, backup := range files.Items {
			if backup.Status.Phase == "" {
				backup.Status.Phase, backup.Status.SnapshotID = velerov1.PodVolumeBackupPhaseCompleted, backup.Spec.Volume+"-files-of-"+backup.Spec.Pod.Name
				err = errors.Join(err, c.Update(ctx, &backup))
			}
		}
		for _, upload := range uploads.Items {
			if upload.Status.Phase == "" {
				upload.Status.Phase, upload.Status.SnapshotID = velerov2alpha1.DataUploadPhaseCompleted, "data-of-"+upload.Spec.SourcePVC
				err = errors.Join(err, c.Update(ctx, &upload))
			}
		}
		return err
	})
}
