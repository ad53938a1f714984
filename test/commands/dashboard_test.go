//go:build e2e

package commands

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

// testDashboard runs each query of the dashboard. Prometheus must know two clusters: one that is
// protected, and one with no backup, which is held and fenced and whose auto-repair is held.
func testDashboard(t *testing.T, prometheus *cluster.Prometheus) {
	text, err := os.ReadFile(filepath.Join(cluster.Root(t), "deploy", "grafana-dashboard.json"))
	cluster.Must(t, err)
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	cluster.Must(t, json.Unmarshal(text, &dashboard))
	counts := map[string]float64{"Hosted clusters": 2, "No restorable backup": 1, "No working Schedule": 0, "etcd not in the bucket": 0}
	const month = 31 * 24 * 3600
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			values, err := prometheus.Values(target.Expr)
			want, counted := counts[panel.Title]
			// Every figure is a count or a length of time. A larger one is a moment that was taken for an age.
			if err != nil || len(values) == 0 || slices.Min(values) < 0 || slices.Max(values) > month || counted && values[0] != want {
				t.Errorf("panel %q: %s gives %v (%v)", panel.Title, target.Expr, values, err)
			}
		}
		delete(counts, panel.Title)
	}
	if len(counts) > 0 {
		t.Errorf("these panels are missing: %v", counts)
	}
}
