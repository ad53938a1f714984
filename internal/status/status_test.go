package status

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestARowSaysHowAClusterStands(t *testing.T) {
	const minute, hour = time.Minute, time.Hour
	ours := func(s *velerov1.Schedule) { kube.Label(s, hypershift.ProtectLabel, "true") }
	for name, tc := range map[string]struct {
		given func(f *fleet, a *fixture.Cluster)
		// says is on the page of the one cluster.
		row, says string
		// covered and interval are also the monitor's metrics.
		covered, exitsOne bool
		interval          time.Duration
	}{
		"protected": {
			given: func(f *fleet, a *fixture.Cluster) { f.protect(a) },
			row:   "10m old|10m|in 50m|protected", covered: true, interval: hour,
		},
		"nothing": {given: func(*fleet, *fixture.Cluster) {}, row: "none|-|-|NO BACKUP, no Schedule", exitsOne: true},
		"a paused Schedule": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a, func(s *velerov1.Schedule) { s.Spec.Paused = true })
				f.backUp("b", hour, a, by("s"))
			},
			row: "60m old|60m|-|no Schedule",
		},
		"a Schedule that has not run": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a)
				f.backUp("by-hand", hour, a)
			},
			row: "60m old|60m|in 50m|Schedule not yet run", interval: hour,
		},
		"made after the last backup of the fleet": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.createdAgo(a, minute)
				f.schedule("s", "1h", a, func(s *velerov1.Schedule) { s.Spec.Template.IncludedNamespaces = []string{"*"} })
				f.backUpOthers("b", hour, "*", by("s"))
			},
			row: "none|-|in 50m|NO BACKUP, Schedule not yet run", interval: hour, exitsOne: true,
		},
		"a good backup by hand hides no failing Schedule": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a)
				f.backUp("by-hand", minute*20, a)
				f.backUp("b", hour, broken(called("a")), by("s"))
			},
			row: "20m old|20m|-|Schedule is failing", interval: hour,
		},
		"nor does it hide one that works": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a)
				f.backUp("by-hand", minute*20, a)
				f.backUp("b", hour, a, by("s"))
			},
			row: "20m old|60m|in 50m|protected", covered: true, interval: hour,
		},
		"the Schedule's last backup failed": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.backUp("b", minute, a, by("a"), in(velerov1.BackupPhaseFailed))
			},
			row: "10m old|10m|-|Schedule is failing", interval: hour,
		},
		"one that runs or is being deleted is no failure": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.backUp("b", minute, a, by("a"), in(velerov1.BackupPhaseInProgress))
				f.backUp("c", 2*minute, a, by("a"), in(velerov1.BackupPhaseDeleting))
			},
			row: "10m old|10m|under way|protected", covered: true, interval: hour,
		},
		"someone else's useless Schedule sets no interval": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("daily", "24h", a)
				f.backUp("b", 20*hour, a, by("daily"))
				f.schedule("hourly", "1h", a)
				f.backUp("c", hour, broken(called("a")), by("hourly"))
			},
			row: "20h old|20h|in 23h|protected", covered: true, interval: day,
		},
		"our own failing Schedule does": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("daily", "24h", a)
				f.backUp("b", 20*hour, a, by("daily"))
				f.schedule("hourly", "1h", a, ours)
				f.backUp("c", hour, broken(called("a")), by("hourly"))
			},
			row: "20h old|20h|in 23h|overdue, Schedule is failing", covered: true, interval: hour,
		},
		"Velero has stopped": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a, func(s *velerov1.Schedule) { s.Status.LastBackup = f.ago(121 * minute) })
				f.backUp("b", 121*minute, a, by("s"))
			},
			row: "121m old|121m|61m late|overdue, Schedule is failing", interval: hour,
		},
		"a backup by hand hides no Schedule that has stopped": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a, func(s *velerov1.Schedule) { s.Status.LastBackup = f.ago(3 * day) })
				f.backUp("b", 3*day, a, by("s"))
				f.backUp("by-hand", 20*minute, a)
			},
			row: "20m old|3d|2d23h late|Schedule is failing", interval: hour,
		},
		"its location has become read-only": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.changeLocation(func(l *velerov1.BackupStorageLocation) { l.Spec.AccessMode = "ReadOnly" })
			},
			row: "10m old|10m|-|Schedule is failing", interval: hour, says: "velero/default is read-only",
		},
		"restored, and the Schedule's backups are the old management cluster's": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.createdAgo(a, minute)
			},
			row: "10m old|10m|in 50m|Schedule not yet run", interval: hour,
		},
		"labelled, or unfenced, since the last backup of the fleet": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a, func(s *velerov1.Schedule) {
					s.Spec.Template.LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "gold"}}
				})
				f.backUp("earlier", 70*minute, a, by("s"))
				f.backUpOthers("b", 10*minute, "*", by("s"))
				f.api.Change(a.HostedCluster(), func(live *unstructured.Unstructured) { kube.Label(live, "tier", "gold") })
			},
			row: "70m old|70m|in 50m|Schedule not yet run", interval: hour,
		},
		"missing from a backup that had no reason to leave it out": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.backUpOthers("b", minute, "*", by("a"))
			},
			row: "10m old|10m|-|Schedule is failing", interval: hour,
		},
		"kept for less than the interval": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "240h", a)
				f.backUp("b", 3*day, a, by("s"))
			},
			row: "3d old|3d|in 9d|expires before next backup", covered: true, interval: 10 * day,
		},
		"its snapshot is gone": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.bucket.Put(snapshotOf("a-last", a), nil)
			},
			row: "none|-|-|NO BACKUP, Schedule is failing", interval: hour, exitsOne: true,
		},
		"its snapshot cannot be looked up": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.bucket.Deny(snapshotOf("a-last", a))
			},
			row: "unknown|-|-|BACKUP NOT READ, Schedule is failing", interval: hour, exitsOne: true,
		},
		"etcd had no quorum": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.schedule("s", "1h", a)
				f.backUpVolumes("b", 10*minute, withoutQuorum(a), by("s"))
			},
			row: "10m old|10m|in 50m|taken without quorum", covered: true, interval: hour,
		},
		"held, and being restored": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.annotate(a.HostedCluster(), hypershift.HoldAnnotation, `{"v":1}`)
				f.restore(a, velerov1.RestorePhaseInProgress)
			},
			row: "10m old|10m|in 50m|held, being restored", covered: true, interval: hour,
		},
		"restored earlier": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.protect(a)
				f.restore(a, velerov1.RestorePhaseCompleted)
			},
			row: "10m old|10m|in 50m|protected", covered: true, interval: hour,
		},
		"a fenced copy needs no Schedule": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.backUp("b", 3*day, a)
				f.fence(a, fence.Move, "true")
			},
			row: "3d old|3d|-|fenced by move",
		},
		"unless something has started it again": {
			given: func(f *fleet, a *fixture.Cluster) {
				f.backUp("b", 3*day, a)
				f.fence(a, fence.Manual, "")
			},
			row: "3d old|3d|-|FENCE BROKEN, no Schedule, fenced",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := called("a")
			f := newFleet(t, a)
			tc.given(f, a)
			for _, only := range []string{"", "clusters/a"} {
				status := f.read(only)
				f.expectRows(status, "a|"+tc.row)
				if page := f.draw(status, View{Wide: true}); only != "" && !strings.Contains(page, tc.says) {
					t.Errorf("%q is not in:\n%s", tc.says, page)
				}
				c := status.Clusters[0]
				if status.OK == tc.exitsOne || *c.Covered != tc.covered || c.IntervalSeconds != int64(tc.interval.Seconds()) {
					t.Errorf("ok is %v, covered %v, and the interval %d s", status.OK, *c.Covered, c.IntervalSeconds)
				}
			}
		})
	}
}

