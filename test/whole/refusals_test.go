//go:build e2e

package whole

import (
	"slices"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// obstacle spoils a first restore. It returns what the error must name, and
// what takes the obstacle away, if it is not in the Restore alone.
type obstacle func(t *testing.T, m *move, backup *cluster.Backup, first *velerov1.RestoreSpec) (missing []string, remove func())

func excluding(resource string, missing func(*move) []string) obstacle {
	return func(_ *testing.T, m *move, _ *cluster.Backup, first *velerov1.RestoreSpec) ([]string, func()) {
		first.ExcludedResources = []string{resource}
		return missing(m), nil
	}
}

func refusing(objects func(*move) []*unstructured.Unstructured) obstacle {
	return func(t *testing.T, m *move, _ *cluster.Backup, _ *velerov1.RestoreSpec) ([]string, func()) {
		return []string{"stays held", objects(m)[0].GetName()}, m.target.Refuse(t, objects(m)...)
	}
}

func firstMachine(m *move) []string { return []string{"stays held", m.names("Machine")[0]} }

// unservedVersion gives the archived AWSMachines a version that the target lacks.
func unservedVersion(t *testing.T, m *move, backup *cluster.Backup, _ *velerov1.RestoreSpec) ([]string, func()) {
	setVersion := func(version string) {
		backup.Rewrite(t, func(_ string, object *unstructured.Unstructured) bool {
			if object.GetKind() == "AWSMachine" {
				object.SetAPIVersion("infrastructure.cluster.x-k8s.io/" + version)
			}
			return true
		})
	}
	setVersion("v1beta9")
	return firstMachine(m), func() { setVersion("v1beta2") }
}

func takenNodePort(t *testing.T, m *move, _ *cluster.Backup, _ *velerov1.RestoreSpec) ([]string, func()) {
	other := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.target.Namespace, Name: "other"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80, NodePort: int32(m.FirstNodePort)}}},
	}
	m.target.Create(t, other)
	return []string{"stays held", "kube-apiserver"}, func() { cluster.Must(t, m.target.Client.Delete(t.Context(), other)) }
}

func TestAClusterStaysHeldUntilARestoreMakesItWhole(t *testing.T) {
	t.Parallel()
	withPlugin := startSource(t)
	without := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	rootCA := func(m *move) []*unstructured.Unstructured {
		return []*unstructured.Unstructured{m.Get("Secret", "root-ca")}
	}
	for name, test := range map[string]struct {
		source   *cluster.Velero
		options  fixture.Options
		obstacle obstacle
		// fix also asks verify --fix to release the cluster.
		fix bool
	}{
		"Machines excluded": {source: withPlugin, obstacle: excluding("machines.cluster.x-k8s.io", firstMachine), fix: true},
		"Machines excluded from a backup without the plugin": {source: without, fix: true, obstacle: excluding("machines.cluster.x-k8s.io", func(m *move) []string {
			return []string{"stays held", m.names("MachineSet")[0]}
		})},
		"a webhook refuses root-ca": {source: withPlugin, obstacle: refusing(rootCA), fix: true},
		"an unserved API version":   {source: withPlugin, obstacle: unservedVersion},
		"a node port is taken":      {source: withPlugin, obstacle: takenNodePort, options: fixture.Options{Publishing: fixture.NodePort}},
		"Agent without its hosts' namespace": {
			source: withPlugin, options: fixture.Options{Platform: fixture.Agent},
			obstacle: func(_ *testing.T, m *move, _ *cluster.Backup, first *velerov1.RestoreSpec) ([]string, func()) {
				first.IncludedNamespaces = m.Namespaces()
				return []string{"stays held", m.AgentNamespace}, nil
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMove(t, test.source, test.options)
			backup := m.backUp(t)
			m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
			first := restoreOf(backup)
			missing, remove := test.obstacle(t, m, backup, &first.Spec)
			m.wantRefused(t, m.target.Restore(t, first), missing...)
			if test.fix {
				expect.Message(t, []string{m.target.Run(t, 1, "verify", m.key(), "--fix")}, missing[1])
				m.wantHeld(t)
			}
			if remove != nil {
				remove()
			}
			m.restore(t, backup)
			m.wantIntact(t)
		})
	}
}

// Velero waits for a terminating namespace before each item, so this one begins
// to terminate when few items are left.
func TestAClusterStaysHeldWhileItsNamespaceTerminates(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{})
	backup := m.backUp(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.ControlPlaneNamespace}}
	m.wantRefused(t, m.interrupted(t, backup, "machines", nil, func() {
		cluster.Must(t, m.target.Client.Delete(t.Context(), namespace))
	}, "--terminating-resource-timeout=3s"), "stays held", "being terminated")

	// The test plays the namespace controller.
	m.manager.Stop()
	for _, object := range m.Objects {
		if object.GetNamespace() == namespace.Name && m.target.Live(t, object) != nil {
			m.target.Patch(t, object, `{"metadata":{"finalizers":null}}`)
			m.target.Delete(t, object)
		}
	}
	cluster.Must(t, m.target.Client.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace))
	namespace.Spec.Finalizers = nil
	cluster.Must(t, m.target.Client.SubResource("finalize").Update(t.Context(), namespace))
	m.manager = m.nodes.Manage(t, m.target.APIServer, model.Options{})
	m.restore(t, backup)
	m.wantIntact(t)
}

