package ordering

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// notReferences look like references to the test below, and are none.
var notReferences = []string{
	// Names of cloud resources.
	"spec.platform.gcp.networkConfig.network",
	"spec.platform.gcp.networkConfig.privateServiceConnectSubnet",
	"spec.osImageStream",
	// A network, which poolEdges follows.
	"spec.platform.kubevirt.additionalNetworks[]",
	// Says which key etcd is encrypted with; the spec has the reference.
	"status.secretEncryption",
	"status.osImageStream",
	// In the guest cluster.
	"status.configuration",
}

// candidates returns the paths whose schema has the shape of a reference.
func candidates(props apiextensionsv1.JSONSchemaProps, path string, found map[string]string) {
	_, named := props.Properties["name"]
	for key, child := range props.Properties {
		named = named && slices.Contains([]string{"name", "namespace", "key", "cloudName"}, key)
		// Azure's credentialsSecretName is in a Key Vault.
		if lower := strings.ToLower(key); child.Type == "string" && key != "credentialsSecretName" &&
			(strings.Contains(lower, "secret") || strings.Contains(lower, "configmap")) {
			found[path+"."+key] = child.Description
		}
		candidates(child, path+"."+key, found)
	}
	if named {
		found[path] = props.Description
	}
	if props.Items != nil && props.Items.Schema != nil {
		candidates(*props.Items.Schema, path+"[]", found)
	}
}

func TestTableHasEveryReferenceInTheRealCRDs(t *testing.T) {
	folder := os.Getenv("E2E_CRDS")
	if folder == "" {
		t.Skip("E2E_CRDS names no folder of real CRDs")
	}
	if !filepath.IsAbs(folder) {
		folder = filepath.Join("..", "..", folder)
	}
	for _, resource := range []schema.GroupResource{hypershift.HostedClusters, hypershift.NodePools} {
		text, err := os.ReadFile(filepath.Join(folder, "hypershift", resource.String()+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		var crd apiextensionsv1.CustomResourceDefinition
		if err := yaml.Unmarshal(text, &crd); err != nil {
			t.Fatal(err)
		}
		found := map[string]string{}
		for _, top := range []string{"spec", "status"} {
			candidates(crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[top], top, found)
		}
		for _, row := range references[resource] {
			description, ok := found[row.path]
			if !ok {
				t.Errorf("%s has no reference at %s", resource, row.path)
			}
			// The first of the two words in a description is what the field names.
			description = strings.ReplaceAll(strings.ToLower(description), "config map", "configmap")
			secret, configMap := strings.Index(description, "secret"), strings.Index(description, "configmap")
			if saysConfigMap := configMap >= 0 && (secret < 0 || configMap < secret); secret+configMap > -2 && saysConfigMap != (row.target == hypershift.ConfigMaps) {
				t.Errorf("%s: the table has %s at %s, and the CRD says: %s", resource, row.target, row.path, description)
			}
			delete(found, row.path)
		}
		for path := range found {
			if !slices.ContainsFunc(notReferences, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
				t.Errorf("%s: %s looks like a reference, and the table lacks it", resource, path)
			}
		}
	}
}