func TestTheWorstComeFirst(t *testing.T) {
	well, locked, unscheduled, none := called("a-well"), called("c-locked"), called("d-unscheduled"), called("e-none")
	f := newFleet(t, well, locked, unscheduled, none)
	f.protect(well)
	f.protect(locked)
	f.backUp("gone", 2*day, called("b-gone"))
	f.backUp("by-hand", 5*time.Hour, unscheduled)
	locker := job.Locker{Client: f.api.Client, Command: "rollback"}
	f.must(locker.Locked(t.Context(), client.ObjectKeyFromObject(locked.HostedCluster()), func(context.Context) error {
		status := f.read("")
		f.expectRows(status,
			"e-none|none|-|-|NO BACKUP, no Schedule",
			"d-unscheduled|5h old|5h|-|no Schedule",
			"c-locked|10m old|10m|in 50m|locked by rollback",
			"b-gone|2d old|2d|-|not here",
			"a-well|10m old|10m|in 50m|protected")
		wide := f.draw(status, View{Wide: true})
		if !strings.Contains(wide, "c-locked-last") || !strings.Contains(wide, "c-locked=works  rollback (run by ") {
			t.Errorf("the wide page is\n%s", wide)
		}
		return nil
	}))
}

func TestALostClusterWithNoGoodBackupIsNoError(t *testing.T) {
	f := newFleet(t)
	f.backUp("b", time.Hour, broken(called("gone")))
	status := f.read("")
	if f.expectRows(status, "gone|none|-|-|not here"); !status.OK {
		t.Error("it would exit 1")
	}
}

