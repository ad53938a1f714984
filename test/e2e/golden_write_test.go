//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

var (
	goldenToWrite = flag.String("write-golden", "", "write a new golden backup of this name, such as golden-v2, into testdata")
	goldenCommit  = flag.String("golden-commit", "HEAD", "the commit whose plugin writes it")
)

const goldenLifetime = 100 * 365 * 24 * time.Hour

func TestGoldenWrite(t *testing.T) {
	name := *goldenToWrite
	if name == "" {
		t.Skip("give -write-golden to add a golden backup")
	}
	dir := filepath.Join("testdata", name)
	if _, err := os.Stat(dir); err == nil || !regexp.MustCompile(`^golden-v\d+$`).MatchString(name) {
		t.Fatalf("-write-golden is %q: give golden-v and a number that is not taken, as a golden backup is never replaced", name)
	}
	fleet := newGrownFleet(2, fixture.Options{Namespace: name})
	past, err := time.Parse(time.RFC3339, goldenUsersPause)
	cluster.Must(t, err)
	pauseAsUser(t, fleet[1], past, past)
	for _, hosted := range fleet {
		prolongCertificates(t, hosted)
		hosted.SetRelease("4.22.0")
	}

	plugins := filepath.Dir(cluster.PluginOf(t, *goldenCommit))
	gate := cluster.NewGate(inRelease)
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{PluginDir: plugins, Prefix: name})
	target := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{PluginDir: plugins, Namespace: "velero", Prefix: source.Prefix})
	restorer := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{PluginDir: plugins, Prefix: source.Prefix, Intercept: gate.Intercept})
	atRest := etcdtest.Apply(t, target.APIServer, fleet[0], etcdtest.V35)
	etcdtest.AddPKI(t, fleet[1])
	earlier := source.Backup(t, fleet[1:].apply(t, source.APIServer).objectsBackup()).Expect(t, velerov1.BackupPhaseCompleted)
	restorer.StartRestore(t, restoreOf(earlier.Name))
	gate.Await(t)

	pod := fleet[1].Get("Pod", "etcd-0").DeepCopy()
	pod.SetOwnerReferences(nil)
	setField(t, pod, atRest.Kubelet.Node, "spec", "nodeName")
	cluster.Must(t, (&fixture.Cluster{Objects: []*unstructured.Unstructured{pod}}).Apply(t.Context(), target.Client))
	inRestore := etcdtest.New(t, atRest.Kubelet, fleet[1].ControlPlaneNamespace, etcdtest.V35)
	inRestore.Start(t, "etcd-0", inRestore.DataDir("etcd-0"), 1)
	inRestore.Await(t, "etcd-0")
	for _, etcd := range []*etcdtest.Etcd{atRest, inRestore} {
		_, err := etcd.Client(t, "etcd-0").Put(t.Context(), "/golden", etcd.Namespace)
		cluster.Must(t, err)
	}

	spec := fleet.objectsBackup()
	spec.Annotations[etcdMethodKey] = "directSnapshot"
	spec.Name, spec.Spec.TTL.Duration = name, goldenLifetime
	// The CRDs are the test cluster's stand-ins, or else another project's files.
	spec.Spec.ExcludedResources = []string{"customresourcedefinitions.apiextensions.k8s.io"}
	backup := target.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	for _, key := range target.Store.List(t, backup.Folder()) {
		content := target.Store.Get(t, key)
		if strings.HasSuffix(key, "-logs.gz") {
			content = withoutFolders(t, backup.Log(t))
		}
		file := filepath.Join(dir, strings.TrimPrefix(key, backup.Folder()))
		cluster.Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		cluster.Must(t, os.WriteFile(file, content, 0o644))
	}
}

// withoutFolders compresses a log, without the folders that its programs ran from.
func withoutFolders(t *testing.T, log string) []byte {
	t.Helper()
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	_, err := compressor.Write(regexp.MustCompile(`cmd=\S*/`).ReplaceAll([]byte(log), []byte("cmd=")))
	cluster.Must(t, err)
	cluster.Must(t, compressor.Close())
	return out.Bytes()
}

// prolongCertificates has the cluster's root CA sign every certificate
// again, to outlive the fixture's ten years.
func prolongCertificates(t *testing.T, hosted *fixture.Cluster) {
	t.Helper()
	values := func(object *unstructured.Unstructured) map[string][]byte {
		texts, _, _ := unstructured.NestedStringMap(object.Object, "data")
		data := map[string][]byte{}
		for key, text := range texts {
			data[key] = []byte(text)
			if object.GetKind() == "Secret" {
				data[key], _ = base64.StdEncoding.DecodeString(text) // the fixture encoded it
			}
		}
		return data
	}
	rootData := values(hosted.Get("Secret", "root-ca"))
	root, err := tls.X509KeyPair(rootData["ca.crt"], rootData["ca.key"])
	cluster.Must(t, err)
	prolong := func(text []byte) []byte {
		block, _ := pem.Decode(text)
		certificate, err := x509.ParseCertificate(block.Bytes)
		cluster.Must(t, err)
		certificate.NotAfter = time.Now().Add(goldenLifetime)
		block.Bytes, err = x509.CreateCertificate(rand.Reader, certificate, root.Leaf, certificate.PublicKey, root.PrivateKey)
		cluster.Must(t, err)
		return pem.EncodeToMemory(block)
	}

	for _, object := range hosted.Objects {
		for key, value := range values(object) {
			switch {
			case strings.HasSuffix(key, ".crt"):
				value = prolong(value)
			case key == "kubeconfig":
				config, err := clientcmd.Load(value)
				cluster.Must(t, err)
				for _, server := range config.Clusters {
					server.CertificateAuthorityData = prolong(server.CertificateAuthorityData)
				}
				for _, user := range config.AuthInfos {
					user.ClientCertificateData = prolong(user.ClientCertificateData)
				}
				value, err = clientcmd.Write(*config)
				cluster.Must(t, err)
			}
			text := string(value)
			if object.GetKind() == "Secret" {
				text = base64.StdEncoding.EncodeToString(value)
			}
			cluster.Must(t, unstructured.SetNestedField(object.Object, text, "data", key))
		}
	}
}
