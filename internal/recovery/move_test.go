package recovery

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// move is two sites that share a bucket. It plays what answers the command's
// writes: Pods follow their workloads, a Backup completes, and a Restore fails.
type move struct {
	*Mover
	t              *testing.T
	hosted         *fixture.Cluster
	source, target *site
	// writesLeft is how many more writes succeed, if it is not negative.
	writesLeft int
	// lost names objects that the next backup lacks.
	lost              []string
	backups, restores []string
}

func newMove(t *testing.T, options fixture.Options) *move {
	m := &move{t: t, hosted: fixture.New(options), writesLeft: -1}
	unstructured.RemoveNestedField(m.hosted.HostedCluster().Object, "status", "conditions")
	m.source, m.target = newSite(t, "east", m.hosted, true), newSite(t, "west", m.hosted, false)
	m.Mover = &Mover{Source: m.source.Site, Target: m.target.Site, TargetName: "west", Cluster: idOf(m.hosted), Method: hypershift.VolumeSnapshot, Pace: job.Pace{Poll: time.Millisecond}}
	for _, side := range []*Site{&m.Source, &m.Target} {
		m.source.must(side.Client.Create(t.Context(), &velerov1.BackupStorageLocation{
			ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "default"},
			Spec:       velerov1.BackupStorageLocationSpec{Provider: "aws", StorageType: velerov1.StorageType{ObjectStorage: &velerov1.ObjectStorageLocation{Bucket: "backups"}}},
			Status:     velerov1.BackupStorageLocationStatus{Phase: velerov1.BackupStorageLocationPhaseAvailable},
		}))
		side.Client = &kube.Client{Client: writer{side.Client.Client, m}, Discovery: side.Client.Discovery}
	}
	return m
}

type writer struct {
	client.Client
	*move
}

var errKilled = errors.New("killed")

func (w writer) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if w.writesLeft == 0 {
		return errKilled
	}
	w.writesLeft--
	if err := w.Client.Patch(ctx, obj, patch, opts...); err != nil {
		return err
	}
	replicas, scaled, _ := unstructured.NestedInt64(obj.(*unstructured.Unstructured).Object, "spec", "replicas")
	for _, pod := range w.hosted.All("Pod") {
		switch exists := w.source.api.Live(pod) != nil; {
		case !scaled || pod.GetLabels()["app"] != obj.GetName():
		case replicas == 0 && exists:
			w.source.api.Drop(pod)
		case replicas > 0 && !exists:
			w.source.must(w.source.api.Create(ctx, pod.DeepCopy()))
		}
	}
	return nil
}

func (w writer) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	if slices.Contains(opts, client.CreateOption(client.DryRunAll)) {
		return w.Client.Create(ctx, obj, opts...)
	}
	if w.writesLeft == 0 {
		return errKilled
	}
	w.writesLeft--
	etcd, others := w.running()
	if restore, ok := obj.(*velerov1.Restore); ok {
		if len(etcd)+len(others) > 0 || !w.mark().Move.HandedOver {
			w.t.Errorf("a Restore is created while %v and %v run, with the mark %+v", etcd, others, w.mark())
		}
		w.restores, restore.Status = append(w.restores, restore.Spec.BackupName), velerov1.RestoreStatus{Phase: velerov1.RestorePhaseFailed, FailureReason: "no Velero"}
		return w.Client.Create(ctx, obj, opts...)
	}
	if len(etcd) == 0 || len(others) > 0 {
		w.t.Errorf("a Backup is created while %v and %v run", etcd, others)
	}
	w.backups = append(w.backups, obj.GetName())
	mark := w.source.api.Live(w.hosted.HostedCluster()).GetAnnotations()[fence.Annotation]
	for _, side := range []*site{w.source, w.target} {
		side.backUp(w.hosted, saved{name: obj.GetName(), source: "east", fence: mark, without: w.lost})
	}
	return w.Get(ctx, client.ObjectKeyFromObject(obj), obj)
}

func (m *move) running() (etcd, others []string) {
	pods, err := m.source.api.All(m.t.Context(), hypershift.Pods, m.hosted.ControlPlaneNamespace)
	m.source.must(err)
	return fence.Running(pods)
}

func (m *move) mark() *fence.Mark {
	mark, err := fence.Of(m.source.api.Live(m.hosted.HostedCluster()))
	m.source.must(err)
	return mark
}

