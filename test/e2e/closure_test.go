//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// wantArchived fails unless the archive holds all of c that a backup must add.
func wantArchived(t *testing.T, archive cluster.Archive, c *fixture.Cluster) {
	t.Helper()
	for _, obj := range c.Objects {
		claim, _, _ := unstructured.NestedString(obj.Object, "spec", "claimRef", "name")
		bootVolume := claim == fixture.BootImageCache || strings.HasSuffix(claim, "-rhcos")
		if archive[cluster.KeyOf(obj)] == nil && !expect.IsKubeVirtNode(obj) && !bootVolume && obj.GetKind() != "VirtualMachineInstance" && obj.GetKind() != "StorageClass" {
			t.Errorf("the archive lacks %s", cluster.KeyOf(obj))
		}
	}
}

func TestBackupHoldsTheWholeClusterWhateverItsFilters(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	shared := cluster.Name("clusters")
	nightly := &metav1.LabelSelector{MatchLabels: map[string]string{"backup": shared}}
	a := fixture.New(fixture.Options{Namespace: shared, Name: "prod-a", Labels: nightly.MatchLabels})
	b := fixture.New(fixture.Options{Namespace: shared, Name: "prod-b", Labels: nightly.MatchLabels})
	other := fixture.New(fixture.Options{Namespace: shared, Name: "test"})
	velero.Apply(t, a, b, other)
	in := `metadata: {namespace: ` + a.ControlPlaneNamespace + `, name: transient}`
	transient := []*unstructured.Unstructured{
		yamlObject(t, `{apiVersion: v1, kind: Event, `+in+`, involvedObject: {namespace: `+a.ControlPlaneNamespace+`}}`),
		yamlObject(t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, `+in+`}`),
		yamlObject(t, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, `+in+`, addressType: IPv4}`),
	}
	for _, obj := range transient {
		velero.Create(t, obj)
	}
	velero.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: velero.Namespace, Name: "narrow"},
		Data:       map[string]string{"policy": "version: v1\nincludeExcludePolicy:\n  includedNamespaceScopedResources: [hostedclusters]\n"},
	})

	type filters struct {
		spec      velerov1.BackupSpec
		want      []*fixture.Cluster
		transient bool
	}
	cases := map[string]filters{
		"a label":              {spec: velerov1.BackupSpec{IncludedNamespaces: []string{shared}, LabelSelector: nightly}, want: []*fixture.Cluster{a, b}},
		"a label in *":         {spec: velerov1.BackupSpec{IncludedNamespaces: []string{"*"}, LabelSelector: nightly}, want: []*fixture.Cluster{a, b}},
		"the shared namespace": {spec: velerov1.BackupSpec{IncludedNamespaces: []string{shared}}, want: []*fixture.Cluster{a, b, other}},
		"a resource list":      {spec: velerov1.BackupSpec{IncludedNamespaces: a.Namespaces(), IncludedResources: []string{"hostedclusters", "cm"}}, want: []*fixture.Cluster{a}},
		"a control plane":      {spec: velerov1.BackupSpec{IncludedNamespaces: []string{b.ControlPlaneNamespace}}, want: []*fixture.Cluster{b}},
	}
	// Velero 1.14 refuses both of these before any plugin runs.
	if velero.Version != cluster.Velero114 {
		cases["a glob"] = filters{spec: velerov1.BackupSpec{IncludedNamespaces: []string{shared, shared + "-prod-*"}}, want: []*fixture.Cluster{a, b}, transient: true}
		policy := &corev1.TypedLocalObjectReference{Kind: "configmap", Name: "narrow"}
		cases["a resource policy"] = filters{spec: velerov1.BackupSpec{IncludedNamespaces: a.Namespaces(), ResourcePolicy: policy}, want: []*fixture.Cluster{a}}
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			backup := velero.Backup(t, objectsOnly(tc.spec)).Expect(t, velerov1.BackupPhaseCompleted)
			if warnings := backup.Warnings(t); len(warnings) > 0 {
				t.Errorf("warnings: %q", warnings)
			}
			archive := backup.Archive(t)
			for _, c := range []*fixture.Cluster{a, b, other} {
				archived := archive[cluster.KeyOf(c.HostedCluster())]
				tagged := archived != nil && archived.GetAnnotations()[restoredFromBackup] == "true"
				if wanted := slices.Contains(tc.want, c); wanted && tagged {
					wantArchived(t, archive, c)
				} else if wanted || tagged || archive[cluster.KeyOf(c.Get("Secret", c.Pools[0].Token))] != nil {
					t.Errorf("%s is wanted: %v, and tagged: %v, or its control plane is there", c.Name, wanted, tagged)
				}
			}
			for _, obj := range transient {
				if archive[cluster.KeyOf(obj)] != nil && !tc.transient {
					t.Errorf("%s was added", cluster.KeyOf(obj))
				}
			}
		})
	}

	t.Run("exclusions win and are warned of, and a missing reference is an error", func(t *testing.T) {
		velero.Patch(t, a.Get("Secret", "prod-a-ssh-key"), `{"metadata":{"labels":{"velero.io/exclude-from-backup":"true"}}}`)
		cluster.Must(t, velero.Client.Delete(t.Context(), b.Get("ConfigMap", "prod-b-trust-bundle").DeepCopy()))
		backup := velero.Backup(t, objectsOnly(velerov1.BackupSpec{
			IncludedNamespaces: []string{shared}, LabelSelector: nightly, ExcludedResources: []string{"pdb", "po"},
		})).Expect(t, velerov1.BackupPhasePartiallyFailed)
		archive, warnings := backup.Archive(t), backup.Warnings(t)
		if got := slices.Concat(archive.Keys("pod"), archive.Keys(cluster.KeyOf(a.Get("Secret", "prod-a-ssh-key")))); len(got) > 0 {
			t.Errorf("excluded, yet archived: %q", got)
		}
		expect.Message(t, warnings, "prod-a-ssh-key", "velero.io/exclude-from-backup")
		expect.Message(t, warnings, "needs poddisruptionbudgets.policy "+b.ControlPlaneNamespace)
		expect.Message(t, backup.Errors(t), "spec.additionalTrustBundle", "prod-b-trust-bundle is missing")
		expect.Message(t, backup.Errors(t), "spec.sshKey", "prod-a-ssh-key is missing")
	})
}

