//go:build e2e

package ship

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

const (
	exampleImage = "registry.example.com/hcp-dr/" + program + ":v0.1.0"
	strict       = client.FieldValidation(metav1.FieldValidationStrict)
)

func manifest[T any](t *testing.T, name string) *T {
	t.Helper()
	object := new(T)
	cluster.Must(t, yaml.Unmarshal(read(t, cluster.Root(t), "deploy", name), object))
	return object
}

func TestManifestsFitVelerosCRDs(t *testing.T) {
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	for _, name := range []string{"backup.yaml", "schedule.yaml", "restore.yaml"} {
		object := manifest[unstructured.Unstructured](t, name)
		object.SetNamespace(v.Namespace)
		if err := v.Client.Create(t.Context(), object.DeepCopy(), client.DryRunAll, strict); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		cluster.Must(t, unstructured.SetNestedField(object.Object, true, "spec", "stray"))
		if v.Client.Create(t.Context(), object, client.DryRunAll, strict) == nil {
			t.Errorf("%s: the API server accepts any field, so this test proves nothing", name)
		}
	}

	// OADP's CRD is not at hand, but OADP copies this part into a location's spec.
	dpa := manifest[struct {
		Spec struct {
			BackupLocations []struct{ Velero map[string]any }
			Configuration   struct {
				Velero struct {
					DefaultPlugins []string
					CustomPlugins  []corev1.Container
				}
			}
		}
	}](t, "oadp-dpa.yaml").Spec
	location := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "velero.io/v1", "kind": "BackupStorageLocation", "spec": dpa.BackupLocations[0].Velero}}
	location.SetNamespace(v.Namespace)
	location.SetName("oadp")
	cluster.Must(t, v.Client.Create(t.Context(), location, client.DryRunAll, strict))
	if plugins := dpa.Configuration.Velero; slices.Contains(plugins.DefaultPlugins, "hypershift") || plugins.CustomPlugins[0].Image != exampleImage {
		t.Errorf("the DataProtectionApplication loads %+v", plugins)
	}
}

func TestPluginAddAndThePatchAgree(t *testing.T) {
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	deployment := &appsv1.Deployment{}
	pod := func() corev1.PodSpec {
		cluster.Must(t, v.Client.Get(t.Context(), client.ObjectKey{Namespace: v.Namespace, Name: "velero"}, deployment))
		return *deployment.Spec.Template.Spec.DeepCopy()
	}
	patch, err := yaml.YAMLToJSON(read(t, cluster.Root(t), "deploy", "velero-patch.yaml"))
	cluster.Must(t, err)
	patched := func() corev1.PodSpec {
		result := deployment.DeepCopy()
		cluster.Must(t, v.Client.Patch(t.Context(), result, client.RawPatch(types.StrategicMergePatchType, patch), client.DryRunAll, strict))
		result.Spec.Template.Spec.InitContainers[0].SecurityContext = nil // the patch's one addition
		return result.Spec.Template.Spec
	}

	bare := pod()
	byPatch := patched()
	v.CLI(t, "plugin", "add", "--confirm", exampleImage)
	added := pod()
	// With no command of its own, the container runs the image's entrypoint.
	if c := added.InitContainers; len(c) != 1 || c[0].Image != exampleImage || len(c[0].Command)+len(c[0].Args) > 0 || c[0].VolumeMounts[0].MountPath != "/target" {
		t.Fatalf("velero plugin add made %+v", c)
	}
	if diff := cmp.Diff(added, byPatch); diff != "" {
		t.Errorf("(-velero plugin add +patch):\n%s", diff)
	}
	if diff := cmp.Diff(added, patched()); diff != "" {
		t.Errorf("the patch on top of velero plugin add changes:\n%s", diff)
	}
	v.CLI(t, "plugin", "remove", exampleImage)
	if diff := cmp.Diff(bare.InitContainers, pod().InitContainers); diff != "" {
		t.Errorf("after velero plugin remove:\n%s", diff)
	}
}
