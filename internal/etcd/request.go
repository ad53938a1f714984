// Package etcd gets a hosted cluster's etcd into a backup and out of it again:
// by a snapshot of our own, or by HyperShift's HCPEtcdBackup.
// It also reaches and compares live members.
package etcd

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/label"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// The copied credential says whose it is, so that a later backup can sweep it.
const (
	// credentialLabel is the control-plane namespace of the request.
	credentialLabel = hypershift.Prefix + "etcd-backup-credential"
	// backupAnnotation is the Backup, "<namespace>/<name>".
	backupAnnotation = hypershift.Prefix + "for-backup"
)

// Request is the snapshot of one cluster for one backup: an HCPEtcdBackup, and
// the credential that HyperShift uploads with. Both are named from these
// fields, so any process can find them again.
type Request struct {
	Client            *kube.Client
	Backup            *velerov1.Backup
	ControlPlane      string
	OperatorNamespace string
}

// Name is that of both objects. HyperShift uses it as a label value.
func (r Request) Name() string {
	sum := sha256.Sum256([]byte(string(r.Backup.UID) + "/" + r.Backup.Name + "/" + r.ControlPlane))
	suffix := fmt.Sprintf("-%x", sum[:5])
	stem := "oadp-" + strings.ReplaceAll(r.Backup.Name, ".", "-")
	return stem[:min(len(stem), validation.LabelValueMaxLength-len(suffix))] + suffix
}

func (r Request) id() ordering.ID {
	return ordering.NewID(hypershift.EtcdBackups, r.ControlPlane, r.Name())
}

// Folder is where a cluster's snapshot goes: inside the backup's own folder, so
// that Velero deletes it with the backup.
func Folder(location *objectstore.Location, backup, controlPlane string) string {
	return path.Join(location.BackupFolder(backup), hypershift.SnapshotFolder, controlPlane)
}

// Start asks HyperShift for the snapshot, and does not wait for it.
func (r Request) Start(ctx context.Context, cluster hypershift.Cluster, location *objectstore.Location) error {
	kind, ok, err := r.Client.Kind(hypershift.EtcdBackups)
	if err != nil {
		return err
	}
	if !ok {
		return fmt.Errorf("the CRD %s is not installed; "+
			"enable HyperShift's HCPEtcdBackup feature gate (4.22 and later), or use the method %s",
			hypershift.EtcdBackups, hypershift.DirectSnapshot)
	}
	// HyperShift's Job runs a command of the cluster's own control-plane operator.
	if cluster.ReleaseBefore(4, 22) {
		return fmt.Errorf("its control plane is at %.64s, and HCPEtcdBackup needs 4.22 or later there too; use the method %s",
			cluster.Release(), hypershift.DirectSnapshot)
	}
	data, err := location.UploaderCredential()
	if err != nil {
		return err
	}
	secret := &corev1.Secret{Data: data, ObjectMeta: metav1.ObjectMeta{
		Namespace: r.OperatorNamespace, Name: r.Name(),
		Annotations: map[string]string{backupAnnotation: r.Backup.Namespace + "/" + r.Backup.Name},
		Labels: map[string]string{
			credentialLabel: r.ControlPlane, velerov1.BackupUIDLabel: string(r.Backup.UID),
			velerov1.ExcludeFromBackupLabel: "true",
		},
	}}
	request := r.object(kind)
	if request.Object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(r.spec(cluster, location)); err != nil {
		return err
	}

	if err := r.Client.Create(ctx, secret); client.IgnoreAlreadyExists(err) != nil {
		return errors.Join(fmt.Errorf("copying the storage credential to namespace %s: %w; "+
			"check that hoNamespace names the HyperShift operator's namespace",
			r.OperatorNamespace, err), r.removeCredential(ctx))
	}
	if err := r.Client.Create(ctx, request); client.IgnoreAlreadyExists(err) != nil {
		return errors.Join(fmt.Errorf("creating %s: %w", r.id(), err), r.Cancel(ctx))
	}
	return nil
}

// object returns the HCPEtcdBackup without its spec.
func (r Request) object(kind schema.GroupVersionKind) *unstructured.Unstructured {
	request := &unstructured.Unstructured{}
	request.SetGroupVersionKind(kind)
	request.SetNamespace(r.ControlPlane)
	request.SetName(r.Name())
	request.SetLabels(map[string]string{
		velerov1.BackupNameLabel: label.GetValidName(r.Backup.Name), velerov1.BackupUIDLabel: string(r.Backup.UID),
	})
	return request
}

// Cancel withdraws the request and removes the credential.
func (r Request) Cancel(ctx context.Context) error {
	return errors.Join(r.Client.Remove(ctx, r.id()), r.removeCredential(ctx))
}

func (r Request) removeCredential(ctx context.Context) error {
	return r.Client.Remove(ctx, ordering.NewID(hypershift.Secrets, r.OperatorNamespace, r.Name()))
}

type requestSpec struct {
	Storage struct {
		Type  objectstore.Provider `json:"storageType"`
		S3    *destination         `json:"s3,omitempty"`
		Azure *destination         `json:"azureBlob,omitempty"`
	} `json:"storage"`
}

type destination struct {
	KeyPrefix   string                      `json:"keyPrefix"`
	Credentials corev1.LocalObjectReference `json:"credentials"`

	Bucket    string `json:"bucket,omitempty"`
	Region    string `json:"region,omitempty"`
	KMSKeyARN string `json:"kmsKeyARN,omitempty"`

	Container        string `json:"container,omitempty"`
	StorageAccount   string `json:"storageAccount,omitempty"`
	EncryptionKeyURL string `json:"encryptionKeyURL,omitempty"`
}

// spec copies the cluster's KMS key: HyperShift uses only the request's own.
func (r Request) spec(cluster hypershift.Cluster, location *objectstore.Location) *requestSpec {
	to := &destination{
		KeyPrefix:   Folder(location, r.Backup.Name, r.ControlPlane),
		Credentials: corev1.LocalObjectReference{Name: r.Name()},
	}
	spec := &requestSpec{}
	spec.Storage.Type = location.Provider
	if location.Provider == objectstore.S3 {
		to.Bucket, to.Region = location.Bucket, location.Region
		to.KMSKeyARN = hypershift.String(cluster.Unstructured, "spec", "etcd", "managed", "backup", "aws", "kmsKeyARN")
		spec.Storage.S3 = to
	} else {
		to.Container, to.StorageAccount = location.Bucket, location.Account
		to.EncryptionKeyURL = hypershift.String(cluster.Unstructured, "spec", "etcd", "managed", "backup", "azure",
			"encryptionKeyURL")
		spec.Storage.Azure = to
	}
	return spec
}
