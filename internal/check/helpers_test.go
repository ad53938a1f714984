package check

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// saved is a backup under construction. As it comes, it has no finding.
type saved struct {
	*fixture.Cluster
	t       *testing.T
	backup  *velerov1.Backup
	volumes []catalog.Volume
	files   map[string]string
	// snapshot, unless nil, lies in the folder at snapshotURL.
	snapshot []byte
}

func newSaved(t *testing.T, options fixture.Options) *saved {
	s := &saved{Cluster: fixture.New(options), t: t, files: map[string]string{}, snapshot: []byte("not read")}
	s.backup = &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "nightly"},
		Spec:       velerov1.BackupSpec{IncludedNamespaces: s.Namespaces()},
		Status:     velerov1.BackupStatus{Phase: velerov1.BackupPhaseCompleted, Expiration: &metav1.Time{Time: time.Now().Add(25 * time.Hour)}},
	}
	s.record(hypershift.Record{Method: hypershift.VolumeSnapshot})
	for _, claim := range s.All("PersistentVolumeClaim") {
		volume := catalog.Volume{Namespace: claim.GetNamespace(), Claim: claim.GetName(), Method: "PodVolumeBackup", Result: "succeeded"}
		volume.PodVolume.Handle = rand.Text()
		s.volumes = append(s.volumes, volume)
	}
	return s
}

func (s *saved) record(record hypershift.Record) {
	record.Backup = "nightly"
	kube.Annotate(s.HostedCluster(), hypershift.RecordAnnotation, record.Encode())
}

func (s *saved) snapshotURL() string {
	return "s3://bucket/backups/nightly/etcd-backup/" + s.ControlPlaneNamespace + "/1.db"
}

// add puts another cluster into the same backup.
func (s *saved) add(other *saved) {
	s.Objects, s.volumes = append(s.Objects, other.Objects...), append(s.volumes, other.volumes...)
	s.backup.Spec.IncludedNamespaces = append(s.backup.Spec.IncludedNamespaces, other.ControlPlaneNamespace)
}

func (s *saved) dropNamespace(namespace string) {
	s.Objects = slices.DeleteFunc(s.Objects, func(o *unstructured.Unstructured) bool { return o.GetNamespace() == namespace })
}

func (s *saved) set(obj *unstructured.Unstructured, path string, value any) {
	s.must(unstructured.SetNestedField(obj.Object, value, strings.Split(path, ".")...))
}

func (s *saved) setData(secret, key, value string) {
	s.must(unstructured.SetNestedField(s.Get("Secret", secret).Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", key))
}

func (s *saved) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *saved) tarball() []byte {
	var out bytes.Buffer
	w := archivetest.NewWriter(s.t, &out)
	w.Add(s.Objects...)
	for name, content := range s.files {
		w.File(name, []byte(content))
	}
	w.Close()
	return out.Bytes()
}

// check reads the backup as a copy of its folder in the bucket or, if it has no
// Backup object, as a bare tarball.
// It leaves out what is said of every folder: that the volumes' repository is not in it.
func (s *saved) check(options Options) *report.Report {
	s.t.Helper()
	result := s.checkFully(options)
	for i, cluster := range result.Clusters {
		result.Clusters[i].Findings = slices.DeleteFunc(cluster.Findings, func(f report.Finding) bool {
			return f.Code == report.EtcdNotChecked && strings.Contains(f.Message, repositoryOfVolumes)
		})
	}
	return result
}

func (s *saved) checkFully(options Options) *report.Report {
	s.t.Helper()
	path := catalog.Stdin
	if s.backup != nil {
		path = s.t.TempDir()
		described, err := json.Marshal(s.backup)
		s.must(err)
		var volumes bytes.Buffer
		gz := gzip.NewWriter(&volumes)
		s.must(json.NewEncoder(gz).Encode(s.volumes))
		s.must(gz.Close())
		for name, content := range map[string][]byte{"velero-backup.json": described, "nightly.tar.gz": s.tarball(), "nightly-volumeinfo.json.gz": volumes.Bytes()} {
			s.must(os.WriteFile(filepath.Join(path, name), content, 0o600))
		}
		if s.snapshot != nil {
			folder := filepath.Join(path, "etcd-backup")
			s.must(os.MkdirAll(filepath.Join(folder, s.ControlPlaneNamespace), 0o700))
			s.must(os.WriteFile(filepath.Join(folder, s.ControlPlaneNamespace, "1.db"), s.snapshot, 0o600))
			s.must(os.WriteFile(filepath.Join(folder, "1.db"), s.snapshot, 0o600)) // as upstream's plugin has it
		}
	}
	source, err := catalog.Local(path, bytes.NewReader(s.tarball()))
	s.must(err)
	options.Now = time.Now()
	result, err := Backup(s.t.Context(), source, options)
	s.must(err)
	return result
}

// expect compares the findings, as "Code object", in any order.
func expect(t *testing.T, result *report.Report, want ...string) {
	t.Helper()
	findings := slices.Clone(result.Findings)
	for _, cluster := range result.Clusters {
		findings = append(findings, cluster.Findings...)
	}
	var got []string
	for _, finding := range findings {
		// The backup's own name is a temporary path.
		object := finding.Object[strings.LastIndex(finding.Object, "/")+1:]
		if _, area := finding.Code.Class(); area == report.AreaBackup && !strings.Contains(finding.Object, " ") || finding.Object == "standard input" {
			object = ""
		}
		got = append(got, strings.TrimSpace(string(finding.Code)+" "+object))
		if finding.Remedy == "" || finding.Message == "" {
			t.Errorf("%s lacks a message or a remedy", finding.Code)
		}
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		t.Errorf("findings (-want +got):\n%s\n%+v", diff, findings)
	}
	if result.OK != (findings.Count(report.Error) == 0) {
		t.Errorf("OK is %v", result.OK)
	}
}

func certificate(t *testing.T, life time.Duration) string {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(life)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
