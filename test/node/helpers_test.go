//go:build e2e && linux

package node_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/node"
)

func TestMain(m *testing.M) { node.Main(m) }

const methodKey = "hcp-dr.github.io/etcd-backup-method"

// plane is a hosted cluster on the node.
type plane struct {
	*node.Hosted
	t *testing.T
	n *node.Node
}

func newPlane(t *testing.T, opts fixture.Options, withAPIServer bool) plane {
	n := node.Get(t)
	return plane{n.NewHosted(t, opts, withAPIServer), t, n}
}

// runningEtcd starts a cluster that has no nodes and no API server.
func runningEtcd(t *testing.T, version string, members int) plane {
	p := newPlane(t, fixture.Options{Platform: fixture.None, Pools: []fixture.Pool{}, EtcdVersion: version, EtcdMembers: members}, false)
	p.Start(t)
	return p
}

func (p plane) name() string { return p.Namespace + "/" + p.Name }

// backupBy returns a Backup of both namespaces. The method "" is the default.
func (p plane) backupBy(method string) *velerov1.Backup {
	backup := p.Backup()
	backup.Annotations[methodKey] = method
	return backup
}

func (p plane) backUp(spec *velerov1.Backup) *cluster.Backup {
	p.t.Helper()
	return p.n.Backup(p.t, spec).Expect(p.t, velerov1.BackupPhaseCompleted)
}

// lose destroys the cluster with its volumes, and has the modelled operator await its return.
func (p plane) lose() {
	p.t.Helper()
	p.Lose(p.t)
	model.Start(p.t, p.n.APIServer, p.OperatorOptions())
}

func restoreOf(backup *cluster.Backup) *velerov1.Restore {
	return cluster.AsTyped(&velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}})
}

func (p plane) restore(backup *cluster.Backup, want velerov1.RestorePhase) *cluster.Restore {
	p.t.Helper()
	return p.n.Restore(p.t, restoreOf(backup)).Expect(p.t, want)
}

func (p plane) isHeld() bool { return expect.PauseOf(p.n.Live(p.t, p.HostedCluster())) != "" }

// wantHeld fails unless the cluster is held, no etcd runs, and verify cannot be made to release it.
func (p plane) wantHeld() {
	p.t.Helper()
	p.n.Run(p.t, 1, "verify", p.name(), "--fix", "--allow-new-nodes")
	if !p.isHeld() {
		p.t.Fatal("the cluster is released without its etcd's data")
	}
	for _, pod := range p.n.Pods(p.t, p.ControlPlaneNamespace, "app", "etcd") {
		if pod.Spec.Containers[0].Name == "etcd" {
			p.t.Errorf("Pod %s is to run etcd while the cluster is held", pod.Name)
		}
	}
}

const keys = 30

// put outlasts an election, and returns the revision of the last write.
func (p plane) put(values map[string]string, options ...clientv3.OpOption) (revision int64) {
	p.t.Helper()
	member := p.Etcd(p.t, "etcd-0")
	for key, value := range values {
		cluster.Eventually(p.t, func() error {
			response, err := member.Put(p.t.Context(), key, value, options...)
			if err == nil {
				revision = response.Header.Revision
			}
			return err
		})
	}
	return revision
}

// write gives every key one value, and returns the last revision.
func (p plane) write(value string) int64 {
	p.t.Helper()
	values := map[string]string{}
	for i := range keys {
		values[fmt.Sprint("/test/", i)] = value
	}
	return p.put(values)
}

// settle waits until each member has written all that it has applied to its database.
func (p plane) settle() {
	p.t.Helper()
	for _, name := range p.Members() {
		member := p.Etcd(p.t, name)
		_, err := member.Get(p.t.Context(), "health")
		cluster.Must(p.t, err)
		_, err = pb.NewMaintenanceClient(member.ActiveConnection()).HashKV(p.t.Context(), &pb.HashKVRequest{}) // which commits first
		cluster.Must(p.t, err)
	}
}

