//go:build e2e

package ship

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// kustomize builds a copy of deploy, in whose kustomization each old text is replaced by the new one after it.
func kustomize(t *testing.T, oldAndNew ...string) string {
	dir := t.TempDir()
	cluster.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(cluster.Root(t), "deploy"))))
	edited := strings.NewReplacer(oldAndNew...).Replace(string(read(t, dir, "kustomization.yaml")))
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(edited), 0o644))
	return output(t, kubectl(t, "kustomize", dir))
}

type built struct {
	metav1.PartialObjectMetadata `json:",inline"`
	Subjects                     []rbacv1.Subject  `json:"subjects"`
	Data                         map[string]string `json:"data"`
}

func objectsIn(t *testing.T, stream string) (objects []built) {
	for document := range strings.SplitSeq(stream, "\n---\n") {
		var object built
		cluster.Must(t, yaml.Unmarshal([]byte(document), &object))
		objects = append(objects, object)
	}
	return objects
}

func TestTheKustomizationAppliesNoSample(t *testing.T) {
	var kinds []string
	for _, object := range objectsIn(t, kustomize(t)) {
		kinds = append(kinds, object.Kind)
		if dashboard := read(t, cluster.Root(t), "deploy", "grafana-dashboard.json"); object.Kind == "ConfigMap" &&
			object.Data["grafana-dashboard.json"] != string(dashboard) {
			t.Errorf("ConfigMap %s lacks the dashboard", object.Name)
		}
	}
	slices.Sort(kinds)
	want := "ClusterRole ClusterRoleBinding ConfigMap Deployment PrometheusRule Role RoleBinding Service ServiceAccount ServiceMonitor"
	if diff := cmp.Diff(strings.Fields(want), kinds); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestImageAndNamespaceAreSetOnce(t *testing.T) {
	name, _, _ := strings.Cut(exampleImage, ":")
	stream := kustomize(t, "namespace: openshift-adp", "namespace: mine", "newName: "+name, "newName: mirror.example.com/plugin",
		"newTag: v0.1.0", "newTag: v9", "# - check-cronjob.yaml", "- check-cronjob.yaml")
	if strings.Contains(stream, "openshift-adp") || strings.Contains(stream, name) || strings.Count(stream, "image: mirror.example.com/plugin:v9\n") != 2 {
		t.Errorf("want only the new namespace, and the new image in both Pods:\n%s", stream)
	}
	for _, object := range objectsIn(t, stream) {
		if (object.Namespace == "mine") == strings.HasPrefix(object.Kind, "Cluster") {
			t.Errorf("%s %s is in namespace %q", object.Kind, object.Name, object.Namespace)
		}
		subject := rbacv1.Subject{Kind: "ServiceAccount", Namespace: "mine", Name: object.Name}
		if strings.HasSuffix(object.Kind, "Binding") && !slices.Equal(object.Subjects, []rbacv1.Subject{subject}) {
			t.Errorf("%s %s is for %+v", object.Kind, object.Name, object.Subjects)
		}
	}
}
