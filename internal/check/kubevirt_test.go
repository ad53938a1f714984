package check

import (
	"slices"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestKeptKubeVirtNodesNeedSnapshotsOfTheirDisks(t *testing.T) {
	for method, restorable := range map[string]bool{"NativeSnapshot": true, "PodVolumeBackup": false} {
		s := newSaved(t, fixture.Options{Platform: fixture.KubeVirt})
		s.record(hypershift.Record{Method: hypershift.VolumeSnapshot, KeptKubeVirtNodes: true})
		for i := range s.volumes {
			s.volumes[i].Method = method
		}
		result := s.check(Options{})
		blank := slices.ContainsFunc(result.Clusters[0].Findings, func(f report.Finding) bool { return f.Code == report.NodeDiskMissing })
		if result.OK != restorable || blank == restorable {
			t.Errorf("with %s: %v", method, result.Clusters[0].Findings)
		}
	}
}