// do plans and runs a command.
func (m *move) do(work job.Work[*Result]) *Cluster {
	m.t.Helper()
	return m.source.carryOut(work, m.source.planOf(work))
}

func (m *move) unfencer() *Unfencer { return &Unfencer{Client: m.Source.Client, Cluster: m.Cluster} }

// fencedAndSeenOn fences the source, and adds a later backup by a management cluster.
func (m *move) fencedAndSeenOn(source string) {
	m.source.api.Change(m.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
		kube.Annotate(obj, fence.Annotation, stoppedBy(fence.Manual, 5, ""))
	})
	m.source.backUp(m.hosted, saved{name: "later", hours: 1, source: source})
}

// startAWriter does what GitOps might.
func (m *move) startAWriter() {
	server := m.source.api.Live(m.hosted.Get("Deployment", "kube-apiserver"))
	m.source.must(m.Source.Client.Edit(m.t.Context(), server, func(obj *unstructured.Unstructured) {
		_ = unstructured.SetNestedField(obj.Object, int64(1), "spec", "replicas")
	}))
}

func (m *move) changeLocation(s *site, change func(*velerov1.BackupStorageLocation)) {
	location := &velerov1.BackupStorageLocation{}
	s.must(s.api.Get(m.t.Context(), client.ObjectKey{Namespace: "velero", Name: "default"}, location))
	change(location)
	s.must(s.api.Update(m.t.Context(), location))
}

func TestAMoveIsRefusedBeforeAnythingStops(t *testing.T) {
	onTarget := func(change func(*velerov1.BackupStorageLocation)) func(*move) {
		return func(m *move) { m.changeLocation(m.target, change) }
	}
	otherAddress := func(l *velerov1.BackupStorageLocation) {
		l.Spec.Config = map[string]string{"s3Url": "https://other.example.com"}
	}
	for name, test := range map[string]struct {
		options fixture.Options
		change  func(*move)
		want    report.Code
	}{
		"nothing against it":       {},
		"the target is the source": {change: func(m *move) { m.Target = m.Source }, want: report.TargetIsSource},
		"another prefix":           {change: onTarget(func(l *velerov1.BackupStorageLocation) { l.Spec.ObjectStorage.Prefix = "west" }), want: report.BucketNotShared},
		"an unavailable location":  {change: onTarget(func(l *velerov1.BackupStorageLocation) { l.Status.Phase = "Unavailable" }), want: report.BucketNotShared},
		"no sync":                  {change: onTarget(func(l *velerov1.BackupStorageLocation) { l.Spec.BackupSyncPeriod = &metav1.Duration{} }), want: report.BucketNotShared},
		"another store":            {change: onTarget(otherAddress), want: report.BucketNotShared},
		"one store at two addresses": {change: func(m *move) {
			m.changeLocation(m.target, otherAddress)
			for _, side := range []*site{m.source, m.target} {
				side.bucket.Add(&velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "seen"},
					Spec: velerov1.BackupSpec{StorageLocation: "default"}, Status: velerov1.BackupStatus{StartTimestamp: &metav1.Time{Time: time.Unix(1e9, 0)}}})
			}
		}},
		"a copy on the target": {change: func(m *move) { m.target.must(m.target.api.Create(m.t.Context(), m.hosted.HostedCluster().DeepCopy())) }, want: report.ClusterExists},
		"a volume left on the target": {change: func(m *move) {
			m.target.must(m.target.api.Create(m.t.Context(), m.hosted.Get("PersistentVolumeClaim", "data-etcd-0").DeepCopy()))
		}, want: report.ClusterExists},
		"another cluster's pool of that name": {change: func(m *move) {
			pool := m.hosted.All("NodePool")[0].DeepCopy()
			_ = unstructured.SetNestedField(pool.Object, "other", "spec", "clusterName")
			m.target.must(m.target.api.Create(m.t.Context(), pool))
		}, want: report.ImmutableConflict},
		"another key on the target": {change: func(m *move) {
			other := m.hosted.Get("Secret", hypershift.String(m.hosted.HostedCluster(), "spec", "secretEncryption", "aescbc", "activeKey", "name")).DeepCopy()
			other.Object["data"] = map[string]any{"key": "b3RoZXI="}
			m.target.must(m.target.api.Create(m.t.Context(), other))
		}, want: report.ContentDiffers},
		"fenced, and backed up since":     {change: func(m *move) { m.fencedAndSeenOn("east") }},
		"fenced, and run elsewhere since": {change: func(m *move) { m.fencedAndSeenOn("north") }, want: report.SourceMayRun},
		"no quorum":                       {change: func(m *move) { m.source.api.Drop(m.hosted.Get("Pod", "etcd-0")) }, want: report.ClusterCannotMove},
		"VMs on the source":               {options: fixture.Options{Platform: fixture.KubeVirt}, want: report.ClusterCannotMove},
		"a rollout":                       {options: fixture.Options{Pools: []fixture.Pool{{Replicas: 2, Rollout: fixture.ImageRollout}}}, want: report.ClusterCannotMove},
		"an address that would change": {change: func(m *move) {
			m.source.api.Change(m.hosted.HostedCluster(), func(cluster *unstructured.Unstructured) {
				unstructured.RemoveNestedField(hypershift.Objects(cluster, "spec", "services")[0].Object, "servicePublishingStrategy", "route")
			})
		}, want: report.ClusterCannotMove},
		"upstream's plugin on the target": {change: func(m *move) {
			m.target.bucket.Plugins = append(m.target.bucket.Plugins, velerov1.PluginInfo{Name: "hypershift-oadp-plugin/backup-item-action"})
		}, want: report.PluginConflict},
		"a field that the target lacks": {change: func(m *move) {
			m.target.api.DryRun = func(*unstructured.Unstructured) error {
				return apierrors.NewBadRequest(`strict decoding error: unknown field "spec.release"`)
			}
		}, want: report.TargetDropsField},
		"no plugin on the target":   {change: func(m *move) { m.target.bucket.Plugins = nil }, want: report.PluginMissing},
		"no operator on the target": {change: func(m *move) { m.target.api.Drop(installed()...) }, want: report.OperatorMissing},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t, test.options)
			if test.change != nil {
				test.change(m)
			}
			if test.want == "" {
				plan, err := m.Plan(t.Context())
				m.source.must(err)
				expect(t, plan.Clusters[0], Planned)
			} else {
				expect(t, m.do(m.Mover), Refused, test.want)
			}
			if m.writesLeft != -1 {
				t.Error("something was written")
			}
		})
	}
}

