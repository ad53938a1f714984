package protect

import (
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

func (w *world) setMethod(method hypershift.Method) {
	w.must(w.Create(w.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: config.UpstreamName},
		Data:       map[string]string{"etcdBackupMethod": string(method)},
	}))
}

func TestUselessBackupsAreRefused(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*world)
		want   report.Code
	}{
		"volumes, with a node agent": {func(*world) {}, ""},
		"S3, with no node agent":     {func(w *world) { w.useS3(); w.api.Drop(nodeAgent) }, ""},
		"no plugin":                  {func(w *world) { w.bucket.Plugins = nil }, report.PluginMissing},
		"upstream's beside ours": {func(w *world) {
			w.bucket.Plugins = append(w.bucket.Plugins, velerov1.PluginInfo{Name: "hypershift-oadp-plugin/backup-item-action"})
		}, report.PluginConflict},
		"an unavailable location": {func(w *world) {
			w.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Status.Phase = "Unavailable" })
		}, report.LocationUnusable},
		"a read-only location": {func(w *world) {
			w.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Spec.AccessMode = "ReadOnly" })
		}, report.LocationUnusable},
		"volumes, with no node agent": {func(w *world) { w.api.Drop(nodeAgent) }, report.EtcdCannotReachBucket},
		"the method none":             {func(w *world) { w.setMethod(hypershift.NoEtcd) }, report.EtcdCannotReachBucket},
		"HyperShift's snapshot, with a HyperShift that has none": {
			func(w *world) { w.useS3(); w.setMethod(hypershift.EtcdSnapshot) }, report.EtcdCannotReachBucket,
		},
		"a snapshot, with no store for it": {
			func(w *world) { w.setMethod(hypershift.DirectSnapshot) }, report.EtcdCannotReachBucket,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test.change(w)
			for _, work := range []job.Work[*Plan]{
				w.protector("a"), w.protector("--all"), w.protector("yet=none"), w.backer("--all"),
			} {
				plan := w.plan(work)
				var manifests strings.Builder
				w.must(plan.WriteYAML(&manifests))
				w.expect(plan, test.want)
				if (len(plan.Terms()) == 0) != (test.want != "") || test.want != "" && manifests.Len() > 0 {
					t.Errorf("it would %q, and prints %q", plan.Steps, &manifests)
				}
			}
		})
	}
}

func TestAnAnnotationOrAFlagOverrulesTheMethod(t *testing.T) {
	w := newWorld(t)
	w.do(w.noWait("a"))
	s := &w.schedules()[0]
	kube.Annotate(s, hypershift.MethodAnnotation, "None")
	w.must(w.Update(t.Context(), s))
	w.expect(w.plan(w.noWait("a")), report.EtcdCannotReachBucket)

	w.setMethod(hypershift.NoEtcd)
	backer := w.backer("a")
	backer.Method = hypershift.VolumeSnapshot
	w.expect(w.do(backer), "", "a restorable")
	if got := w.backups()[0].Annotations[hypershift.MethodAnnotation]; got != "volumeSnapshot" {
		t.Errorf("the Backup asks for the method %q", got)
	}
}

func TestOneClusterThatCannotBeBackedUpStopsNoSelector(t *testing.T) {
	w := newWorld(t)
	w.useS3()
	w.api.Drop(nodeAgent)
	w.shard("a")
	w.expect(w.plan(w.protector("a b")), report.EtcdCannotReachBucket)
	for _, work := range []job.Work[*Plan]{w.protector("tier=gold"), w.backer("tier=gold")} {
		plan := w.plan(work)
		w.expect(plan, "", "a notRestorable")
		w.shows(plan.DrawPlan, "The plan", "no node agent")
		if len(plan.backups) != 1 || !slices.Equal(keys(plan.backups[0].clusters), []string{"clusters/b"}) {
			t.Errorf("it would take %v", plan.backups)
		}
	}
	if w.expect(w.do(w.noWait("tier=gold")), "", "a notRestorable"); len(w.schedules()) != 1 {
		t.Error("no Schedule was written")
	}
}

func TestWhichStorageLocation(t *testing.T) {
	w := newWorld(t)
	choose := func(name, want string) {
		t.Helper()
		r := w.request("a")
		r.Location = name
		location, err := r.location(t.Context())
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && location.Name != want {
			t.Errorf("asked for %q, got %v and %v, want %q", name, location, err, want)
		}
	}
	w.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Spec.Default = false })
	choose("", "default")
	w.addLocation("far", false)
	choose("", "has velero/default, velero/far")
	choose("far", "far")
	choose("fra", "--storage-location")
	w.addLocation("near", true)
	choose("", "near")
}
