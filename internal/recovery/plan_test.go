package recovery

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestWhoMustVouchForTheOldCopy(t *testing.T) {
	for name, test := range map[string]struct {
		backups []saved
		chosen  string
		vouch   bool
	}{
		"taken here":            {[]saved{{source: "here"}}, "", false},
		"taken elsewhere":       {[]saved{{source: "east"}}, "", true},
		"taken nobody knows":    {[]saved{{}}, "", true},
		"fenced":                {[]saved{{source: "east", fence: stoppedBy(fence.Manual, 1, "")}}, "", true},
		"only paused":           {[]saved{{source: "east", fence: `{"v":1,"for":"fence"}`}}, "", true},
		"fenced, then unpaused": {[]saved{{source: "east", fence: stoppedBy(fence.Manual, 1, ""), unpaused: true}}, "", true},
		"unpaused since": {[]saved{
			{hours: 5, source: "east", fence: stoppedBy(fence.Manual, 6, "")}, {hours: 1, source: "east", fence: stoppedBy(fence.Manual, 6, ""), unpaused: true},
		}, "a", true},
		"in a rollback":       {[]saved{{source: "east", fence: stoppedBy(fence.Rollback, 1, "")}}, "", true},
		"moving here":         {[]saved{{source: "east", fence: stoppedBy(fence.Move, 1, "here")}}, "", true},
		"moving elsewhere":    {[]saved{{source: "here", fence: stoppedBy(fence.Move, 1, "west")}}, "", true},
		"has left since":      {[]saved{{hours: 5, source: "here"}, {hours: 1, source: "west"}}, "a", true},
		"left, newest broken": {[]saved{{hours: 5, source: "here"}, {hours: 1, source: "west", without: []string{"root-ca"}}}, "", true},
		"fenced since":        {[]saved{{hours: 5, source: "east"}, {hours: 1, source: "east", fence: stoppedBy(fence.Manual, 2, "")}}, "a", true},
		"the fenced copy's Schedule goes on": {[]saved{
			{hours: 5, source: "east", fence: stoppedBy(fence.Manual, 6, "")}, {hours: 3, source: "west"}, {hours: 1, source: "east", fence: stoppedBy(fence.Manual, 6, "")},
		}, "c", true},
	} {
		t.Run(name, func(t *testing.T) {
			hosted := fixture.New(fixture.Options{})
			s := newSite(t, "here", hosted, false)
			for i, backup := range test.backups {
				backup.name = string(rune('a' + i))
				s.backUp(hosted, backup)
			}
			r := s.restorer("hosted")
			r.Backup = test.chosen
			if test.vouch {
				expect(t, s.plan(r), Refused, report.SourceMayRun)
				r.SourceIsDown = true
			}
			expect(t, s.plan(r), Planned)
		})
	}
}

func TestTheChoiceOfBackup(t *testing.T) {
	hosted := fixture.New(fixture.Options{})
	s := newSite(t, "here", hosted, false)
	s.backUp(hosted, saved{name: "old", hours: 9, source: "here"})
	s.backUp(hosted, saved{name: "good", hours: 5, source: "here"})
	s.backUp(hosted, saved{name: "broken", hours: 1, source: "here", without: []string{"root-ca"}})
	r := s.restorer()
	if c := s.plan(r); c.restore.Spec.BackupName != "good" || !has(c, report.BackupNotRestorable) {
		t.Errorf("chose %s, with %v", c.restore.Spec.BackupName, c.Findings)
	}
	r.Before = hoursAgo(6)
	if c := s.plan(r); c.restore.Spec.BackupName != "old" {
		t.Errorf("before six hours ago, chose %s", c.restore.Spec.BackupName)
	}
	r.Before, r.Backup = time.Time{}, "broken"
	if c := s.plan(r); c.Verdict != Refused || !has(c, report.NoRestorableBackup) {
		t.Errorf("the broken backup is %s", c.Verdict)
	}
	s.bucket.Plugins = append(s.bucket.Plugins, velerov1.PluginInfo{Name: "hypershift-oadp-plugin/restore-item-action"})
	expect(t, s.plan(s.restorer()), Refused, report.PluginConflict)
	s.bucket.Plugins = nil
	expect(t, s.plan(s.restorer()), Refused, report.PluginMissing)
	if _, err := s.restorer("hsoted").Plan(t.Context()); err == nil || !strings.Contains(err.Error(), "clusters/hosted") {
		t.Errorf("a mistyped name: %v", err)
	}
}

