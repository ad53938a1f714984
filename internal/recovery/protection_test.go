package recovery

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestAClusterThatIsBackSaysIfItIsNotProtected(t *testing.T) {
	type here struct {
		schedule *velerov1.Schedule
		location *velerov1.BackupStorageLocation
		restored *velerov1.Backup
	}
	const asBefore = " protect clusters/hosted --every 15m --keep 3d`"
	for name, test := range map[string]struct {
		change      func(here)
		says, after string
	}{
		"protected as before": {change: func(here) {}},
		"a paused Schedule":   {func(h here) { h.schedule.Spec.Paused = true }, "no Schedule backs it up", asBefore},
		"a Schedule for others": {
			func(h here) { h.schedule.Spec.Template.IncludedNamespaces = []string{"shop"} }, "no Schedule backs it up", asBefore,
		},
		"a read-only location": {func(h here) { h.location.Spec.AccessMode = "ReadOnly" }, "is read-only", asBefore},
		"no such location": {
			func(h here) { h.schedule.Spec.Template.StorageLocation = "far" }, "no storage location", asBefore,
		},
		"objects only": {
			func(h here) { kube.Annotate(h.schedule, hypershift.MethodAnnotation, "none") }, "no etcd data", asBefore,
		},
		"less often": {func(h here) { h.schedule.Spec.Schedule = "@daily" }, "only every 1d", asBefore},
		"kept for less long": {
			func(h here) { h.schedule.Spec.Template.TTL.Duration = 2 * time.Hour }, "keeps them only for 2h", asBefore,
		},
		"moved, by a backup of no Schedule": {
			func(h here) { h.schedule.Spec.Paused, h.restored.Name = true, "earlier" }, "no Schedule", asBefore,
		},
		"never under protect": {
			func(h here) { h.schedule.Spec.Paused, h.restored.Annotations = true, nil },
			"no Schedule", " protect clusters/hosted`",
		},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{})
			s := newSite(t, "west", hosted, true)
			named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "velero", Name: name} }
			h := here{
				&velerov1.Schedule{ObjectMeta: named("all"), Spec: velerov1.ScheduleSpec{Schedule: "*/15 * * * *"}},
				&velerov1.BackupStorageLocation{ObjectMeta: named("default")},
				&velerov1.Backup{ObjectMeta: named("restored")},
			}
			h.location.Status.Phase, h.restored.Spec.TTL.Duration = velerov1.BackupStorageLocationPhaseAvailable, 72*time.Hour
			kube.Annotate(h.restored, hypershift.EveryAnnotation, "15m")
			test.change(h)
			for _, obj := range []client.Object{h.schedule, h.location, h.restored} {
				s.must(s.api.Create(t.Context(), obj))
			}

			c := s.followRestore(hosted)
			if expect(t, c, Released); len(c.Findings) != min(1, len(test.says)) {
				t.Fatalf("the findings are %v", c.Findings)
			}
			for _, f := range c.Findings {
				if f.Code != report.NotProtected || !strings.Contains(f.Message, test.says) ||
					!strings.HasSuffix(f.Remedy, test.after) {
					t.Errorf("%s: %s; %s", f.Code, f.Message, f.Remedy)
				}
			}
		})
	}
}

// followRestore follows a Restore that has completed, of a cluster that is there.
func (s *site) followRestore(hosted *fixture.Cluster) *Cluster {
	c, r := newCluster(idOf(hosted)), s.restorer()
	c.Verdict, r.NoWait = Planned, true
	c.restore = &velerov1.Restore{
		ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "back"}, Spec: velerov1.RestoreSpec{BackupName: "restored"},
		Status: velerov1.RestoreStatus{Phase: velerov1.RestorePhaseCompleted},
	}
	r.Follow(s.t.Context(), newResult(nil, c))
	return c
}

func TestProtectionThatCannotBeReadIsNotTakenForGranted(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	s := newSite(t, "west", hosted, true)
	s.Velero.Client = unlistable{s.Velero.Client}
	if c := s.followRestore(hosted); len(c.Findings) != 1 || !strings.Contains(c.Findings[0].Message, "may not be protected") {
		t.Errorf("the findings are %v", c.Findings)
	}
}

type unlistable struct{ client.Client }

func (unlistable) List(context.Context, client.ObjectList, ...client.ListOption) error {
	return errors.New("forbidden")
}