func TestAMoveTellsOfALaterBackupThatItCannotRead(t *testing.T) {
	m := newMove(t, fixture.Options{})
	m.fencedAndSeenOn("north")
	m.source.bucket.Put("later.tar.gz", []byte("cut short"))
	plan, err := m.Plan(t.Context())
	m.source.must(err)
	if expect(t, plan.Clusters[0], Planned); !slices.ContainsFunc(plan.Clusters[0].Findings, func(f report.Finding) bool {
		return f.Code == report.BackupUnreadable && strings.Contains(f.Message, "backup later")
	}) {
		t.Errorf("got %v", plan.Clusters[0].Findings)
	}
}

func TestAMoveKilledAfterEveryWrite(t *testing.T) {
	m := newMove(t, fixture.Options{})
	for runs := 0; len(m.restores) == 0; runs++ {
		m.writesLeft = 1
		c := m.do(m.Mover)
		if handedOver := m.mark().Move.HandedOver; (c.Move.MayRun == Target) != handedOver || len(c.Move.WayBack) == 0 || c.Verdict != Failed || runs > 100 {
			t.Fatalf("run %d: handed over is %t, and the outcome %s, %+v, %v", runs, handedOver, c.Verdict, c.Move, c.Findings)
		}
	}
	if len(m.backups) != 1 || !slices.Equal(m.backups, m.restores) {
		t.Errorf("took %v, and restored %v", m.backups, m.restores)
	}

	m.writesLeft = -1
	unfence := m.unfencer()
	expect(t, m.do(unfence), Refused, report.TargetMayRun)
	m.target.api.Fault = errors.New("the target is down")
	if c := m.do(m.Mover); c.Verdict != Refused || c.Move.MayRun != Target {
		t.Errorf("with the target down: %s, %+v", c.Verdict, c.Move)
	}
	elsewhere := *m.Mover
	elsewhere.Target = newSite(t, "north", m.hosted, false).Site
	expect(t, m.do(&elsewhere), Refused, report.OtherWorkUnderWay)
	unfence.TargetIsDown = true
	if expect(t, m.do(unfence), Unfenced); m.mark() != nil {
		t.Error("the source is still fenced")
	}
}

