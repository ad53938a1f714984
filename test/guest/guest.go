// Package guest makes the etcd data of a hosted cluster: a real kube-apiserver
// stores a few objects, as OpenShift's would, under the cluster's own key.
package guest

import (
	"encoding/base64"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// The guest has Secret Namespace/Secret, whose key "password" is Password.
const Namespace, Secret, Password = "shop", "database", "correct horse"

// Start starts the API server of a hosted cluster. It has a Node for each
// Machine, a ClusterVersion, and in Namespace a Deployment and a Secret.
func Start(t cluster.T, hosted *fixture.Cluster) *cluster.APIServer {
	t.Helper()
	api := cluster.StartAPIServer(t, cluster.APIOptions{NoHyperShift: true, Flags: flags(t, hosted)})
	Populate(t, api.Client, hosted)
	return api
}

// flags are those of HyperShift's that bear on what is stored.
func flags(t cluster.T, hosted *fixture.Cluster) []string {
	return []string{
		"--encryption-provider-config=" + write(t, "encryption.json", EncryptionConfig(t, hosted)),
		"--etcd-prefix=kubernetes.io", "--service-cluster-ip-range=172.31.0.0/16",
	}
}

// EncryptionConfig returns what HyperShift gives the API server, for the cluster's key.
func EncryptionConfig(t cluster.T, hosted *fixture.Cluster) []byte {
	t.Helper()
	encoded := text(hosted.Get("Secret", hosted.Name+"-etcd-encryption-key"), "data", "key")
	key, err := base64.StdEncoding.DecodeString(encoded)
	cluster.Must(t, err)
	// HyperShift names a key by its hash.
	name := fnv.New32()
	name.Write(key)
	return fmt.Appendf(nil, `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
		{"resources": ["secrets"], "providers": [{"aescbc": {"keys": [{"name": "key-%d", "secret": %q}]}}, {"identity": {}}]}]}`, name.Sum32(), encoded)
}

// Populate creates the objects that Start describes.
func Populate(t cluster.T, c client.Client, hosted *fixture.Cluster) {
	t.Helper()
	create := func(objects ...client.Object) {
		for _, object := range objects {
			cluster.Must(t, c.Create(t.Context(), object))
		}
	}
	for _, machine := range hosted.All("Machine") {
		create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.GetName()}, Spec: corev1.NodeSpec{ProviderID: text(machine, "spec", "providerID")}})
	}
	labels := map[string]string{"app": "web"}
	create(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Secret}, StringData: map[string]string{"password": Password}},
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "web"}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "web", Image: "registry.example.com/web"}},
			}},
		}},
		CRD("config.openshift.io", "ClusterVersion", "clusterversions", "v1"))
	cluster.Eventually(t, func() error {
		return c.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": map[string]any{"name": "version"},
			"spec":   map[string]any{"clusterID": text(hosted.HostedCluster(), "spec", "clusterID")},
			"status": map[string]any{"desired": map[string]any{"version": fixture.Version}},
		}})
	})
}

// CRD returns that of a cluster-wide resource of any content. It stores the first version.
func CRD(group, kind, plural string, versions ...string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group}, Spec: apiextensionsv1.CustomResourceDefinitionSpec{
		Group: group, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
	}}
	for i, version := range versions {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
		})
	}
	return crd
}

// Snapshot returns a file with an etcd snapshot of a new guest, which is then
// stopped. The modelled volumes of a backup hold no data, so this stands for
// them: give it to `rehearse --snapshot`, with cluster.KubernetesDir as
// KUBEBUILDER_ASSETS.
func Snapshot(t cluster.T, hosted *fixture.Cluster) string {
	t.Helper()
	var data []byte
	cluster.Must(t, cluster.Run(t.Context(), func(t cluster.T) { data = Start(t, hosted).EtcdSnapshot(t) }))
	return write(t, "snapshot.db", data)
}

func write(t cluster.T, name string, content []byte) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "guest-")
	cluster.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	cluster.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	return filepath.Join(dir, name)
}

func text(obj *unstructured.Unstructured, path ...string) string {
	value, _, _ := unstructured.NestedString(obj.Object, path...)
	return value
}
