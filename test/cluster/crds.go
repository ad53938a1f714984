package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

type crd = apiextensionsv1.CustomResourceDefinition

const (
	snapshotGroup   = "snapshot.storage.k8s.io"
	clusterAPIGroup = "cluster.x-k8s.io"
)

// kinds is what a management cluster serves beyond Kubernetes and Velero.
var kinds = []struct {
	group, version, kinds string
}{
	{"hypershift.openshift.io", "v1beta1", "HostedCluster HostedControlPlane NodePool HCPEtcdBackup AWSEndpointService"},
	{"certificates.hypershift.openshift.io", "v1alpha1", "CertificateRevocationRequest"},
	{clusterAPIGroup, "v1beta1", "Cluster MachineDeployment MachineSet Machine MachineHealthCheck"},
	{"infrastructure.cluster.x-k8s.io", "v1beta2", "AWSCluster AWSMachine AWSMachineTemplate"},
	{"infrastructure.cluster.x-k8s.io", "v1beta1", "AzureCluster AzureClusterIdentity AzureMachine AzureMachineTemplate"},
	{"infrastructure.cluster.x-k8s.io", "v1beta1", "OpenStackCluster OpenStackMachine OpenStackMachineTemplate"},
	{"infrastructure.cluster.x-k8s.io", "v1alpha1", "KubevirtCluster KubevirtMachine KubevirtMachineTemplate"},
	{"capi-provider.agent-install.openshift.io", "v1beta1", "AgentCluster AgentMachine AgentMachineTemplate"},
	{"agent-install.openshift.io", "v1beta1", "Agent InfraEnv NMStateConfig"},
	{"metal3.io", "v1alpha1", "BareMetalHost"},
	{"hive.openshift.io", "v1", "ClusterDeployment"},
	{"extensions.hive.openshift.io", "v1beta1", "AgentClusterInstall"},
	{"cdi.kubevirt.io", "v1beta1", "DataVolume"},
	{"kubevirt.io", "v1", "VirtualMachine VirtualMachineInstance"},
	{"k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition"},
	{"route.openshift.io", "v1", "Route"},
	{snapshotGroup, "v1", "VolumeSnapshot VolumeSnapshotContent VolumeSnapshotClass"},
}

var (
	clusterScoped       = []string{"VolumeSnapshotContent", "VolumeSnapshotClass"}
	noStatusSubresource = []string{
		"AgentMachineTemplate", "KubevirtMachineTemplate", "NMStateConfig",
		"NetworkAttachmentDefinition", "VirtualMachineInstance", "VolumeSnapshotClass",
	}
)

// managementCRDs returns a CRD for each kind: the real one if the folder
// named by E2E_CRDS has it, else one that accepts any field.
func managementCRDs(t T, opts APIOptions) []*crd {
	t.Helper()
	real := realCRDs(t)
	var crds []*crd
	for _, row := range kinds {
		if opts.NoHyperShift && row.group != snapshotGroup {
			continue
		}
		if row.group == clusterAPIGroup {
			row.version = cmp.Or(opts.ClusterAPIVersion, row.version)
		}
		for kind := range strings.FieldsSeq(row.kinds) {
			c := minimalCRD(schema.GroupVersionKind{Group: row.group, Version: row.version, Kind: kind})
			if slices.Contains(opts.WithoutCRDs, c.Name) {
				continue
			}
			if found := real[c.Name]; found != nil {
				c = found
				keepVersion(t, c, row.version)
				if !KeepDescriptions {
					dropDescriptions(c.Spec.Versions[0].Schema.OpenAPIV3Schema)
				}
			}
			crds = append(crds, c)
		}
	}
	return crds
}

func minimalCRD(gvk schema.GroupVersionKind) *crd {
	plural, singular := meta.UnsafeGuessKindToResource(gvk)
	if gvk.Kind == "NetworkAttachmentDefinition" {
		plural.Resource, singular.Resource = "network-attachment-definitions", "network-attachment-definition"
	}
	version := apiextensionsv1.CustomResourceDefinitionVersion{
		Name: gvk.Version, Served: true, Storage: true,
		Schema: &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
		},
	}
	if !slices.Contains(noStatusSubresource, gvk.Kind) {
		version.Subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	}
	c := &crd{
		ObjectMeta: metav1.ObjectMeta{Name: plural.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group:    gvk.Group,
			Names:    apiextensionsv1.CustomResourceDefinitionNames{Kind: gvk.Kind, Plural: plural.Resource, Singular: singular.Resource},
			Scope:    apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{version},
		},
	}
	if slices.Contains(clusterScoped, gvk.Kind) {
		c.Spec.Scope = apiextensionsv1.ClusterScoped
	}
	if strings.HasSuffix(gvk.Group, ".k8s.io") {
		// The API server demands this of groups under k8s.io.
		c.Annotations = map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, a stand-in for tests"}
	}
	return c
}

