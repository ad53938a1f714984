//go:build e2e

package bench

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// workload is objects on the source cluster, and the Backup that takes them.
type workload struct {
	backup   *velerov1.Backup
	objects  []client.Object
	clusters []*fixture.Cluster
	// saved names the newest backup of each side.
	saved sides[string]
}

var grownPool = fixture.Pool{Replicas: 3, Autoscaled: true, AutoRepair: true}

// hostedClusters creates n clusters in one namespace. The Backup names it and
// every control plane, so that Velero alone does the same work.
func hostedClusters(b *testing.B, n int, opts fixture.Options) *workload {
	b.Helper()
	opts.Namespace = cluster.Name("clusters")
	w := &workload{}
	for i := range n {
		opts.Name = fmt.Sprintf("hosted-%02d", i)
		hosted := fixture.New(opts)
		if w.backup == nil {
			w.backup = hosted.Backup()
		} else {
			w.backup.Spec.IncludedNamespaces = append(w.backup.Spec.IncludedNamespaces, hosted.ControlPlaneNamespace)
		}
		w.clusters = append(w.clusters, hosted)
		for _, object := range hosted.Objects {
			w.objects = append(w.objects, object)
		}
	}
	source := cluster.Source(b).Client
	inParallel(b, w.clusters, func(hosted *fixture.Cluster) error { return hosted.Apply(b.Context(), source) })
	return w
}

// application creates a namespace of Secrets and ConfigMaps of about 1 KiB.
func application(b *testing.B, items int) *workload {
	b.Helper()
	namespace, source := cluster.Name("shop"), cluster.Source(b)
	source.CreateNamespace(b, namespace)
	w := &workload{backup: &velerov1.Backup{Spec: velerov1.BackupSpec{IncludedNamespaces: []string{namespace}}}}
	for i := range items {
		meta, content := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("item-%04d", i)}, strings.Repeat(rand.Text(), 40)
		if i%2 == 0 {
			w.objects = append(w.objects, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"content": []byte(content)}})
		} else {
			w.objects = append(w.objects, &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"content": content}})
		}
	}
	inParallel(b, w.objects, func(object client.Object) error { return source.Client.Create(b.Context(), object) })
	return w
}

// remove takes a restored workload off the target, so that every restore finds
// it empty.
func (w *workload) remove(b *testing.B) {
	b.Helper()
	target := cluster.Target(b).Client
	inParallel(b, w.objects, func(object client.Object) error {
		return client.IgnoreNotFound(target.Delete(b.Context(), object, client.GracePeriodSeconds(0)))
	})
	// No controller finishes the deletion of a namespace here.
	inParallel(b, w.backup.Spec.IncludedNamespaces, func(name string) error {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if err := target.Delete(b.Context(), namespace); err != nil {
			return client.IgnoreNotFound(err)
		}
		if err := target.Get(b.Context(), client.ObjectKeyFromObject(namespace), namespace); err != nil {
			return err
		}
		namespace.Spec.Finalizers = nil
		return client.IgnoreNotFound(target.SubResource("finalize").Update(b.Context(), namespace))
	})
}

func inParallel[T any](b *testing.B, items []T, do func(T) error) {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	cluster.Must(b, group.Wait())
}
