package rollback

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog/catalogtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestABackupOfAnotherCopyOrWithoutItsRepositoryIsRefused(t *testing.T) {
	emptyStore := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/kopia/") {
			http.NotFound(w, r)
			return
		}
		w.WriteHeader(http.StatusForbidden) // so that Velero's stand-in serves the backup's files
	}))
	defer emptyStore.Close()
	for _, want := range []report.Code{report.VolumeDataMissing, report.AnotherCopyRuns} {
		hosted := fixture.New(fixture.Options{EtcdMembers: 3})
		api := fakeapi.New(t, hosted.Objects...)
		live := hypershift.Cluster{Unstructured: api.Live(hosted.HostedCluster())}
		if want == report.AnotherCopyRuns {
			hosted.HostedCluster().SetUID("another")
		}
		bucket := catalogtest.Start(t, api.Client)
		bucket.Add(&velerov1.Backup{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "nightly"},
			Spec:       velerov1.BackupSpec{IncludedNamespaces: hosted.Namespaces(), StorageLocation: "default"},
			Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, StartTimestamp: &metav1.Time{Time: time.Now()}},
		}, hosted.Objects...)
		var volumes []catalog.Volume
		for _, claim := range hosted.All("PersistentVolumeClaim") {
			volume := catalog.Volume{Namespace: claim.GetNamespace(), Claim: claim.GetName(), Method: "CSISnapshot", Result: "succeeded"}
			volume.Moved.Handle, volume.Moved.Uploader, volume.Moved.Mover = claim.GetName(), "kopia", "velero"
			volumes = append(volumes, volume)
		}
		var info bytes.Buffer
		compressor := gzip.NewWriter(&info)
		err := errors.Join(json.NewEncoder(compressor).Encode(volumes), compressor.Close(),
			api.Create(t.Context(), &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "cloud"},
				Data:       map[string][]byte{"cloud": []byte("[default]\naws_access_key_id=a\naws_secret_access_key=b\n")},
			}),
			api.Create(t.Context(), &velerov1.BackupStorageLocation{
				ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "default"},
				Spec: velerov1.BackupStorageLocationSpec{
					Provider: "aws", StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{Bucket: "backups"}},
					Credential: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "cloud"}, Key: "cloud"},
					Config:     map[string]string{"region": "us-east-1", "s3Url": emptyStore.URL, "s3ForcePathStyle": "true"},
				},
			}))
		if err != nil {
			t.Fatal(err)
		}
		bucket.Put("nightly-volumeinfo.json.gz", info.Bytes())

		source, err := (&VeleroBackups{Client: api.Client, Velero: bucket.Velero}).Examine(t.Context(), "nightly", live)
		if err != nil || !slices.ContainsFunc(source.Findings, func(f report.Finding) bool { return f.Code == want }) {
			t.Errorf("want %s; got %v, %v", want, source.Findings, err)
		}
	}
}