// RealCRDs returns the folder of real CRDs that E2E_CRDS names, or "". A
// relative path starts at the project's root.
func RealCRDs(t T) string {
	t.Helper()
	dir := os.Getenv("E2E_CRDS")
	if dir == "" || filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(Root(t), dir)
}

func realCRDs(t T) map[string]*crd {
	t.Helper()
	dir := RealCRDs(t)
	if dir == "" {
		return nil
	}
	crds := map[string]*crd{}
	files := os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		content, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		c := &crd{}
		if err := yaml.Unmarshal(content, c); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		crds[c.Name] = c
		return nil
	})
	if err != nil || len(crds) == 0 {
		t.Fatalf("E2E_CRDS is %s, from which no CRDs could be read: %v", dir, err)
	}
	return crds
}

// keepVersion drops c's other versions, which would need a conversion webhook.
func keepVersion(t T, c *crd, version string) {
	t.Helper()
	c.Spec.Versions = slices.DeleteFunc(c.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name != version })
	if len(c.Spec.Versions) == 0 {
		t.Fatalf("CRD %s in E2E_CRDS has no version %s", c.Name, version)
	}
	v := &c.Spec.Versions[0]
	v.Served, v.Storage, v.Deprecated, v.DeprecationWarning = true, true, false, nil
	c.Spec.Conversion = nil
}

// KeepDescriptions leaves the real CRDs their full size, for benchmarks. Tests
// do without: descriptions validate nothing, and every backup and restore reads them.
var KeepDescriptions bool

func dropDescriptions(s *apiextensionsv1.JSONSchemaProps) {
	if s == nil {
		return
	}
	s.Description = ""
	for name, property := range s.Properties {
		dropDescriptions(&property)
		s.Properties[name] = property
	}
	if s.Items != nil {
		dropDescriptions(s.Items.Schema)
	}
}

// installVeleroCRDs installs that version's CRDs, unless a later one's are in.
func (a *APIServer) installVeleroCRDs(t T, version string) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.veleroCRDs >= version {
		return
	}
	cmd := exec.CommandContext(t.Context(), VeleroBinary(t, version), "install", "--crds-only", "--dry-run", "-o", "json")
	cmd.Env = environment("KUBECONFIG="+a.Kubeconfig, "HOME="+a.dir)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("asking Velero %s for its CRDs: %v", version, err)
	}
	var list struct{ Items []*crd }
	Must(t, json.Unmarshal(out, &list))
	a.installCRDs(t, list.Items)
	a.veleroCRDs = version
}

// installCRDs returns once discovery lists them, since Velero reads it only
// at start and every five minutes.
func (a *APIServer) installCRDs(t T, crds []*crd) {
	t.Helper()
	for _, c := range crds {
		old := &crd{}
		err := a.Client.Get(t.Context(), client.ObjectKeyFromObject(c), old)
		Must(t, client.IgnoreNotFound(err))
		if err == nil {
			old.Spec = c.Spec
			Must(t, a.Client.Update(t.Context(), old))
		} else {
			a.Create(t, c)
		}
	}
	d, err := discovery.NewDiscoveryClientForConfig(a.Config)
	Must(t, err)
	Eventually(t, func() error {
		_, lists, err := d.ServerGroupsAndResources()
		if err != nil {
			return err
		}
		served, err := discovery.GroupVersionResources(lists)
		if err != nil {
			return err
		}
		for _, c := range crds {
			resource := schema.GroupVersionResource{Group: c.Spec.Group, Version: c.Spec.Versions[0].Name, Resource: c.Spec.Names.Plural}
			if _, ok := served[resource]; !ok {
				return fmt.Errorf("CRD %s is not served yet", c.Name)
			}
		}
		return nil
	})
}
