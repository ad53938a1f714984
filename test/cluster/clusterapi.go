package cluster

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// clusterAPI is compiled the quickest way, but for the standard library, which
// the other builds have compiled already.
var clusterAPI = tool{"cluster-api", "cluster-api", ".", []string{
	"-gcflags=k8s.io/...=" + unoptimised, "-gcflags=sigs.k8s.io/...=" + unoptimised,
	"-gcflags=github.com/...=" + unoptimised, "-gcflags=google.golang.org/...=" + unoptimised, "-ldflags=-s -w",
}}

const unoptimised = "-N -l -dwarf=false"

// withRealClusterAPI replaces Cluster API's CRDs among crds by upstream's, with
// both versions, and starts the webhook that converts between those.
func (a *APIServer) withRealClusterAPI(t T, crds []*crd) []*crd {
	t.Helper()
	crds = slices.DeleteFunc(crds, func(c *crd) bool { return c.Spec.Group == clusterAPIGroup })
	for _, c := range crds {
		// Cluster API follows a reference only to a kind that has this label.
		metav1.SetMetaDataLabel(&c.ObjectMeta, clusterAPIGroup+"/v1beta1", c.Spec.Versions[0].Name)
	}

	address := freeAddresses(t, 1)[0]
	cmd := exec.Command(clusterAPI.path(t), "-convert", address, "-cert", filepath.Join(a.dir, "tls.crt"), "-key", filepath.Join(a.dir, "tls.key"))
	cmd.Env = environment("KUBECONFIG=" + a.Kubeconfig)
	startProcess(t, cmd, filepath.Join(a.dir, "conversion.log")).await(t, func() error {
		connection, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	conversion := &apiextensionsv1.CustomResourceConversion{
		Strategy: apiextensionsv1.WebhookConverter,
		Webhook: &apiextensionsv1.WebhookConversion{
			ConversionReviewVersions: []string{"v1"},
			ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: new("https://" + address), CABundle: a.Config.CAData},
		},
	}

	var module struct{ Dir string }
	Must(t, json.Unmarshal([]byte(prepare(t, "finding Cluster API's CRDs", filepath.Join(Root(t), "test", "tools", clusterAPI.module), nil,
		"go", "mod", "download", "-json", "sigs.k8s.io/cluster-api")), &module))
	for plural := range strings.FieldsSeq("clusters machinedeployments machinesets machines machinehealthchecks machinedrainrules") {
		content, err := os.ReadFile(filepath.Join(module.Dir, "config", "crd", "bases", clusterAPIGroup+"_"+plural+".yaml"))
		Must(t, err)
		c := &crd{}
		Must(t, yaml.Unmarshal(content, c))
		for _, version := range c.Spec.Versions {
			dropDescriptions(version.Schema.OpenAPIV3Schema)
		}
		c.Spec.Conversion = conversion
		crds = append(crds, c)
	}
	return crds
}

// StartClusterAPI runs Cluster API's own controllers for one control-plane
// namespace, which need not exist yet, until stop is called or t ends. The API
// server must have APIOptions.RealClusterAPI. Package cloud adds a provider.
func (a *APIServer) StartClusterAPI(t T, namespace string) (stop func()) {
	t.Helper()
	if !a.opts.RealClusterAPI {
		t.Fatalf("Cluster API's controllers need an API server with APIOptions.RealClusterAPI: see cluster.MainWith")
	}
	log := filepath.Join(TempDir(t), "cluster-api.log")
	t.Cleanup(func() {
		if content, _ := os.ReadFile(log); t.Failed() {
			lines := strings.Split(strings.TrimSpace(string(content)), "\n")
			for i, line := range lines {
				lines[i], _, _ = strings.Cut(line, " controllerGroup=")
			}
			t.Logf("Cluster API in %s, last lines:\n%s", namespace, tail(lines, 15))
		}
	})
	cmd := exec.Command(clusterAPI.path(t), "-namespace", namespace)
	cmd.Env = environment("KUBECONFIG="+a.Kubeconfig, "GOGC=400")
	return startProcess(t, cmd, log).kill
}
