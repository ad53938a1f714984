package model

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// Snapshotter stands in for a CSI driver with its snapshot controller and
// provisioner. Volumes hold no data, but their handles tell where it would have
// come from: see HandleOf. It sets no finalizers.
type Snapshotter struct {
	// Driver also names its StorageClass and VolumeSnapshotClass. Each test has
	// its own, so that no other test's volumes can be snapshotted.
	Driver string

	client client.Client
	mu     sync.Mutex
}

// EmptyVolume is the handle of a volume that was provisioned from nothing.
const EmptyVolume = "empty"

// HandleOf returns the handle of a claim's snapshot, and of a volume made from that.
func HandleOf(namespace, claim string) string { return "snapshot-of/" + namespace + "/" + claim }

// StartSnapshotter runs a driver until t ends, and binds the new claims of its
// class in the namespaces.
func StartSnapshotter(t cluster.T, api *cluster.APIServer, driver string, namespaces ...string) *Snapshotter {
	t.Helper()
	s := &Snapshotter{Driver: driver, client: api.Client}
	api.Create(t,
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: driver}, Provisioner: driver},
		SnapshotClass(driver))
	if len(namespaces) > 0 {
		s.Provision(t, namespaces...)
	}
	return s
}

// Provision binds the new claims in more namespaces, from now on.
func (s *Snapshotter) Provision(t cluster.T, namespaces ...string) {
	Repeat(t, "CSI provisioner", func(ctx context.Context) (err error) {
		for _, namespace := range namespaces {
			err = errors.Join(err, s.provision(ctx, namespace))
		}
		return err
	})
}

// Adopt moves a fixture's volumes to this driver, before Apply.
func (s *Snapshotter) Adopt(objects []*unstructured.Unstructured) {
	for _, object := range objects {
		if text(object, "spec", "storageClassName") == fixture.StorageClass {
			_ = unstructured.SetNestedField(object.Object, s.Driver, "spec", "storageClassName")
		}
		if text(object, "spec", "csi", "driver") == fixture.CSIDriver {
			_ = unstructured.SetNestedField(object.Object, s.Driver, "spec", "csi", "driver")
		}
	}
}

// Intercept is for VeleroOptions. It makes each snapshot ready before Velero
// learns that it was created. Velero would wait five seconds for each otherwise.
func (s *Snapshotter) Intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path, isSnapshots := strings.CutSuffix(r.URL.Path, "/volumesnapshots")
		if r.Method != http.MethodPost || !isSnapshots {
			next.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		if err := s.Bind(r.Context(), path[strings.LastIndex(path, "/")+1:]); err != nil {
			http.Error(w, "the modelled snapshot controller: "+err.Error(), http.StatusInternalServerError)
			return
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
}

// Bind gives each new snapshot of a claim in the namespace its content.
func (s *Snapshotter) Bind(ctx context.Context, namespace string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var snapshots snapshotv1.VolumeSnapshotList
	if err := s.client.List(ctx, &snapshots, client.InNamespace(namespace)); err != nil {
		return err
	}
	for _, snapshot := range snapshots.Items {
		claim := snapshot.Spec.Source.PersistentVolumeClaimName
		if snapshot.Status != nil || claim == nil {
			continue
		}
		if err := AddContent(ctx, s.client, &snapshot, s.Driver, HandleOf(namespace, *claim)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Snapshotter) provision(ctx context.Context, namespace string) error {
	var claims corev1.PersistentVolumeClaimList
	err := s.client.List(ctx, &claims, client.InNamespace(namespace))
	for _, claim := range claims.Items {
		if class := claim.Spec.StorageClassName; claim.Status.Phase != corev1.ClaimBound && class != nil && *class == s.Driver {
			err = errors.Join(err, s.bindClaim(ctx, &claim))
		}
	}
	return err
}

// bindClaim leaves a claim Pending while its snapshot or content is missing.
func (s *Snapshotter) bindClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	handle := EmptyVolume
	if claim.Spec.DataSource != nil {
		var err error
		if handle, err = SourceHandle(ctx, s.client, claim); err != nil {
			return err
		}
	}
	if claim.Spec.VolumeName == "" {
		volume := VolumeFor(claim, s.Driver, handle)
		if err := s.client.Create(ctx, volume); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		if err := s.client.Status().Patch(ctx, volume, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Bound"}}`))); err != nil {
			return err
		}
		claim.Spec.VolumeName = volume.Name
		if err := s.client.Update(ctx, claim); err != nil {
			return err
		}
	}
	claim.Status.Phase = corev1.ClaimBound
	return s.client.Status().Update(ctx, claim)
}
