//go:build e2e

package nodes

import (
	"fmt"
	"slices"
	"strings"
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

var byVolumes = map[string]string{"hcp-dr.github.io/etcd-backup-method": "volumeSnapshot"}

func kubeVirt() *fixture.Cluster {
	return fixture.New(fixture.Options{Namespace: cluster.Name("clusters"), Platform: fixture.KubeVirt})
}

// startWithCSI is startRecovery for a KubeVirt cluster whose volumes can be snapshotted.
func startWithCSI(t *testing.T, onSource cluster.VeleroOptions) *recovery {
	t.Helper()
	hosted := kubeVirt()
	driver := model.StartSnapshotter(t, cluster.Source(t), hosted.Namespace+".example.com")
	model.StartSnapshotter(t, cluster.Target(t), driver.Driver, hosted.ControlPlaneNamespace)
	driver.Adopt(hosted.Objects)
	features := []string{"EnableCSI"}
	onSource.Features, onSource.Intercept = features, driver.Intercept
	source := cluster.Source(t).StartVelero(t, onSource)
	return startRecovery(t, source, cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Features: features, Prefix: source.Prefix}), hosted)
}

// nodeParts returns the objects of the fixture's nodes, and its image cache.
func nodeParts(hosted *fixture.Cluster) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(hosted.Objects), func(obj *unstructured.Unstructured) bool { return !expect.IsKubeVirtNode(obj) })
}

func (r *recovery) wantNewNodes(t *testing.T, backup *cluster.Backup) {
	t.Helper()
	expect.Message(t, strings.Split(r.target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted).Log(t), "\n"), "which a restore replaces")
	r.manager.AwaitNodes(t)
	for _, part := range nodeParts(r.hosted) {
		if r.target.Live(t, part) != nil {
			t.Errorf("%s %s came back", part.GetKind(), part.GetName())
		}
	}
	if launched := r.nodes.Launched(); len(launched) != 2 || r.target.Live(t, r.hosted.Get("PersistentVolumeClaim", fixture.GuestDataDisk)) == nil {
		t.Errorf("want two new nodes and the guest's data disk; launched %q", launched)
	}
	r.verify(t, "--wait --timeout=1m", 0, "NodesReplacedOnPurpose")
}

func (r *recovery) wantSameNodes(t *testing.T, backup *cluster.Backup) {
	t.Helper()
	r.target.Restore(t, restoreOf(backup)).Expect(t, velerov1.RestorePhaseCompleted)
	r.manager.AwaitNodes(t)
	r.nodes.ExpectUntouched(t)
	for _, part := range nodeParts(r.hosted) {
		if found := r.target.Live(t, part); found == nil || strings.Contains(fmt.Sprint(found.GetAnnotations()), "hcp-dr.github.io/") {
			t.Fatalf("%s %s came back as %v", part.GetKind(), part.GetName(), found)
		}
	}
}

func TestKubeVirtNodesAreReplacedByDefault(t *testing.T) {
	t.Parallel()
	r := startWithCSI(t, cluster.VeleroOptions{})
	expect.Message(t, r.backUp(t).Warnings(t), "although they are left out", "--include-resources hostedclusters")

	// The warning's remedy, of which one root disk without the label is the test.
	spec := r.hosted.Backup()
	spec.Annotations, spec.Spec.IncludedResources = byVolumes, []string{"hostedclusters.hypershift.openshift.io"}
	backup := r.source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	volumes := fmt.Sprint(backup.Volumes(t))
	if warnings := backup.Warnings(t); len(warnings) > 0 || strings.Contains(volumes, "-rhcos") || !strings.Contains(volumes, fixture.GuestDataDisk) {
		t.Errorf("warnings %q, volumes %s", warnings, volumes)
	}
	expect.Message(t, strings.Split(backup.Log(t), "\n"), "which a restore replaces")
	r.run(t, r.source, "check "+backup.Name, 0, "KubeVirtNodesReplaced")
	r.wantNewNodes(t, backup)
}

// Earlier releases and upstream's plugin archived the VMs without their disks.
func TestVMsWithoutTheirDisksDoNotComeBack(t *testing.T) {
	t.Parallel()
	r := startWithCSI(t, cluster.VeleroOptions{NoPlugin: true})
	backup := r.backUp(t)
	backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		return obj.GetLabels()[fixture.BootImageKey] == ""
	})
	if vms := backup.Archive(t).Keys("virtualmachines."); len(vms) != 2 {
		t.Fatalf("the archive has the VMs %q", vms)
	}
	r.wantNewNodes(t, backup)
}

func TestKubeVirtNodesAreKeptWithTheSetting(t *testing.T) {
	t.Parallel()
	r := startWithCSI(t, cluster.VeleroOptions{})
	r.source.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.source.Namespace, Name: "hypershift-oadp-plugin-config"},
		Data:       map[string]string{"keepKubeVirtNodes": "true"},
	})
	spec := r.hosted.Backup()
	spec.Annotations, spec.Spec.IncludedResources = byVolumes, []string{"hostedclusters.hypershift.openshift.io"}
	backup := r.source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	if warnings := backup.Warnings(t); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}

	noVolumes := restoreOf(backup)
	noVolumes.Spec.ExcludedResources = []string{"persistentvolumeclaims"}
	r.target.Restore(t, noVolumes).Expect(t, velerov1.RestorePhasePartiallyFailed)
	if r.target.Live(t, r.hosted.All("VirtualMachine")[0]) != nil {
		t.Error("a VM came back without its disk")
	}

	r.wantSameNodes(t, backup)
	for _, vm := range r.hosted.All("VirtualMachine") {
		disk := vm.GetName() + "-rhcos"
		var claim corev1.PersistentVolumeClaim
		var volume corev1.PersistentVolume
		cluster.Eventually(t, func() error {
			cluster.Must(t, r.target.Client.Get(t.Context(), client.ObjectKey{Namespace: vm.GetNamespace(), Name: disk}, &claim))
			return r.target.Client.Get(t.Context(), client.ObjectKey{Name: claim.Spec.VolumeName}, &volume)
		})
		if volume.Spec.CSI.VolumeHandle != model.HandleOf(vm.GetNamespace(), disk) || claim.Annotations["cdi.kubevirt.io/storage.populatedFor"] != disk {
			t.Errorf("%s is on %s, with %v", disk, volume.Spec.CSI.VolumeHandle, claim.Annotations)
		}
	}
}

func TestVMsOnExternalInfrastructureKeepTheirMachines(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	r := startRecovery(t, source, target, kubeVirt().MoveVMsOut())
	r.wantSameNodes(t, r.backUp(t))
}