func TestAFleetDoesNotLoseAClusterWhoseBackupCannotBeRead(t *testing.T) {
	for _, damaged := range [][]string{{"b.tar.gz"}, {"b.tar.gz", "b-resource-list.json.gz"}} {
		a, b := fixture.New(fixture.Options{Name: "a"}), fixture.New(fixture.Options{Name: "b"})
		s := newSite(t, "here", a, false)
		s.backUp(a, saved{name: "a", source: "here"})
		s.backUp(b, saved{name: "b", source: "here"})
		for _, file := range damaged {
			s.bucket.Put(file, []byte("damaged"))
		}
		plan, err := s.restorer().Plan(t.Context())
		s.must(err)
		if len(plan.Clusters) != 2 || plan.OK {
			t.Fatalf("with %v damaged, the plan has %d clusters, and ok is %t", damaged, len(plan.Clusters), plan.OK)
		}
		expect(t, plan.Clusters[0], Planned)
		expect(t, plan.Clusters[1], Refused, report.NoRestorableBackup)
	}
}

func TestTheRestoreOfEachPlatform(t *testing.T) {
	for platform, want := range map[fixture.Platform]struct{ namespaces, excluded, step string }{
		fixture.AWS:   {"clusters,clusters-hosted", "awsendpointservices.hypershift.openshift.io", "openshift-ovn-kubernetes"},
		fixture.Agent: {"clusters,clusters-hosted,clusters-agents", "", "Assisted Installer"},
		fixture.None:  {"clusters,clusters-hosted", "", "api.hosted-"},
	} {
		hosted := fixture.New(fixture.Options{Platform: platform, AgentRBAC: true})
		s := newSite(t, "here", hosted, false)
		s.backUp(hosted, saved{name: "nightly", source: "east"})
		r := s.restorer()
		r.SourceIsDown = true
		plan, err := r.Plan(t.Context())
		s.must(err)
		var out bytes.Buffer
		s.must(plan.WriteYAML(&out))
		var restore velerov1.Restore
		s.must(yaml.UnmarshalStrict(out.Bytes(), &restore))
		if strings.Join(restore.Spec.IncludedNamespaces, ",") != want.namespaces || strings.Join(restore.Spec.ExcludedResources, ",") != want.excluded ||
			restore.Kind != "Restore" || restore.Namespace != "velero" || !*restore.Spec.PreserveNodePorts || strings.Contains(out.String(), "status") ||
			restore.Annotations["hcp-dr.github.io/wait-for-nodes"] != "true" || restore.Annotations["hcp-dr.github.io/hosted-clusters"] != "clusters/hosted" {
			t.Errorf("%s gets\n%s", platform, &out)
		}
		if steps := strings.Join(plan.Clusters[0].ManualSteps, " "); !strings.Contains(steps, want.step) {
			t.Errorf("%s is left %q", platform, steps)
		}
	}
}

// begun returns a site on which the command has created a Restore of the backup
// "first", now in that phase, and which has since learned of a newer backup.
func begun(t *testing.T, phase velerov1.RestorePhase, held bool) (*site, *fixture.Cluster, *velerov1.Restore) {
	hosted := fixture.New(fixture.Options{})
	s := newSite(t, "here", hosted, false)
	s.backUp(hosted, saved{name: "first", hours: 2, source: "here"})
	restore := s.plan(s.restorer()).restore
	restore.Status.Phase = phase
	s.must(s.api.Create(t.Context(), restore))
	cluster := hosted.HostedCluster().DeepCopy()
	kube.Label(cluster, velerov1.BackupNameLabel, "first")
	if held {
		hold.Place(cluster, hold.Options{Restore: hold.Owner{Namespace: "velero", Name: restore.Name}, ControlPlane: hosted.ControlPlaneNamespace, Now: time.Now(), Length: time.Hour})
	}
	s.must(s.api.Create(t.Context(), cluster))
	s.backUp(hosted, saved{name: "newer", hours: 1, source: "here"})
	return s, hosted, restore
}

