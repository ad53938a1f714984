package protect

import (
	"errors"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestBackupSucceedsOnlyIfEveryClusterIsRestorable(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*world)
		verdict report.Verdict
		says    string
	}{
		"all is well":       {func(*world) {}, report.Restorable, "clusters/a a-"},
		"an object is lost": {func(w *world) { w.breakBackupsOf("a", "root-ca") }, report.NotRestorable, "root-ca"},
		"Velero fails it": {func(w *world) {
			w.archive = func(b *velerov1.Backup, c *fixture.Cluster, all objects) objects {
				if c.Name == "a" {
					b.Status.Phase = velerov1.BackupPhaseFailed
				}
				return all
			}
		}, report.NotRestorable, "is Failed"},
		"the Backup is forbidden": {func(w *world) {
			w.refuse = func(b *velerov1.Backup) error {
				if strings.HasPrefix(b.Name, "a-") {
					return apierrors.NewForbidden(velerov1.Resource("backups"), b.Name, errors.New("by a policy"))
				}
				return nil
			}
		}, Unknown, "by a policy"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test.change(w)
			outcome := w.do(w.backer("tier=gold"))
			w.expect(outcome, "", "a "+string(test.verdict), "b restorable")
			w.shows(outcome.DrawOutcome, test.says)
			if own := outcome.Clusters[1].Findings; own.Count(report.Warning) > 0 {
				t.Errorf("the other cluster has %v", own)
			}
		})
	}
}

func TestABackupThatDoesNotEndInTimeHasNoGoodVerdict(t *testing.T) {
	w := newWorld(t)
	w.archive = func(b *velerov1.Backup, _ *fixture.Cluster, all objects) objects {
		b.Status.Phase = velerov1.BackupPhaseFinalizing
		return all
	}
	work := w.backer("a")
	outcome, err := job.Run(t.Context(), job.Locker{None: true}, work, w.plan(work), 50*time.Millisecond)
	w.must(err)
	w.expect(outcome, "", "a unknown")
	w.shows(outcome.DrawOutcome, "UNKNOWN")
}

func TestABackupThatCannotBeLookedUpIsNotCalledBad(t *testing.T) {
	a := hypershift.Cluster{Unstructured: object(fixture.HyperShiftVersion, "HostedCluster", "clusters", "a")}
	judged := report.Cluster{Namespace: "clusters", Name: "a"}
	for _, test := range []struct {
		added report.Code
		want  report.Verdict
	}{{report.EtcdOutOfReach, Unknown}, {report.SnapshotDamaged, report.NotRestorable}} {
		judged.Findings.Add(test.added, "etcd", "a message", "a remedy")
		got := verdictOn(a, &velerov1.Backup{}, &report.Report{Clusters: []report.Cluster{judged}}, nil)
		if got.Verdict != test.want {
			t.Errorf("with %v the verdict is %s", judged.Findings, got.Verdict)
		}
	}
}

func TestEachBackupIsANewOne(t *testing.T) {
	w := newWorld(t)
	work := w.backer("a")
	work.Keep = 90 * 24 * time.Hour
	w.expect(w.do(work), "", "a restorable")
	w.breakBackupsOf("a", "root-ca")
	w.expect(w.do(work), "", "a notRestorable")
	if all := w.backups(); len(all) != 2 || all[0].Spec.TTL.Duration != work.Keep {
		t.Errorf("the Backups are %v", all)
	}
}

func TestBackupPassesOverAFencedClusterUnlessItIsNamed(t *testing.T) {
	w := newWorld(t)
	w.fence("a")
	outcome := w.do(w.backer("tier=gold"))
	if w.expect(outcome, "", "b restorable"); count(outcome.Findings, report.ClusterFenced) != 1 {
		t.Errorf("the findings are %v", outcome.Findings)
	}
	w.expect(w.do(w.backer("a")), "", "a restorable")
}

func TestBackupOfNoClusterIsNoSuccess(t *testing.T) {
	w := newWorld(t)
	w.expect(w.do(w.backer("tier=glod")), report.NoHostedCluster)
	w.expect(w.do(w.backer("a deleted")), report.NoHostedCluster)
}
