package check

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// These were taken under HyperShift's own controllers, with no etcd.
func TestBackupsOfRealClusters(t *testing.T) {
	const folder = "../../../shared/backups"
	if _, err := os.Stat(folder); err != nil {
		t.Skip("there are no real backups beside the checkout")
	}
	for name, want := range map[string][]report.Code{
		"aws-four-pools":         {report.EtcdDataMissing},
		"config-rollout":         {report.EtcdDataMissing, report.PoolRollingOut},
		"image-rollout":          {report.EtcdDataMissing, report.PoolRollingOut},
		"nodes-down-no-machines": {report.EtcdDataMissing, report.MachinesMissing},
		"never-started":          nil,
	} {
		source, err := catalog.Local(filepath.Join(folder, name+".tar.gz"), nil)
		if err != nil {
			t.Fatal(err)
		}
		// Their certificates run out, so they are judged as of the day they were taken.
		result, err := Backup(t.Context(), source, Options{Now: time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)})
		if err != nil {
			t.Fatal(err)
		}
		var got []report.Code
		for _, finding := range result.Clusters[0].Findings {
			got = append(got, finding.Code)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: want %s, got %s: %v", name, want, got, result.Clusters[0].Findings)
		}
	}
}