func TestAnUnsoundFinalBackupIsNeverRestored(t *testing.T) {
	m := newMove(t, fixture.Options{})
	m.lost = []string{"root-ca"}
	if c := m.do(m.Mover); c.Verdict != Failed || !has(c, report.FinalBackupUnsound) || c.Move.MayRun != Source || len(m.restores) > 0 {
		t.Fatalf("%s, %v, %+v", c.Verdict, c.Findings, c.Move)
	}
	m.lost = nil
	if m.do(m.Mover); len(m.backups) != 2 || !slices.Equal(m.backups[1:], m.restores) {
		t.Errorf("took %v, and restored %v", m.backups, m.restores)
	}
}

func TestWritersThatRanAgainNeedANewFinalBackup(t *testing.T) {
	m, once := newMove(t, fixture.Options{}), true
	m.Progress = func(status string) {
		if status == "handing the cluster over" && once {
			once = false
			m.startAWriter()
		}
	}
	if c := m.do(m.Mover); !has(c, report.StageFailed) || c.Move.MayRun != Source || len(m.restores) > 0 {
		t.Fatalf("%v, %+v", c.Findings, c.Move)
	}
	if m.do(m.Mover); len(m.backups) != 2 || !slices.Equal(m.backups[1:], m.restores) {
		t.Errorf("took %v, and restored %v", m.backups, m.restores)
	}
}

func TestWritersThatRanAgainAreRememberedAcrossAKill(t *testing.T) {
	for writes := range 3 {
		m, once := newMove(t, fixture.Options{}), true
		m.Progress = func(status string) {
			if status == "handing the cluster over" && once {
				m.startAWriter()
				once, m.writesLeft = false, writes
			}
		}
		m.do(m.Mover)
		m.writesLeft = -1
		if m.do(m.Mover); len(m.backups) != 2 || !slices.Equal(m.backups[1:], m.restores) {
			t.Errorf("killed after %d writes: took %v, and restored %v", writes, m.backups, m.restores)
		}
	}
}

func TestASourceThatRanAfterTheHandoverIsNotRestoredFromTheOldBackup(t *testing.T) {
	m := newMove(t, fixture.Options{})
	m.do(m.Mover) // its Restore fails, and creates nothing
	m.startAWriter()
	if c := m.do(m.Mover); !has(c, report.StageFailed) || len(m.restores) != 1 {
		t.Fatalf("%v, and restored %v", c.Findings, m.restores)
	}
	// An unfence that is killed once it has started a writer. A mark's times are whole seconds.
	time.Sleep(time.Second)
	unfence := m.unfencer()
	unfence.TargetIsDown = true
	for _, others := m.running(); len(others) == 0; _, others = m.running() {
		m.writesLeft = 1
		m.do(unfence)
	}
	m.writesLeft = -1
	if m.do(m.Mover); len(m.backups) != 2 || !slices.Equal(m.backups, m.restores) {
		t.Errorf("took %v, and restored %v", m.backups, m.restores)
	}
}

func TestARollbacksFenceIsLeftToIt(t *testing.T) {
	m := newMove(t, fixture.Options{})
	m.source.api.Change(m.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
		kube.Annotate(obj, fence.Annotation, stoppedBy(fence.Rollback, 1, ""))
	})
	expect(t, m.do(m.Mover), Refused, report.OtherWorkUnderWay)
	expect(t, m.do(m.unfencer()), Refused, report.OtherWorkUnderWay)
	expect(t, m.do(&Fencer{Client: m.Source.Client, Cluster: m.Cluster}), Refused, report.OtherWorkUnderWay)
}

func TestAMoveTakesOverNoRollbackThatBeganAtItsQuestion(t *testing.T) {
	m := newMove(t, fixture.Options{})
	agreed := m.source.planOf(m.Mover)
	m.source.must(newFence(m.Source.Client, agreed.Clusters[0], fence.Rollback, m.Pace).Stop(t.Context()))
	if expect(t, m.source.carryOut(m.Mover, agreed), Refused, report.OtherWorkUnderWay); m.mark().For != fence.Rollback {
		t.Errorf("the mark is %+v", m.mark())
	}
}
