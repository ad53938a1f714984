//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// openShiftPlugin is the file name of OpenShift's plugin, by which Velero runs it after ours.
const openShiftPlugin = "velero-plugins"

// noRegistry stands in for that plugin's ImageStream action on a location that it
// cannot open. It also fails a kind that we do add, for any other plugin's faults.
type noRegistry struct{}

func (noRegistry) AppliesTo() (velero.ResourceSelector, error) {
	return velero.ResourceSelector{IncludedResources: []string{"imagestreams", "networkpolicies"}}, nil
}

func (noRegistry) Execute(runtime.Unstructured, *velerov1.Backup) (runtime.Unstructured, []velero.ResourceIdentifier, error) {
	return nil, nil, errors.New("the registry's Secret is not found")
}

// serveOpenShiftPlugin returns at once, unless Velero started this program as that plugin.
func serveOpenShiftPlugin() {
	if filepath.Base(os.Args[0]) == openShiftPlugin {
		framework.NewServer().RegisterBackupItemAction("openshift.io/imagestream", func(logrus.FieldLogger) (any, error) { return noRegistry{}, nil }).Serve()
		os.Exit(0)
	}
}

func TestAnotherPluginsErrorCostsNothingThatTheClusterNeeds(t *testing.T) {
	t.Parallel()
	api, plugins := cluster.StartAPIServer(t, cluster.APIOptions{}), t.TempDir()
	api.Create(t, yamlObject(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: imagestreams.image.openshift.io},
		spec: {group: image.openshift.io, scope: Namespaced, names: {kind: ImageStream, plural: imagestreams},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`))
	self, err := os.Executable()
	cluster.Must(t, errors.Join(err,
		os.Symlink(self, filepath.Join(plugins, openShiftPlugin)), os.Symlink(cluster.Plugin(t), filepath.Join(plugins, filepath.Base(cluster.Plugin(t))))))
	v := api.StartVelero(t, cluster.VeleroOptions{PluginDir: plugins})
	c := fixture.New(fixture.Options{})
	api.Apply(t, c)
	api.Create(t, yamlObject(t, `{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {name: catalogs, namespace: `+c.ControlPlaneNamespace+`}}`))
	wantRestorable := func(want velerov1.BackupPhase, namespaces ...string) {
		t.Helper()
		backup := v.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: namespaces})).Expect(t, want)
		archive := backup.Archive(t)
		for _, obj := range c.Objects {
			if kind := obj.GetKind(); (strings.Contains(obj.GetAPIVersion(), ".") || kind == "Secret") && obj.GetNamespace() != "" && archive[cluster.KeyOf(obj)] == nil {
				t.Errorf("a backup of %q lacks %s", namespaces, cluster.KeyOf(obj))
			}
		}
		if record := (hostedFleet{c}).record(t, archive, c.Name); record.Backup != backup.Name {
			t.Errorf("the record is %+v", record)
		}
	}

	wantRestorable(velerov1.BackupPhaseCompleted, c.Namespace)
	wantRestorable(velerov1.BackupPhasePartiallyFailed, c.Namespaces()...)
	api.Create(t, yamlObject(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: kas, namespace: `+c.ControlPlaneNamespace+`}, spec: {podSelector: {}}}`))
	wantRestorable(velerov1.BackupPhasePartiallyFailed, c.Namespace)
}

// OADP's controller is not run: this is the Backup that it makes of a NonAdminBackup.
func TestATenantsBackupStaysInTheTenantsNamespace(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	fleet := newEtcdFleet("a").apply(t, v.APIServer)
	spec := &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{fleet.namespace()}}}
	spec.Annotations = map[string]string{"openshift.io/oadp-nab-origin-namespace": fleet.namespace()}
	backup := v.Backup(t, spec).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), fleet.namespace()+"/a cannot be restored", "NonAdminBackup")
	archive := backup.Archive(t)
	if archive[fleet.key("a")] == nil {
		t.Error("the tenant's own HostedCluster is not in the backup")
	}
	for key := range archive {
		if strings.Contains(key, fleet.plane("a")) {
			t.Errorf("the backup holds %s", key)
		}
	}
}