// No VolumeSnapshotClass serves the volume's driver, so Velero's CSI action fails.
func TestABadVolumeDoesNotCostTheBackupItsHostedCluster(t *testing.T) {
	t.Parallel()
	velero := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Features: []string{"EnableCSI"}})
	c := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
	broken := yamlObject(t, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: `+c.Namespace+`}, provisioner: broken.example.com}`)
	c.Objects = append(c.Objects, broken)
	for _, obj := range slices.Concat(c.All("PersistentVolumeClaim"), c.All("PersistentVolume")) {
		cluster.Must(t, unstructured.SetNestedField(obj.Object, broken.GetName(), "spec", "storageClassName"))
	}
	velero.Apply(t, c)
	backup := velero.Backup(t, objectsOnly(velerov1.BackupSpec{IncludedNamespaces: []string{c.Namespace}})).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), "data-etcd-0", "olumeSnapshotClass")
	// What HyperShift makes again is added after the volumes, and is lost with them.
	c.Objects = slices.DeleteFunc(c.Objects, func(obj *unstructured.Unstructured) bool {
		return slices.Contains([]string{"Pod", "PersistentVolume", "PersistentVolumeClaim", "Deployment", "ReplicaSet", "ServiceAccount"}, obj.GetKind())
	})
	archive := backup.Archive(t)
	wantArchived(t, archive, c)
	if archived := archive[cluster.KeyOf(c.HostedCluster())]; archived != nil && archived.GetAnnotations()[restoredFromBackup] != "true" {
		t.Errorf("the HostedCluster was archived with %v", archived.GetAnnotations())
	}
}
