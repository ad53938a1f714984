//go:build e2e

package recovery

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// The commands that operators type. All but restoreInWest are typed in the east.
const (
	restore       = "restore --no-wait"
	restoreInWest = "restore"
	rollback      = "rollback"
	move          = "move"
	fence         = "fence"
	unfence       = "unfence"
	fix           = "verify --fix --allow-new-nodes"
)

// twoSites is two management clusters and one hosted cluster, whose home is the
// east. Its Pods are modelled, and so is HyperShift's report of a pause.
type twoSites struct {
	t          *testing.T
	hosted     *fixture.Cluster
	east, west shell
	// velero stops the east's Velero.
	velero brake
	// others are the operators that came while the first was stopped.
	others []*operator
}

// newTwoSites fails the test if the east's API server is ever wanted while the
// west has a Restore of the cluster. The caller creates the cluster.
func newTwoSites(t *testing.T, volumes fixture.Volumes) *twoSites {
	hosted := fixture.New(fixture.Options{
		Namespace: cluster.Name("clusters"), EtcdVolumes: volumes, Pools: []fixture.Pool{{Replicas: 1}},
	})
	s := &twoSites{t: t, hosted: hosted}
	east := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: s.velero.intercept})
	west := cluster.Target(t).StartVelero(t, cluster.VeleroOptions{Prefix: east.Prefix})
	s.east, s.west = shell{t, east}, shell{t, west}
	var once sync.Once
	model.Repeat(t, "watch for two copies", func(ctx context.Context) error {
		var restores velerov1.RestoreList
		err := west.Client.List(ctx, &restores, client.InNamespace(west.Namespace))
		if err != nil || len(restores.Items) == 0 {
			return err
		}
		server, err := fixture.Live(ctx, east.Client, s.hosted.Get("Deployment", "kube-apiserver"))
		if server == nil {
			return err
		}
		if replicas, _, _ := unstructured.NestedInt64(server.Object, "spec", "replicas"); replicas > 0 {
			once.Do(func() { t.Error("the east's API server is started while the west has a Restore") })
		}
		return nil
	})
	return s
}

// createAndBackUp creates the cluster with a real etcd, and takes a backup that both sites know.
func (s *twoSites) createAndBackUp() *cluster.Backup {
	etcd := etcdtest.Apply(s.t, s.east.APIServer, s.hosted, etcdtest.V36)
	_, err := etcd.Client(s.t, "etcd-0").Put(s.t.Context(), "/kubernetes.io/namespaces/default", "k8s\x00")
	cluster.Must(s.t, err)
	backup := s.east.Backup(s.t, &velerov1.Backup{Spec: s.hosted.Backup().Spec})
	s.west.Sync(s.t, backup.Expect(s.t, velerov1.BackupPhaseCompleted).Name)
	return backup
}

// runningCluster has the cluster running in the east.
func runningCluster(t *testing.T) *twoSites {
	s := newTwoSites(t, fixture.CSIVolumes)
	s.createAndBackUp()
	model.StartWorkloads(t, s.east.APIServer, s.hosted)
	model.StartEtcdPods(t, s.east.APIServer, s.hosted)
	return s
}

// lostCluster has only the cluster's backup and its empty namespaces.
func lostCluster(t *testing.T) (*twoSites, *cluster.Backup) {
	s := newTwoSites(t, fixture.CSIVolumes)
	backup := s.createAndBackUp()
	for _, volume := range slices.Concat(s.hosted.All("PersistentVolumeClaim"), s.hosted.All("PersistentVolume")) {
		s.east.Patch(t, volume, `{"metadata":{"finalizers":null}}`)
	}
	s.east.Delete(t, s.hosted.Objects...)
	model.StartWorkloads(t, s.east.APIServer, s.hosted)
	return s, backup
}

// start types a command, which will stop at a step if one is given.
func (s *twoSites) start(command, flags string, stopAt ...step) *operator {
	o, site := &operator{t: s.t, name: command}, s.east
	for _, at := range stopAt {
		o.set(at)
	}
	switch command {
	case restoreInWest:
		site, o.name = s.west, "restore in the west"
	case move:
		flags += " --to-kubeconfig " + o.kubeconfig(s.west) + " --to-velero-namespace " + s.west.Namespace
	case fix:
		flags = "" // it neither asks nor waits
	}
	if command != fix && !strings.Contains(flags, "--timeout") {
		flags += " --timeout 1h" // it may be stopped at many steps, and the test bounds each wait
	}
	o.start(site, command+" "+key(s.hosted)+" "+flags)
	return o
}

// ask starts commands, and leaves each at its question.
func (s *twoSites) ask(commands ...string) map[string]*operator {
	waiting := map[string]*operator{}
	for _, command := range commands {
		waiting[command] = s.start(command, "")
	}
	for _, o := range waiting {
		o.awaitQuestion()
	}
	return waiting
}

// letOthersTry starts every command but those left out, side by side. It returns
// once each has ended, or has been denied the lock and waits for it.
func (s *twoSites) letOthersTry(during string, leftOut ...string) {
	for _, command := range []string{restore, restoreInWest, rollback, move, fence, unfence, fix} {
		if !slices.Contains(leftOut, command) {
			o := s.start(command, "--yes --timeout 1s")
			o.name += ", during " + during + ","
			s.others = append(s.others, o)
		}
	}
	for _, o := range s.others {
		o.await("ended or waited for the lock", func() bool { return o.hasEnded() || o.lockTries.Load() > 1 })
	}
}

// expectOthersChangedNothing waits for them to end. It returns how many found the cluster locked.
func (s *twoSites) expectOthersChangedNothing() (locked int) {
	for _, o := range s.others {
		o.expectNoChange()
		exit, codes := o.result()
		s.t.Logf("%s exited %d with %v", o.name, exit, codes)
		// unfence and verify may find nothing to do.
		if verb := o.cmd.Args[1]; exit == 0 && verb != "unfence" && verb != "verify" {
			s.t.Errorf("%s reports success:\n%s", o.name, o.screen())
		}
		if slices.Contains(codes, "ClusterLocked") {
			locked++
		}
	}
	s.others = nil
	return locked
}

// walk takes an operator from step to step, and lets the others try at each. To wait
// for a live lock takes ten seconds, so they are interrupted at all steps but the
// last. Only there does one come in the west, which sees no more than the backups.
func (s *twoSites) walk(first *operator, steps ...step) {
	for i, at := range steps {
		for _, o := range s.others {
			_ = o.cmd.Process.Signal(os.Interrupt) // it may have ended
		}
		s.expectOthersChangedNothing()
		first.goOnTo(at)
		if i < len(steps)-1 {
			s.letOthersTry(at.name, restoreInWest)
		} else {
			s.letOthersTry(at.name)
		}
	}
}

// finish lets an operator go on, once all the others have given up on its lock.
func (s *twoSites) finish(first *operator) {
	if s.expectOthersChangedNothing() == 0 {
		s.t.Errorf("nobody found the cluster locked by %s", first.name)
	}
	first.release()
}

// stopAtEach runs a command that holds the lock at each of the steps.
func (s *twoSites) stopAtEach(command string, steps ...step) *operator {
	first := s.start(command, "--yes", steps[0])
	s.walk(first, steps...)
	s.finish(first)
	return first
}