func TestHowFarBack(t *testing.T) {
	a, again, dotted := called("a"), called("again"), called("with.dot")
	f := newFleet(t, a, again, dotted)
	for _, hosted := range []*fixture.Cluster{a, again, dotted} {
		f.protect(hosted)
	}
	f.backUp("dotted", 2*day, dotted)
	f.backUp("a-2", 2*day, a)
	f.backUp("a-failed", 5*day, a, in(velerov1.BackupPhaseFailed))
	f.backUp("a-objects", 5*day, a, func(b *velerov1.Backup) { b.Annotations = a.Backup().Annotations })
	// a joined the backups of the fleet three days ago.
	f.backUp("fleet-3", 3*day, a, of("*"))
	f.backUpOthers("fleet-4", 4*day, "*")
	// again was restored a day ago. Before it, another cluster had its name.
	f.createdAgo(again, day)
	f.backUp("again-2", 2*day, called("again"))
	f.backUp("again-4", 4*day, fixture.New(fixture.Options{Name: "again", InfraID: "another"}))
	f.expectRows(f.read(""),
		"a|10m old|3d|in 50m|protected", "again|10m old|2d|in 50m|protected", "with.dot|10m old|2d|in 50m|protected")
	f.expectRead(".tar.gz", "a-last", "again-2", "again-4", "again-last", "with.dot-last")

	f.bucket.Put(snapshotOf("dotted", dotted), nil)
	f.expectRows(f.read("with.dot"), "with.dot|10m old|10m|in 50m|protected")
}

func TestHowFarBackGoesByTheBucketAndByTheClusterItself(t *testing.T) {
	a, b := called("a"), called("b")
	f := newFleet(t, a, b)
	f.protect(a)
	f.protect(b)
	f.backUp("a-2", 2*day, a)
	f.backUp("a-5", 5*day, a)
	f.bucket.Put("backups/a-5/a-5.tar.gz", nil) // as a lifecycle rule would
	f.backUp("fleet-3", 3*day, b, of("*"), in(velerov1.BackupPhasePartiallyFailed))
	f.backUp("fleet-4", 4*day, broken(called("b")), of("*"), in(velerov1.BackupPhasePartiallyFailed))
	f.expectRows(f.read(""), "a|10m old|2d|in 50m|protected", "b|10m old|3d|in 50m|protected")
}

func TestOneClusterReadsOnlyItsOwnBackups(t *testing.T) {
	prod, eu := called("prod"), called("prod-eu")
	f := newFleet(t, prod, eu)
	for i := range 3 {
		f.backUp(fmt.Sprint("prod-", i), time.Duration(i)*time.Hour, prod, by("prod"))
		f.backUp(fmt.Sprint("eu-", i), time.Duration(i)*time.Hour, eu, by("eu"))
		f.backUpOthers(fmt.Sprint("shop-", i), time.Duration(i)*time.Hour, "shop", by("shop"))
	}
	for _, typed := range []string{"clusters/prod", "prod"} {
		if clusters := f.read(typed).Clusters; len(clusters) != 1 || len(clusters[0].Points) != 3 {
			t.Errorf("%s gives %+v", typed, clusters)
		}
		f.expectRead("", "prod-0", "prod-1", "prod-2")
	}
}

func TestAMistakenName(t *testing.T) {
	f := newFleet(t, called("web"), fixture.New(fixture.Options{Namespace: "eu", Name: "web"}))
	if _, err := Read(t.Context(), f.survey("web")); err == nil || !strings.Contains(err.Error(), "could be clusters/web or eu/web") {
		t.Errorf("two clusters of one name: %v", err)
	}
	status := f.read("eu/wbe")
	if page := f.draw(status, View{}); status.OK || !strings.Contains(page, "did you mean") {
		t.Errorf("ok is %v:\n%s", status.OK, page)
	}
}

// refusing answers each list of Schedules with an error.
type refusing struct {
	client.Client
	err error
}

func (r refusing) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if _, ok := list.(*velerov1.ScheduleList); ok {
		return r.err
	}
	return r.Client.List(ctx, list, opts...)
}

func TestSchedulesThatCannotBeListed(t *testing.T) {
	a := called("a")
	f := newFleet(t, a)
	f.protect(a)
	server := f.api.Client.Client
	f.api.Client.Client = refusing{server, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))}
	status := f.read("")
	f.expectRows(status, "a|10m old|10m|-|Schedules not read")
	if status.Clusters[0].Covered != nil || !status.Findings.Has(report.MetricNotChecked) {
		t.Errorf("%+v", status)
	}
	down := errors.New("down")
	f.api.Client.Client = refusing{server, down}
	if _, err := Read(t.Context(), f.survey("")); !errors.Is(err, down) {
		t.Errorf("a fault gives %v", err)
	}
}
