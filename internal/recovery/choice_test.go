package recovery

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func (s *site) setNamespaces(name string, namespaces ...string) {
	backup := &velerov1.Backup{}
	s.must(s.api.Get(s.t.Context(), client.ObjectKey{Namespace: "velero", Name: name}, backup))
	backup.Spec.IncludedNamespaces = namespaces
	s.must(s.api.Update(s.t.Context(), backup))
}

func TestAFaultOfTheStoreIsNoReasonToUseAnOlderBackup(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	s := newSite(t, "here", hosted, false)
	s.backUp(hosted, saved{name: "old", hours: 9, source: "here"})
	s.backUp(hosted, saved{name: "new", hours: 1, source: "here"})
	r := s.restorer("hosted")
	r.SourceIsDown = true

	s.bucket.Unavailable, s.bucket.RecoversAfter = "new.tar.gz", 1
	if c := s.plan(r); c.Verdict != Planned || c.Backup.Name != "new" {
		t.Errorf("after one 503: %s, from %v", c.Verdict, c.Backup)
	}
	s.bucket.Unavailable = "new.tar.gz"
	c := s.plan(r)
	if expect(t, c, Refused, report.NewerBackupUnreadable); !strings.Contains(c.Findings[0].Remedy, "--backup old") {
		t.Errorf("the remedy is %q", c.Findings[0].Remedy)
	}
	r.Backup = "old"
	expect(t, s.plan(r), Planned)

	// A file that is damaged stays so.
	r.Backup, s.bucket.Unavailable = "", ""
	s.bucket.Put("new.tar.gz", []byte("cut short"))
	expect(t, s.plan(r), Planned)
}

func TestABackupThatNamesTheHostsNamespaceIsForItsCluster(t *testing.T) {
	namespaces, options := []string{"clusters", "clusters-agents"}, fixture.Options{Platform: fixture.Agent}
	hosted := fixture.New(options)
	s := newSite(t, "east", hosted, false)
	s.backUp(hosted, saved{name: "old-east", hours: 9, source: "east"})
	s.backUp(hosted, saved{name: "new-west", hours: 1, source: "west"})
	s.setNamespaces("new-west", namespaces...)
	r := s.restorer("hosted")
	r.Backup = "old-east"
	expect(t, s.plan(r), Refused, report.SourceMayRun)

	m := newMove(t, options)
	m.fencedAndSeenOn("north")
	m.source.setNamespaces("later", namespaces...)
	expect(t, m.do(m.Mover), Refused, report.SourceMayRun)
}

func TestAPoolComesFromABackupInWhichItIsWhole(t *testing.T) {
	hosted := fixture.New(fixture.Options{Pools: []fixture.Pool{{Name: "workers", Replicas: 2, Rollout: fixture.ConfigRollout}}})
	pool, s := hosted.Pools[0], newSite(t, "here", hosted, true)
	s.backUp(hosted, saved{name: "in-rollout", hours: 2, source: "here"})
	s.backUp(hosted, saved{name: "lacks-token", hours: 1, source: "here", without: []string{pool.Token, pool.UserData}})
	// The rollout has ended since.
	for _, machine := range hosted.All("Machine") {
		if hypershift.String(machine, "spec", "bootstrap", "dataSecretName") != pool.UserData {
			s.api.Drop(machine)
		}
	}
	s.api.Drop(hosted.Get("NodePool", "workers"))
	r := s.restorer("hosted")
	r.Pool = "workers"
	c := s.plan(r)
	if expect(t, c, Planned); c.Backup.Name != "in-rollout" {
		t.Errorf("it comes from %s", c.Backup.Name)
	}
}

func TestALiveClustersBackupsAreThoseOfItsOwnLine(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	hosted.HostedCluster().SetUID("restored")
	hosted.HostedCluster().SetCreationTimestamp(metav1.NewTime(hoursAgo(6)))
	s := newSite(t, "west", hosted, true)
	hosted.HostedCluster().SetUID("original")
	wantChoice := func(errors int) {
		t.Helper()
		survey := check.Survey{Options: check.Options{Now: time.Now()}, Client: s.Client, Velero: s.Velero}
		result, err := survey.Run(t.Context())
		s.must(err)
		c := result.Clusters[0]
		if found := c.Findings.Errors(); c.Backup.Name != "before-the-failover" || len(found) != errors || errors > 0 && found[0].Code != report.AnotherCopyRuns {
			t.Errorf("it goes by %s, with %v", c.Backup.Name, found)
		}
	}
	s.backUp(hosted, saved{name: "before-the-failover", hours: 9, source: "east"})
	wantChoice(0)
	s.backUp(hosted, saved{name: "east-is-back", hours: 4, source: "east"})
	wantChoice(1)
	s.backUp(hosted, saved{name: "east-is-fenced", hours: 1, source: "east", fence: stoppedBy(fence.Manual, 2, "")})
	wantChoice(0)
}

func TestAFleetsBackupIsDownloadedOnce(t *testing.T) {
	a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
	fleet := *a
	fleet.Objects = slices.Clone(a.Objects)
	for _, obj := range b.Objects {
		if !slices.ContainsFunc(a.Objects, func(other *unstructured.Unstructured) bool { return ordering.IDOf(other) == ordering.IDOf(obj) }) {
			fleet.Objects = append(fleet.Objects, obj)
		}
	}
	for _, cluster := range fleet.All("HostedCluster") {
		kube.Label(cluster, velerov1.BackupNameLabel, "fleet")
	}
	s := newSite(t, "here", &fleet, true)
	s.backUp(&fleet, saved{name: "fleet", hours: 1, source: "here"})
	s.Velero.KeepOpened = true
	for _, hosted := range []*fixture.Cluster{a, b} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		(&follower{Restorer: s.restorer(), Cluster: newCluster(idOf(hosted))}).verify(ctx)
		cancel()
	}
	if downloads := s.bucket.Downloads(); !slices.Equal(downloads, []string{"fleet.tar.gz"}) {
		t.Errorf("downloaded %q", downloads)
	}
}

func TestAPlanTellsWhatWillSurprise(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	for pausedUntil, paused := range map[string]bool{"true": true, "false": false, "2001-01-01T00:00:00Z": false} {
		_ = unstructured.SetNestedField(hosted.HostedCluster().Object, pausedUntil, "spec", "pausedUntil")
		steps := strings.Join(manualSteps(hypershift.Cluster{Unstructured: hosted.HostedCluster()}, false), "\n")
		if strings.Contains(steps, "comes back paused") != paused || !strings.Contains(steps, "openshift-monitoring") {
			t.Errorf("with pausedUntil %s: %s", pausedUntil, steps)
		}
	}
}