func TestRunAgain(t *testing.T) {
	for name, test := range map[string]struct {
		phase         velerov1.RestorePhase
		held, resumed bool
		withNewer     report.Code
	}{
		"running":   {velerov1.RestorePhaseInProgress, true, true, report.OtherWorkUnderWay},
		"completed": {velerov1.RestorePhaseCompleted, false, true, report.ClusterExists},
		"failed":    {velerov1.RestorePhasePartiallyFailed, true, false, report.OtherWorkUnderWay},
	} {
		t.Run(name, func(t *testing.T) {
			s, _, first := begun(t, test.phase, test.held)
			r := s.restorer("hosted")
			c := s.plan(r)
			expect(t, c, Planned)
			if c.resumed != test.resumed || (c.Restore == first.Name) != test.resumed || c.Backup.Name != "first" || c.restore.Spec.BackupName != "first" {
				t.Errorf("goes on with Restore %s of %s", c.Restore, c.Backup.Name)
			}
			r.Backup = "newer"
			expect(t, s.plan(r), Refused, test.withNewer)
		})
	}
}

func TestAClusterThatIsHereIsLeftAlone(t *testing.T) {
	for _, mark := range []string{"", stoppedBy(fence.Move, 1, "west")} {
		hosted := fixture.New(fixture.Options{})
		s := newSite(t, "here", hosted, true)
		s.backUp(hosted, saved{name: "nightly", source: "here"})
		if mark != "" {
			s.api.Change(hosted.HostedCluster(), func(obj *unstructured.Unstructured) { kube.Annotate(obj, fence.Annotation, mark) })
		}
		expect(t, s.plan(s.restorer("hosted")), Refused, report.ClusterExists)
		expect(t, s.plan(s.restorer()), Skipped)
	}
}

func TestNoGoodWordOnABadRestore(t *testing.T) {
	for name, test := range map[string]struct {
		phase   velerov1.RestorePhase
		held    bool
		verdict report.Verdict
		codes   []report.Code
	}{
		"released":              {velerov1.RestorePhaseWaitingForPluginOperations, false, Released, nil},
		"released, with errors": {velerov1.RestorePhasePartiallyFailed, false, Failed, []report.Code{report.RestoreFailed}},
		"completed, yet held":   {velerov1.RestorePhaseCompleted, true, Failed, []report.Code{report.RestoreFailed}},
		"never released":        {velerov1.RestorePhaseWaitingForPluginOperations, true, Failed, []report.Code{report.TimedOut}},
	} {
		t.Run(name, func(t *testing.T) {
			s, _, restore := begun(t, velerov1.RestorePhaseInProgress, test.held)
			r := s.restorer("hosted")
			r.NoWait = true
			plan, err := r.Plan(t.Context())
			s.must(err)
			restore.Status.Phase, restore.Status.FailureReason = test.phase, `Invalid value: "https://s3.example.com/1.db?X-Amz-Signature=secret"`
			s.must(s.api.Update(t.Context(), restore))
			ctx := t.Context()
			if slices.Contains(test.codes, report.TimedOut) {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 50*time.Millisecond)
				defer cancel()
			}
			s.must(r.Run(ctx, plan))
			r.Follow(ctx, plan)
			if expect(t, plan.Clusters[0], test.verdict, test.codes...); plan.OK != (test.codes == nil) || strings.Contains(fmt.Sprint(plan.Clusters[0].Findings), "X-Amz") {
				t.Errorf("ok is %t, with %v", plan.OK, plan.Clusters[0].Findings)
			}
		})
	}
}
