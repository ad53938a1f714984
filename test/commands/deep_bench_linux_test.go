//go:build e2e

package commands

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// BenchmarkDeep runs `sha256sum` and `check --snapshot` in turn on a modelled
// snapshot of 2 GiB, which is in the page cache. No key has two revisions, which
// takes the most memory, and every tenth is an encrypted Secret.
func BenchmarkDeep(b *testing.B) {
	binary, hosted := cluster.Plugin(b), fixture.New(fixture.Options{})
	var tarball bytes.Buffer
	w := archivetest.NewWriter(b, &tarball)
	w.Add(hosted.Objects...)
	w.Close()
	path, secrets := writeLargeSnapshot(b, hosted)

	var sum, deep time.Duration
	var peakKiB int
	for b.Loop() {
		took, _ := watchMemory(b, exec.Command("sha256sum", path))
		sum += took
		var out strings.Builder
		check := exec.Command(binary, "check", "-", "--snapshot", path)
		check.Stdin, check.Stdout = bytes.NewReader(tarball.Bytes()), &out
		took, peak := watchMemory(b, check)
		deep, peakKiB = deep+took, max(peakKiB, peak)
		if !strings.Contains(out.String(), fmt.Sprintf("%d of %[1]d encrypted Secrets decrypted", secrets)) {
			b.Fatalf("not all was read:\n%s", &out)
		}
	}
	info, err := os.Stat(path)
	cluster.Must(b, err)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(info.Size())/(1<<30), "GiB")
	b.ReportMetric(sum.Seconds()/float64(b.N), "sha256sum-s")
	b.ReportMetric(deep.Seconds()/sum.Seconds(), "wall/sha256sum")
	b.ReportMetric(float64(peakKiB)/1024, "peak-MiB-beside-the-file")
}

// watchMemory samples the resident memory that no file backs.
func watchMemory(b *testing.B, cmd *exec.Cmd) (took time.Duration, peakKiB int) {
	start := time.Now()
	cluster.Must(b, cmd.Start())
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for samples := time.Tick(10 * time.Millisecond); ; {
		select {
		case err := <-done:
			cluster.Must(b, err)
			return time.Since(start), peakKiB
		case <-samples:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			if _, rest, found := strings.Cut(string(status), "RssAnon:"); found {
				var now int
				_, _ = fmt.Sscan(rest, &now)
				peakKiB = max(peakKiB, now)
			}
		}
	}
}

func writeLargeSnapshot(b *testing.B, hosted *fixture.Cluster) (path string, secrets int) {
	encoded, _, _ := unstructured.NestedString(hosted.Get("Secret", hosted.Name+"-etcd-encryption-key").Object, "data", "key")
	key, err := base64.StdEncoding.DecodeString(encoded)
	cluster.Must(b, err)
	secret, pod := snapshottest.Encrypted("key-1", key, "k8s\x00"+noise(3000)), []byte("k8s\x00"+noise(1300))
	path = filepath.Join(b.TempDir(), "snapshot.db")
	snapshottest.Write(b, path, func(yield func(snapshottest.Record) bool) {
		for i := 0; ; i++ {
			if i%1000 == 0 {
				if info, err := os.Stat(path); err != nil || info.Size() >= 2<<30 {
					return
				}
			}
			resource, value := "pods", pod
			if i%10 == 0 {
				resource, value, secrets = "secrets", secret, secrets+1
			}
			if !yield(snapshottest.Record{Key: fmt.Sprintf("%s%s/namespace-%d/an-object-with-a-name-of-some-length-%d", snapshottest.Prefix, resource, i/500, i), Value: value}) {
				return
			}
		}
	})
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	cluster.Must(b, err)
	hash := sha256.New()
	_, readErr := io.Copy(hash, file)
	_, writeErr := file.Write(hash.Sum(nil))
	cluster.Must(b, errors.Join(readErr, writeErr, file.Sync(), file.Close()))
	return path, secrets
}