// raiseNoSpace raises the alarm that makes etcd refuse writes.
func (p plane) raiseNoSpace() {
	p.t.Helper()
	_, err := pb.NewMaintenanceClient(p.Etcd(p.t, "etcd-0").ActiveConnection()).Alarm(p.t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
	cluster.Must(p.t, err)
	p.settle()
}

// wantOneEtcd fails unless each member has every key with that value and no
// alarm, and their hashes agree.
func (p plane) wantOneEtcd(value string) {
	p.t.Helper()
	for _, name := range p.Members() {
		member := p.Etcd(p.t, name)
		got, err := member.Get(p.t.Context(), "/test/", clientv3.WithPrefix())
		cluster.Must(p.t, err)
		if len(got.Kvs) != keys || slices.ContainsFunc(got.Kvs, func(pair *mvccpb.KeyValue) bool { return string(pair.Value) != value }) {
			p.t.Fatalf("%s has %v, want %d keys with the value %q", name, got.Kvs, keys, value)
		}
		if alarms, err := member.AlarmList(p.t.Context()); err != nil || len(alarms.Alarms) > 0 {
			p.t.Fatalf("%s has the alarms %v (error: %v)", name, alarms, err)
		}
	}
	c, err := kube.New(p.n.Config)
	cluster.Must(p.t, err)
	cluster.Must(p.t, etcd.Compare(p.t.Context(), c, p.ControlPlaneNamespace, p.Members()).Err())
}

// wantCompacted fails unless each member tells a watch from an old revision to list again.
func (p plane) wantCompacted(revision int64) {
	p.t.Helper()
	for _, name := range p.Members() {
		ctx, cancel := context.WithTimeout(p.t.Context(), 20*time.Second)
		if got := <-p.Etcd(p.t, name).Watch(ctx, "/test/", clientv3.WithPrefix(), clientv3.WithRev(revision)); got.CompactRevision <= revision {
			p.t.Errorf("%s answers a watch from revision %d with %+v", name, revision, got)
		}
		cancel()
	}
}

// wantFolders fails unless each member's volume holds just these, and no file of ours.
func (p plane) wantFolders(want ...string) {
	p.t.Helper()
	for _, name := range p.Members() {
		volume := os.DirFS(p.Volume(p.t, name))
		got, err := fs.Glob(volume, "[^.]*") // Velero leaves .velero
		markers, markersErr := fs.Glob(volume, "data/member/snap/tmp*")
		cluster.Must(p.t, errors.Join(err, markersErr))
		if diff := cmp.Diff(want, append(got, markers...)); diff != "" {
			p.t.Errorf("the volume of %s (-want +got):\n%s", name, diff)
		}
	}
}

// wantNothingOfOurs fails if a label or annotation of ours is on a live object.
func (p plane) wantNothingOfOurs() {
	p.t.Helper()
	objects := []unstructured.Unstructured{*p.n.Live(p.t, p.HostedCluster())}
	for kind, version := range map[string]string{"StatefulSet": "apps/v1", "Deployment": "apps/v1", "Pod": "v1", "Secret": "v1", "PersistentVolumeClaim": "v1"} {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": version, "kind": kind + "List"}}
		cluster.Must(p.t, p.n.Client.List(p.t.Context(), list, client.InNamespace(p.ControlPlaneNamespace)))
		objects = append(objects, list.Items...)
	}
	for _, obj := range objects {
		if marks := fmt.Sprint(obj.GetLabels(), obj.GetAnnotations()); strings.Contains(marks, "hcp-dr.github.io/etcd-") || strings.Contains(marks, "hcp-dr.github.io/fence") {
			p.t.Errorf("%s %s is left with %s", obj.GetKind(), obj.GetName(), marks)
		}
	}
}

// wantBack fails unless the cluster is released, and serves that value from one
// etcd whose revision is past the one that clients have seen.
func (p plane) wantBack(value string, seen int64) {
	p.t.Helper()
	if p.isHeld() {
		p.t.Fatal("the cluster is still held")
	}
	p.wantOneEtcd(value)
	p.wantCompacted(seen)
	p.wantFolders("data")
	p.wantNothingOfOurs()
	p.write("after")
	p.wantOneEtcd("after")
}
