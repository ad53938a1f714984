package check

import (
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// csi gives etcd's first claim a CSI snapshot, as Velero archives one.
func (s *saved) csi() {
	kube.Annotate(s.Get("PersistentVolumeClaim", "data-etcd-0"), velerov1.VolumeSnapshotLabel, "snap")
	for _, obj := range []map[string]any{
		{"kind": "VolumeSnapshot", "metadata": map[string]any{"namespace": s.ControlPlaneNamespace, "name": "snap"}, "status": map[string]any{"boundVolumeSnapshotContentName": "content"}},
		{"kind": "VolumeSnapshotContent", "metadata": map[string]any{"name": "content"}},
	} {
		obj["apiVersion"] = "snapshot.storage.k8s.io/v1"
		s.Objects = append(s.Objects, &unstructured.Unstructured{Object: obj})
	}
}

func TestEtcdVolumes(t *testing.T) {
	three := fixture.Options{EtcdMembers: 3}
	missing, deleted := []string{"EtcdDataMissing hosted"}, []string{"EtcdDataMissing hosted", "EtcdSnapshotDeleted data-etcd-0"}
	runScenarios(t, map[string]scenario{
		"no claim":     without("PersistentVolumeClaim", "data-etcd-0", missing...),
		"not captured": {change: func(s *saved) []string { s.volumes = nil; return missing }},
		"skipped":      {change: func(s *saved) []string { s.volumes[0].Skipped = true; return missing }},
		"failed":       {change: func(s *saved) []string { s.volumes[0].Result = "failed"; return missing }},
		"two of three": {three, func(s *saved) []string { s.volumes = s.volumes[:2]; return []string{"EtcdDataPartial hosted"} }},
		"one of three": {three, func(s *saved) []string { s.volumes = s.volumes[:1]; return missing }},
		"CSI":          {change: func(s *saved) []string { s.csi(); return nil }},
		"CSI, no snapshot": {change: func(s *saved) []string {
			s.csi()
			s.Remove("VolumeSnapshot", "snap")
			return deleted
		}},
		"CSI, no content": {change: func(s *saved) []string {
			s.csi()
			s.Remove("VolumeSnapshotContent", "content")
			return deleted
		}},
		"the data mover keeps no snapshot": {change: func(s *saved) []string {
			s.csi()
			s.Remove("VolumeSnapshot", "snap")
			kube.Annotate(s.Get("PersistentVolumeClaim", "data-etcd-0"), velerov1.DataUploadNameAnnotation, "velero/upload")
			return nil
		}},
		"one handle for two clusters": {change: func(s *saved) []string {
			s.add(newSaved(s.t, fixture.Options{Name: "other"}))
			s.volumes[1].PodVolume = s.volumes[0].PodVolume
			return []string{"EtcdSnapshotShared data-etcd-0", "EtcdSnapshotShared data-etcd-0"}
		}},
		"a tarball cannot tell": {change: func(s *saved) []string {
			s.backup = nil
			s.csi()
			return []string{"BackupNotChecked", "EtcdNotChecked hosted"}
		}},
		"a tarball of objects only": {change: func(s *saved) []string {
			s.backup = nil
			s.record(hypershift.Record{Method: hypershift.NoEtcd})
			return append(missing, "BackupNotChecked")
		}},
		"unmanaged": {change: func(s *saved) []string {
			s.volumes = nil
			s.set(s.HostedCluster(), "spec.etcd.managementType", "Unmanaged")
			return []string{"EtcdNotChecked hosted"}
		}},
	})
}

func TestAFolderDoesNotVouchForTheRepository(t *testing.T) {
	expect(t, newSaved(t, fixture.Options{}).checkFully(Options{}), "EtcdNotChecked hosted")
}

func TestEtcdSnapshots(t *testing.T) {
	recorded := func(url func(*saved) string, want ...string) func(*saved) []string {
		return func(s *saved) []string {
			s.record(hypershift.Record{Method: hypershift.EtcdSnapshot, SnapshotURL: url(s)})
			return want
		}
	}
	byUpstream := func(s *saved) {
		s.add(newSaved(s.t, fixture.Options{Name: "other"}))
		for _, cluster := range s.All("HostedCluster") {
			cluster.SetAnnotations(map[string]string{hypershift.UpstreamSnapshotAnnotation: "s3://bucket/backups/nightly/etcd-backup/1.db"})
		}
	}
	runScenarios(t, map[string]scenario{
		"a folder has it": {change: recorded((*saved).snapshotURL)},
		"a folder lacks it": {change: func(s *saved) []string {
			s.snapshot = nil
			return recorded((*saved).snapshotURL, "EtcdOutOfReach hosted")(s)
		}},
		"a folder has part of it": {change: func(s *saved) []string {
			s.record(hypershift.Record{Method: hypershift.DirectSnapshot, SnapshotURL: s.snapshotURL(), Snapshot: &hypershift.Snapshot{Size: 99}})
			return []string{"SnapshotDamaged hosted"}
		}},
		"a tarball cannot tell": {change: func(s *saved) []string {
			s.backup = nil
			return recorded((*saved).snapshotURL, "BackupNotChecked", "EtcdNotChecked hosted")(s)
		}},
		"three members": {fixture.Options{EtcdMembers: 3}, recorded((*saved).snapshotURL)},
		"three members, and nothing to fill them by": {fixture.Options{EtcdMembers: 3}, func(s *saved) []string {
			s.Remove("StatefulSet", "etcd")
			for _, pod := range []string{"etcd-0", "etcd-1", "etcd-2"} {
				s.Remove("Pod", pod)
			}
			return recorded((*saved).snapshotURL, "EtcdSplitBrainRisk hosted")(s)
		}},
		"upstream's is of a first cluster that the backup lacks": {change: func(s *saved) []string {
			s.HostedCluster().SetAnnotations(map[string]string{hypershift.UpstreamSnapshotAnnotation: "s3://bucket/backups/nightly/etcd-backup/1.db"})
			s.backup.Spec.IncludedNamespaces = []string{s.Namespace, s.Namespace + "-gone", s.ControlPlaneNamespace}
			return []string{"EtcdSnapshotShared hosted", "HashInputsNotChecked hosted"}
		}},
		"taking it failed": {change: recorded(func(*saved) string { return "" }, "EtcdDataMissing hosted")},
		"another's folder": {change: recorded(func(s *saved) string { return strings.Replace(s.snapshotURL(), "hosted", "other", 1) }, "EtcdSnapshotUnusable hosted")},
		"upstream's is of the first cluster": {change: func(s *saved) []string {
			byUpstream(s)
			return []string{"EtcdSnapshotShared other", "HashInputsNotChecked hosted", "HashInputsNotChecked other"}
		}},
		"upstream's in a tarball may be of either": {change: func(s *saved) []string {
			byUpstream(s)
			s.backup = nil
			return []string{"EtcdSnapshotShared other", "EtcdSnapshotShared hosted", "HashInputsNotChecked hosted", "HashInputsNotChecked other", "BackupNotChecked"}
		}},
	})
}

func TestDeepNeverPassesWhatItDidNotRead(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	expect(t, s.check(Options{Deep: true}), "SnapshotUnreadable hosted")
	expect(t, s.check(Options{Deep: true, Snapshot: strings.NewReader("half a snapshot")}), "SnapshotDamaged hosted")
}
