//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// volumeFolder has a folder for each volume and each snapshot, named by its handle.
const volumeFolder = "/var/lib/csi"

// Storage models external-provisioner and the snapshot controller, for the
// fixture's StorageClass. The kubelet mounts its volumes through a real CSI call.
type Storage struct {
	client client.Client

	mu sync.Mutex
	// edits holds, by claim, what is done to its next snapshot.
	edits map[client.ObjectKey]func(folder string) error
}

func (n *Node) startStorage(t cluster.T) {
	const registry = "/var/lib/kubelet/plugins_registry"
	cluster.Must(t, errors.Join(os.MkdirAll(registry, 0o755), os.MkdirAll(volumeFolder, 0o755), os.Symlink(cluster.BuildNodeTools(t).StandIns, "/run/csi-driver")))
	n.Create(t,
		&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: fixture.CSIDriver},
			Spec:       storagev1.CSIDriverSpec{AttachRequired: new(false), FSGroupPolicy: new(storagev1.FileFSGroupPolicy)},
		},
		model.SnapshotClass(fixture.CSIDriver))
	n.Kubectl(t, "annotate", "storageclass", fixture.StorageClass, "storageclass.kubernetes.io/is-default-class=true")
	n.startProgram(t, "/run/csi-driver", fixture.CSIDriver, volumeFolder, filepath.Join(registry, "csi.sock"))
	s := &Storage{client: n.Client, edits: map[client.ObjectKey]func(string) error{}}
	model.Repeat(t, "CSI controller", func(ctx context.Context) error {
		return errors.Join(s.bindSnapshots(ctx), s.provision(ctx), s.reclaim(ctx))
	})
	n.Storage = s
}

// Folder returns where the files of a bound claim are.
func (s *Storage) Folder(ctx context.Context, key client.ObjectKey) (string, error) {
	var claim corev1.PersistentVolumeClaim
	var volume corev1.PersistentVolume
	if err := s.client.Get(ctx, key, &claim); err != nil {
		return "", err
	}
	if err := s.client.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume); err != nil {
		return "", fmt.Errorf("the volume of claim %s: %w", key, err)
	}
	return filepath.Join(volumeFolder, volume.Spec.CSI.VolumeHandle), nil
}

// EditNextSnapshot changes the files of a claim's next snapshot, before it is ready.
func (s *Storage) EditNextSnapshot(claim client.ObjectKey, edit func(folder string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.edits[claim] = edit
}

// CopyFolder replaces a folder by a copy of another, with its owners.
func CopyFolder(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if out, err := exec.Command("cp", "-a", "--sparse=always", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// provision passes over a claim with a selector, as external-provisioner does.
// That is how the data mover keeps its claim waiting.
func (s *Storage) provision(ctx context.Context) error {
	var claims corev1.PersistentVolumeClaimList
	err := s.client.List(ctx, &claims)
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName == "" && claim.Spec.Selector == nil && claim.Annotations["volume.kubernetes.io/selected-node"] != "" {
			err = errors.Join(err, s.makeVolume(ctx, &claim))
		}
	}
	return err
}

func (s *Storage) makeVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	handle := "pvc-" + string(claim.UID)
	if err := s.client.Get(ctx, client.ObjectKey{Name: handle}, &corev1.PersistentVolume{}); !apierrors.IsNotFound(err) {
		return err
	}
	folder := filepath.Join(volumeFolder, handle)
	err := os.MkdirAll(folder, 0o755)
	if err == nil && claim.Spec.DataSource != nil {
		var source string
		if source, err = model.SourceHandle(ctx, s.client, claim); err == nil {
			err = CopyFolder(filepath.Join(volumeFolder, source), folder)
		}
	}
	if err != nil {
		return err
	}
	return s.client.Create(ctx, model.VolumeFor(claim, fixture.CSIDriver, handle))
}

// reclaim deletes the volumes and contents whose policy says so. Only a volume's files go.
func (s *Storage) reclaim(ctx context.Context) error {
	var volumes corev1.PersistentVolumeList
	var contents snapshotv1.VolumeSnapshotContentList
	err := errors.Join(s.client.List(ctx, &volumes), s.client.List(ctx, &contents))
	for _, volume := range volumes.Items {
		if volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
			s.client.Delete(ctx, &volume, client.Preconditions{ResourceVersion: &volume.ResourceVersion}) == nil {
			err = errors.Join(err, os.RemoveAll(filepath.Join(volumeFolder, volume.Spec.CSI.VolumeHandle)))
		}
	}
	for _, content := range contents.Items {
		ref := content.Spec.VolumeSnapshotRef
		if content.Status != nil && content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete &&
			apierrors.IsNotFound(s.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, &snapshotv1.VolumeSnapshot{})) {
			err = errors.Join(err, s.client.Delete(ctx, &content))
		}
	}
	return err
}

func (s *Storage) bindSnapshots(ctx context.Context) error {
	var snapshots snapshotv1.VolumeSnapshotList
	err := s.client.List(ctx, &snapshots)
	for _, snapshot := range snapshots.Items {
		switch source := snapshot.Spec.Source; {
		case snapshot.Status != nil:
		case source.PersistentVolumeClaimName != nil:
			err = errors.Join(err, s.takeSnapshot(ctx, &snapshot))
		default:
			var content snapshotv1.VolumeSnapshotContent
			if s.client.Get(ctx, client.ObjectKey{Name: *source.VolumeSnapshotContentName}, &content) == nil {
				err = errors.Join(err, model.MarkReady(ctx, s.client, &snapshot, &content, *content.Spec.Source.SnapshotHandle))
			}
		}
	}
	return err
}

func (s *Storage) takeSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	claim, handle := client.ObjectKey{Namespace: snapshot.Namespace, Name: *snapshot.Spec.Source.PersistentVolumeClaimName}, "snapshot-"+string(snapshot.UID)
	volume, err := s.Folder(ctx, claim)
	if err != nil {
		return err
	}
	folder := filepath.Join(volumeFolder, handle)
	if err := CopyFolder(volume, folder); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if edit := s.edits[claim]; edit != nil {
		if err := edit(folder); err != nil {
			return err
		}
	}
	if err = model.AddContent(ctx, s.client, snapshot, fixture.CSIDriver, handle); err == nil {
		delete(s.edits, claim)
	}
	return err
}
