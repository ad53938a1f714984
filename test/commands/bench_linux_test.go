//go:build e2e

package commands

import (
	"bufio"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// BenchmarkCheck runs the binary and `gzip -dc` in turn on one tarball. Each
// cluster has 1,000 objects, among them 50 Machines, 60 certificates and 20
// kubeconfigs, and each object has managedFields.
func BenchmarkCheck(b *testing.B) {
	binary := cluster.Plugin(b)
	for _, clusters := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("clusters=", clusters), func(b *testing.B) {
			tarball := writeFleet(b, clusters, func(*archivetest.Writer) {})
			var gzip, check cost
			for b.Loop() {
				gzip.add(b, "gzip", "-dc", tarball)
				check.add(b, binary, "check", tarball)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(check.wall.Seconds()/gzip.wall.Seconds(), "wall/gzip")
			b.ReportMetric(check.cpu.Seconds()/gzip.cpu.Seconds(), "cpu/gzip")
			b.ReportMetric(check.cpu.Seconds()*1000/float64(b.N*clusters), "cpu-ms/cluster")
			b.ReportMetric(float64(check.peakKiB)/1024, "peak-MiB")
		})
	}
}

// BenchmarkCheckBesideAnApplication shows what objects of no hosted cluster cost.
// Compare each peak with that for none.
func BenchmarkCheckBesideAnApplication(b *testing.B) {
	binary := cluster.Plugin(b)
	for _, app := range []struct {
		name, kind  string
		count, size int
	}{{"none", "Secret", 0, 0}, {"immutable-secrets=1000", "Secret", 1000, 750_000}, {"configmaps=1000000", "ConfigMap", 1_000_000, 30}} {
		b.Run(app.name, func(b *testing.B) {
			tarball := writeFleet(b, 1, func(w *archivetest.Writer) {
				obj := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": app.kind, "immutable": true}}
				obj.Object["data"] = map[string]any{"blob": base64.StdEncoding.EncodeToString(make([]byte, app.size))}
				for i := range app.count {
					obj.SetNamespace(fmt.Sprint("shop-", i%100))
					obj.SetName(fmt.Sprint("settings-of-a-tenant-", i))
					w.Add(obj)
				}
			})
			var check cost
			for b.Loop() {
				check.add(b, binary, "check", tarball)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(check.peakKiB)/1024, "peak-MiB")
		})
	}
}

func peakKiB(pid int) (peak int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &peak)
	return peak
}

type cost struct {
	wall, cpu time.Duration
	peakKiB   int
}

func (c *cost) add(b *testing.B, program string, args ...string) {
	cluster.Must(b, c.run(exec.Command(program, args...)))
}

func (c *cost) run(cmd *exec.Cmd) error {
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			c.wall += time.Since(start)
			c.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			return err
		case <-time.After(10 * time.Millisecond):
			// The peak that wait4 reports includes this process's own, from before exec.
			c.peakKiB = max(c.peakKiB, peakKiB(cmd.Process.Pid))
		}
	}
}

// writeFleet writes a tarball, in which first may put other objects ahead of the clusters'.
func writeFleet(b *testing.B, clusters int, first func(*archivetest.Writer)) string {
	path := filepath.Join(b.TempDir(), "fleet.tar.gz")
	file, err := os.Create(path)
	cluster.Must(b, err)
	defer file.Close()
	buffered := bufio.NewWriter(file)
	w := archivetest.NewWriter(b, buffered)
	first(w)
	issue := newIssuer(b)
	for i := range clusters {
		hosted := fixture.New(fixture.Options{Name: fmt.Sprint("c", i), EtcdMembers: 3, Size: 1003, Pools: fixture.Pools(5, fixture.Pool{Replicas: 10, AutoRepair: true})})
		secrets, ca := hosted.All("Secret"), issue()
		for j, secret := range secrets[len(secrets)-80:] {
			data := map[string]any{"ca.crt": ca, "tls.crt": issue(), "tls.key": noise(1700)}
			if j%4 == 0 {
				data = map[string]any{"kubeconfig": base64.StdEncoding.EncodeToString(fmt.Appendf(nil,
					"clusters:\n- cluster:\n    certificate-authority-data: %s\n    server: https://kube-apiserver:6443\nusers:\n- user:\n    client-certificate-data: %s\n    client-key-data: %s\n",
					ca, data["tls.crt"], data["tls.key"]))}
			}
			secret.Object["data"] = data
		}
		for _, obj := range hosted.Objects {
			addManagedFields(obj)
		}
		w.Add(hosted.Objects...)
	}
	w.Close()
	cluster.Must(b, buffered.Flush())
	return path
}

func noise(n int) string {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return base64.StdEncoding.EncodeToString(data)
}

// newIssuer returns a source of distinct RSA certificates, as a Secret holds
// them. Their signatures are noise, which costs as much to parse and less to make.
func newIssuer(b *testing.B) func() string {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	cluster.Must(b, err)
	template := &x509.Certificate{NotAfter: time.Now().AddDate(1, 0, 0), DNSNames: []string{"localhost", "kube-apiserver.example.svc"}}
	template.Subject.CommonName, template.Subject.Organization = "kube-apiserver", []string{"openshift"}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	cluster.Must(b, err)
	return func() string {
		_, _ = rand.Read(der[len(der)-key.Size():])
		return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
}

func addManagedFields(obj *unstructured.Unstructured) {
	var fields func(value any) map[string]any
	fields = func(value any) map[string]any {
		children, _ := value.(map[string]any)
		out := map[string]any{}
		for key, child := range children {
			out["f:"+key] = fields(child)
		}
		return out
	}
	raw, _ := json.Marshal(fields(obj.Object))
	obj.SetManagedFields([]metav1.ManagedFieldsEntry{{
		Manager: "hypershift-operator", Operation: "Update", APIVersion: obj.GetAPIVersion(), FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{Raw: raw},
	}})
}