func TestABackupWithoutMachineSetsIsNotRestorable(t *testing.T) {
	t.Parallel()
	m := newMove(t, startSource(t), fixture.Options{}, func(c *fixture.Cluster) {
		cluster.Must(t, unstructured.SetNestedField(c.All("PersistentVolume")[0].Object, "Delete", "spec", "persistentVolumeReclaimPolicy"))
	})
	spec := m.Backup()
	spec.Spec.ExcludedResources = []string{"machinesets.cluster.x-k8s.io"}
	lacking, good := m.source.Backup(t, spec), m.backUp(t)
	expect.Message(t, slices.Concat(lacking.Warnings(t), lacking.Failures(t)), "machinesets")
	expect.Message(t, m.errorsOfCheck(t, lacking), "MachinesMissing")
	m.wantCheckToPass(t, good)

	m.startTarget(t, cluster.VeleroOptions{}, model.Options{})
	m.wantRefused(t, m.target.Restore(t, restoreOf(lacking)), "stays held", m.Pools[0].Name)
	// The good backup brings what was missing, but etcd's volume is the first one's.
	m.wantRefused(t, m.target.Restore(t, restoreOf(good)), "data-etcd-0 is in the way")
	m.target.Delete(t, m.All("PersistentVolumeClaim")...)
	m.restore(t, good)
	m.wantIntact(t)
}

var csi = []string{"EnableCSI"}

// newMoveOnCSI is newMove with etcd's volumes on a modelled CSI driver.
func newMoveOnCSI(t *testing.T) (*move, *model.Snapshotter) {
	t.Helper()
	driver := model.StartSnapshotter(t, cluster.Source(t), cluster.Name("csi")+".example.com")
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Features: csi, Intercept: driver.Intercept})
	return newMove(t, source, fixture.Options{}, func(c *fixture.Cluster) { driver.Adopt(c.Objects) }), driver
}

// The CSI driver is modelled, and a volume's handle tells what it was made from.
func TestAClusterStaysHeldWithoutEtcdsVolumes(t *testing.T) {
	t.Parallel()
	m, driver := newMoveOnCSI(t)
	backup := m.source.Backup(t, &velerov1.Backup{Spec: m.Backup().Spec}).Expect(t, velerov1.BackupPhaseCompleted)
	model.StartSnapshotter(t, cluster.Target(t), driver.Driver, m.ControlPlaneNamespace)
	m.startTarget(t, cluster.VeleroOptions{Features: csi}, model.Options{})

	first := restoreOf(backup)
	first.Spec.ExcludedResources = []string{"persistentvolumeclaims"}
	m.wantRefused(t, m.target.Restore(t, first), "stays held", "data-etcd-0")
	m.restore(t, backup)
	m.wantIntact(t)
	volume := &corev1.PersistentVolume{}
	cluster.Eventually(t, func() error {
		name, _, _ := unstructured.NestedString(m.target.Live(t, m.All("PersistentVolumeClaim")[0]).Object, "spec", "volumeName")
		return m.target.Client.Get(t.Context(), client.ObjectKey{Name: name}, volume)
	})
	if got, want := volume.Spec.CSI.VolumeHandle, model.HandleOf(m.ControlPlaneNamespace, "data-etcd-0"); got != want {
		t.Errorf("etcd is on %s, want %s", got, want)
	}
}

// Neither the Backup's filters nor the namespace tell that the volumes are a
// hosted cluster's, and they are restored before anything that does.
func TestEmptyEtcdVolumesAreNoticedInANamespaceMadeBeforehand(t *testing.T) {
	t.Parallel()
	m, _ := newMoveOnCSI(t)
	spec := velerov1.BackupSpec{IncludedNamespaces: []string{m.ControlPlaneNamespace}}
	backup := m.source.Backup(t, &velerov1.Backup{Spec: spec}).Expect(t, velerov1.BackupPhaseCompleted)
	m.startTarget(t, cluster.VeleroOptions{Features: csi}, model.Options{})
	m.target.CreateNamespace(t, m.ControlPlaneNamespace)

	restore := restoreOf(backup)
	restore.Spec.RestorePVs, restore.Spec.ExcludedResources = new(false), []string{"persistentvolumes"}
	m.wantRefused(t, m.target.Restore(t, restore), "stays held", "data-etcd-0 is missing")
}
