package scope

import (
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

func TestIsNeighbour(t *testing.T) {
	for _, tc := range []struct {
		backup, restore, exclude string
		archived, want           bool
	}{
		{backup: "*"},
		{backup: "clusters"},
		{backup: "clusters clusters-b"},
		{backup: "clusters clusters-*"},
		{backup: "clusters clusters-a", want: true},
		{backup: "clusters clusters-a", restore: "clusters clusters-b", want: true},
		{backup: "clusters clusters-inventory", archived: true},
		{backup: "clusters other other-a"},
		{backup: "*", restore: "clusters clusters-a", archived: true, want: true},
		{backup: "*", restore: "clusters *-a", want: true},
		{backup: "*", restore: "clusters shop-*"},
		{backup: "*", exclude: "clusters-?", want: true},
	} {
		r := NewRestore(
			&velerov1.Restore{Spec: velerov1.RestoreSpec{IncludedNamespaces: strings.Fields(tc.restore), ExcludedNamespaces: strings.Fields(tc.exclude)}},
			&velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: strings.Fields(tc.backup)}})
		if got, byPlane := r.IsNeighbour("clusters", "clusters-b", tc.archived), r.IsNeighbourPlane("clusters-b", tc.archived); got != tc.want || byPlane != tc.want {
			t.Errorf("%+v: clusters/b is a neighbour: %v, and by its control plane alone: %v", tc, got, byPlane)
		}
	}
}

func TestBackupIsFor(t *testing.T) {
	taken := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	for name, tc := range map[string]struct {
		backup         string
		byLabel, newer bool
		labels         map[string]string
		passedOver     bool
	}{
		"in a backup of all":          {backup: "*"},
		"outside the backup":          {backup: "shop", passedOver: true},
		"selected by label":           {backup: "clusters", byLabel: true, labels: map[string]string{"backup": "nightly"}},
		"not selected by label":       {backup: "clusters", byLabel: true, passedOver: true},
		"newer than the backup":       {backup: "*", newer: true, passedOver: true},
		"newer, but named":            {backup: "clusters clusters-b", newer: true},
		"newer, and from this backup": {backup: "*", newer: true, labels: map[string]string{velerov1.BackupNameLabel: "nightly"}},
		"newer, and from another":     {backup: "*", newer: true, labels: map[string]string{velerov1.BackupNameLabel: "weekly"}, passedOver: true},
	} {
		backup := &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}
		backup.Spec.IncludedNamespaces, backup.Status.StartTimestamp = strings.Fields(tc.backup), &metav1.Time{Time: taken}
		if tc.byLabel {
			backup.Spec.OrLabelSelectors = []*metav1.LabelSelector{{MatchLabels: map[string]string{"backup": "nightly"}}}
		}
		cluster := hypershift.Cluster{Unstructured: &unstructured.Unstructured{}}
		cluster.SetNamespace("clusters")
		cluster.SetName("b")
		cluster.SetLabels(tc.labels)
		cluster.SetCreationTimestamp(metav1.NewTime(taken.Add(-time.Hour)))
		if tc.newer {
			cluster.SetCreationTimestamp(metav1.NewTime(taken.Add(time.Hour)))
		}
		if got := NewRestore(&velerov1.Restore{}, backup).BackupIsFor(cluster); got == tc.passedOver {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
