//go:build e2e

// Package rollback_test restores and rolls back real etcd, through the real
// Velero and Cluster API. The kubelet is the stand-in of package kubelet.
package rollback_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/kubelet"
)

func TestMain(m *testing.M) { cluster.MainWith(m, cluster.APIOptions{RealClusterAPI: true}) }

var members = etcdtest.Names(3)

// newHosted returns a cluster of three members, whose Pods are left to the kubelet.
func newHosted(t *testing.T, opts fixture.Options) *fixture.Cluster {
	opts.Namespace, opts.EtcdMembers, opts.Labels = cluster.Name("clusters"), len(members), map[string]string{"backup": "yes"}
	hosted := fixture.New(opts)
	etcdtest.AddPKI(t, hosted)
	for _, name := range members {
		hosted.Remove("Pod", name)
	}
	return hosted
}

func withoutNodes() fixture.Options {
	return fixture.Options{Platform: fixture.None, Pools: []fixture.Pool{}}
}

func directSnapshotOf(hosted *fixture.Cluster) *velerov1.Backup {
	return &velerov1.Backup{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"hcp-dr.github.io/etcd-backup-method": "directSnapshot"}},
		Spec:       velerov1.BackupSpec{IncludedNamespaces: []string{hosted.Namespace}, LabelSelector: &metav1.LabelSelector{MatchLabels: hosted.Labels}},
	}
}

// plane is a hosted cluster on one management cluster.
type plane struct {
	*kubelet.Kubelet
	t      *testing.T
	api    *cluster.APIServer
	hosted *fixture.Cluster
}

func newPlane(t *testing.T, api *cluster.APIServer, hosted *fixture.Cluster, opts kubelet.Options) plane {
	return plane{kubelet.Start(t, api, hosted.ControlPlaneNamespace, opts), t, api, hosted}
}

// runningPlane creates the cluster, and waits until its etcd serves.
func runningPlane(t *testing.T, api *cluster.APIServer, hosted *fixture.Cluster, version string) plane {
	api.Apply(t, hosted)
	p := newPlane(t, api, hosted, kubelet.Options{Version: version})
	p.AwaitReady(t, len(members))
	return p
}

func (p plane) name() string { return p.hosted.Namespace + "/" + p.hosted.Name }

// put outlasts an election, and returns the revision of the write.
func (p plane) put(key, value string) (revision int64) {
	p.t.Helper()
	member := p.Etcd().Client(p.t, members[0])
	cluster.Eventually(p.t, func() error {
		response, err := member.Put(p.t.Context(), key, value)
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

const keys = 30

// write gives every key one value, and returns the last revision.
func (p plane) write(value string) (revision int64) {
	p.t.Helper()
	for i := range keys {
		revision = p.put(fmt.Sprint("/test/", i), value)
	}
	return revision
}

// isOneEtcd is nil if each member has every key with that value, and their hashes agree.
func (p plane) isOneEtcd(value string) error {
	p.t.Helper()
	p.AwaitReady(p.t, len(members))
	for _, name := range members {
		got, err := p.Etcd().Client(p.t, name).Get(p.t.Context(), "/test/", clientv3.WithPrefix())
		if err != nil {
			return err
		}
		for _, pair := range got.Kvs {
			if string(pair.Value) != value {
				return fmt.Errorf("%s has %s=%s, want %s", name, pair.Key, pair.Value, value)
			}
		}
		if len(got.Kvs) != keys {
			return fmt.Errorf("%s has %d keys, want %d", name, len(got.Kvs), keys)
		}
	}
	c, err := kube.New(p.api.Config)
	cluster.Must(p.t, err)
	dialer, err := etcd.NewDialer(p.t.Context(), c, p.hosted.ControlPlaneNamespace)
	cluster.Must(p.t, err)
	return dialer.Compare(p.t.Context(), members).Err()
}

// wantCompacted fails unless each member tells a watch from an old revision to list again.
func (p plane) wantCompacted(revision int64) {
	p.t.Helper()
	for _, name := range members {
		ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
		if got := <-p.Etcd().Client(p.t, name).Watch(ctx, "/test/", clientv3.WithPrefix(), clientv3.WithRev(revision)); got.CompactRevision <= revision {
			p.t.Errorf("%s answers a watch from revision %d with %+v", name, revision, got)
		}
		cancel()
	}
}

// wantFolders fails unless each member's volume holds just these, and no marker of ours.
func (p plane) wantFolders(want ...string) {
	p.t.Helper()
	for _, name := range members {
		volume := os.DirFS(p.Volume(p.t, "data-"+name))
		got, err := fs.Glob(volume, "*")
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
	objects := []unstructured.Unstructured{*p.api.Live(p.t, p.hosted.HostedCluster())}
	for kind, version := range map[string]string{"StatefulSet": "apps/v1", "Deployment": "apps/v1", "Pod": "v1", "Secret": "v1", "PersistentVolumeClaim": "v1"} {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": version, "kind": kind + "List"}}
		cluster.Must(p.t, p.api.Client.List(p.t.Context(), list, client.InNamespace(p.hosted.ControlPlaneNamespace)))
		objects = append(objects, list.Items...)
	}
	for _, obj := range objects {
		if marks := fmt.Sprint(obj.GetLabels(), obj.GetAnnotations()); strings.Contains(marks, "hcp-dr.github.io/etcd-") || strings.Contains(marks, "hcp-dr.github.io/fence") {
			p.t.Errorf("%s %s is left with %s", obj.GetKind(), obj.GetName(), marks)
		}
	}
}
