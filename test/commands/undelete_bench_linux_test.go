//go:build e2e

package commands

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

// BenchmarkUndelete runs on a real guest. It puts back 1,000 ConfigMaps in turn with `kubectl create`. Then it
// fills etcd with ConfigMaps and encrypted Secrets of 8 KiB, and runs `--list` in turn with `check --deep`.
func BenchmarkUndelete(b *testing.B) {
	const rounds = 3
	hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), EtcdMembers: 1})
	api, etcd := guest.Run(b, cluster.Source(b), hosted)
	v := cluster.Source(b).StartVelero(b, cluster.VeleroOptions{})
	backUp := func(b *testing.B) string {
		spec := hosted.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"] = "directSnapshot"
		return v.Backup(b, spec).Expect(b, velerov1.BackupPhaseCompleted).Name
	}
	hcpdr := func(b *testing.B, line string) (took time.Duration, peakKiB int, out string) {
		var stdout strings.Builder
		cmd := exec.Command(cluster.Plugin(b), strings.Fields(line)...)
		cmd.Env, cmd.Stdout = []string{"KUBECONFIG=" + v.Kubeconfig, "HOME=" + b.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}, &stdout
		took, peakKiB = watchMemory(b, cmd)
		return took, peakKiB, stdout.String()
	}
	undelete := "undelete " + hosted.Namespace + "/" + hosted.Name

	b.Run("objects=1000", func(b *testing.B) {
		var manifests []byte
		for i := range 1000 {
			manifests = fmt.Appendf(manifests, `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c%d", "labels": {"a": "b"}}, "data": {"a": %q}}`, i, noise(750))
		}
		create := func() time.Duration {
			kubectl := exec.Command("kubectl", "create", "--namespace", guest.Namespace, "--filename=-", "--cache-dir", b.TempDir())
			kubectl.Env, kubectl.Stdin, kubectl.Stderr = []string{"KUBECONFIG=" + api.Kubeconfig}, bytes.NewReader(manifests), os.Stderr
			took, _ := watchMemory(b, kubectl)
			return took
		}
		lose := func() {
			cluster.Must(b, api.Client.DeleteAllOf(b.Context(), &corev1.ConfigMap{}, client.InNamespace(guest.Namespace), client.HasLabels{"a"}))
		}
		create()
		backUp(b)
		var ours, theirs time.Duration
		for range rounds {
			lose()
			took, _, out := hcpdr(b, undelete+" --yes -o json --guest-namespace "+guest.Namespace)
			if ours += took; strings.Count(out, `"created"`) != 1000 {
				b.Fatalf("not all was created:\n%.2000s", out)
			}
			lose()
			theirs += create()
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(ours.Seconds()/rounds, "s")
		b.ReportMetric(ours.Seconds()/theirs.Seconds(), "wall/kubectl")
	})

	encoded, _, _ := unstructured.NestedString(hosted.Get("Secret", hosted.Name+"-etcd-encryption-key").Object, "data", "key")
	key, err := base64.StdEncoding.DecodeString(encoded)
	cluster.Must(b, err)
	store, written := etcd.Client(b, "etcd-0"), 0
	// The guest's own Secret has the name of the key.
	own, err := store.Get(b.Context(), snapshottest.Prefix+"secrets/"+guest.Namespace+"/"+guest.Secret)
	cluster.Must(b, err)
	keyName := strings.Split(string(own.Kvs[0].Value), ":")[4]
	for _, mib := range []int64{102, 1024} {
		b.Run(fmt.Sprint("list-MiB=", mib), func(b *testing.B) {
			for size := int64(0); size < mib<<20; {
				var puts []clientv3.Op
				for range 100 {
					written++
					puts = append(puts, filler(b, written, keyName, key))
				}
				_, err := store.Txn(b.Context()).Then(puts...).Commit()
				cluster.Must(b, err)
				status, err := store.Status(b.Context(), store.Endpoints()[0])
				cluster.Must(b, err)
				size = status.DbSize
			}
			backup, lost := backUp(b), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: guest.Namespace, Name: fmt.Sprint("filler-", written-1)}}
			cluster.Must(b, api.Client.Delete(b.Context(), lost))
			var deep, list time.Duration
			var peakKiB int
			for range rounds {
				took, _, _ := hcpdr(b, "check --deep "+backup)
				deep += took
				took, peak, out := hcpdr(b, undelete+" --list")
				if list, peakKiB = list+took, max(peakKiB, peak); !strings.Contains(out, lost.Name) {
					b.Fatalf("%s is not listed:\n%s", lost.Name, out)
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(written), "objects")
			b.ReportMetric(list.Seconds()/rounds, "s")
			b.ReportMetric(list.Seconds()/deep.Seconds(), "wall/deep")
			b.ReportMetric(float64(peakKiB)/1024, "peak-MiB-beside-the-file")
		})
	}
}

// filler writes past the API server, which would take minutes. An odd one is a ConfigMap.
func filler(b *testing.B, i int, keyName string, key []byte) clientv3.Op {
	meta := metav1.ObjectMeta{Namespace: guest.Namespace, Name: fmt.Sprint("filler-", i), UID: uuid.NewUUID()}
	encode := func(obj runtime.Object) string {
		value, err := runtime.Encode(protobuf.NewSerializer(nil, nil), obj)
		cluster.Must(b, err)
		return string(value)
	}
	path := "/" + meta.Namespace + "/" + meta.Name
	if i%2 == 1 {
		return clientv3.OpPut(snapshottest.Prefix+"configmaps"+path, encode(&corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: meta, Data: map[string]string{"a": noise(6 << 10)},
		}))
	}
	return clientv3.OpPut(snapshottest.Prefix+"secrets"+path, string(snapshottest.Encrypted(keyName, key, encode(&corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: meta, Data: map[string][]byte{"a": []byte(noise(6 << 10))},
	}))))
}
