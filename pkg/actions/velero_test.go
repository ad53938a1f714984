package actions

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"testing"
	"testing/synctest"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// tarball is an archive in memory.
type tarball []byte

func (b tarball) Read(_ context.Context, visit archive.Visitor) (archive.Summary, error) {
	return archive.Read(bytes.NewReader(b), archive.DefaultLimits(), visit)
}

func (b tarball) Open(ctx context.Context, contents bool) (*archived.Inventory, error) {
	return archived.Load(func(visit archive.Visitor) (archive.Summary, error) { return b.Read(ctx, visit) }, archived.Options{Contents: contents})
}

func (tarball) WhyReadOnly(context.Context) error { return nil }

func (b tarball) HostedClusters(ctx context.Context) (clusters []catalog.ListedCluster, err error) {
	_, err = b.Read(ctx, func(item archive.Item) {
		if item.Resource == hypershift.HostedClusters.String() {
			clusters = append(clusters, catalog.ListedCluster{NamespacedName: types.NamespacedName{Namespace: item.Namespace, Name: item.Name}})
		}
	})
	return clusters, err
}

// serve makes the objects the archive of the world's Backup.
func (w *world) serve(objects ...*unstructured.Unstructured) {
	w.archive = tarball(archivetest.Tarball(w.t, objects...))
	w.restart()
}

// archiveOf returns what a backup of both namespaces holds of live clusters, with
// etcd's volumes moved by the data mover. The first cluster is the one it is for.
func archiveOf(t *testing.T, withPlugin bool, clusters ...*fixture.Cluster) []*unstructured.Unstructured {
	t.Helper()
	w := worldOf(t, clusters...)
	w.backup.Annotations[hypershift.MethodAnnotation], w.backup.Spec.IncludedNamespaces = "volumeSnapshot", clusters[0].Namespaces()
	var objects []*unstructured.Unstructured
	seen := map[ordering.ID]bool{}
	for i, c := range clusters {
		for _, obj := range c.Objects {
			id := ordering.IDOf(obj)
			if seen[id] || i > 0 && obj.GetNamespace() != c.Namespace || obj.GetDeletionTimestamp() != nil {
				continue
			}
			seen[id], obj = true, obj.DeepCopy()
			if withPlugin {
				obj = w.backUp(obj).Unstructured
			}
			if hypershift.IsEtcdClaim(obj.GetName()) {
				kube.Annotate(obj, velerov1.DataUploadNameAnnotation, "velero/upload")
			}
			if obj.GetAnnotations()[velerov1.SkipFromBackupAnnotation] == "" {
				objects = append(objects, obj)
			}
		}
	}
	return objects
}

// except returns the objects that are not of this kind, or do not have this name.
func except(objects []*unstructured.Unstructured, kindsOrNames ...string) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(objects), func(obj *unstructured.Unstructured) bool {
		return slices.Contains(kindsOrNames, obj.GetKind()) || slices.Contains(kindsOrNames, obj.GetName())
	})
}

// targetFor returns an empty world that serves every kind of the objects, and has
// them for its archive.
func targetFor(t *testing.T, archived []*unstructured.Unstructured, live ...*unstructured.Unstructured) *world {
	t.Helper()
	w := newWorldServing(t, archived, live)
	w.serve(archived...)
	return w
}

// outcome is what became of the items of a restore.
type outcome struct {
	operations, errors []string
	written            []ordering.ID
}

// run does with the items as Velero would, in its default order, but polls nothing.
func (w *world) run(items []*unstructured.Unstructured) (out outcome) {
	w.t.Helper()
	w.restart()
	first := []string{"Namespace", "StorageClass", "PersistentVolume", "PersistentVolumeClaim", "Role", "RoleBinding", "Secret", "ConfigMap", "Pod", "Service"}
	rank := func(obj *unstructured.Unstructured) int {
		if obj.GetKind() == "Cluster" {
			return len(first) + 1
		}
		return (slices.Index(first, obj.GetKind()) + len(first) + 1) % (len(first) + 1)
	}
	items = slices.SortedStableFunc(slices.Values(items), func(a, b *unstructured.Unstructured) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(ordering.IDOf(a).String(), ordering.IDOf(b).String()))
	})
	done := map[*unstructured.Unstructured]bool{}
	var restoreOne func(*unstructured.Unstructured)
	restoreOne = func(item *unstructured.Unstructured) {
		if done[item] {
			return
		}
		done[item] = true
		if item.GetKind() == "Namespace" || item.GetNamespace() != "" {
			namespace := item
			if item.GetNamespace() != "" {
				namespace = object(w.t, `{apiVersion: v1, kind: Namespace, metadata: {name: `+item.GetNamespace()+`}}`)
			}
			if w.live(namespace) == nil {
				w.create(namespace)
			}
		}
		if item.GetKind() == "Namespace" {
			return
		}
		got, err := w.tryRestore(item)
		if err != nil {
			out.errors = append(out.errors, err.Error())
			return
		}
		if got.operation != "" {
			out.operations = append(out.operations, got.operation)
		}
		if got.skipped {
			return
		}
		for _, other := range items {
			if slices.Contains(got.additional, ordering.IDOf(other).String()) {
				restoreOne(other)
			}
		}
		kube.Label(got, velerov1.BackupNameLabel, w.backup.Name)
		kube.Label(got, velerov1.RestoreNameLabel, w.restore.Name)
		switch live := w.live(item); {
		case live == nil:
			w.create(got.Unstructured)
		case w.restore.Spec.ExistingResourcePolicy == velerov1.PolicyTypeUpdate:
			w.edit(item, func(obj *unstructured.Unstructured) { obj.Object["data"] = got.Object["data"] })
		default:
			return
		}
		out.written = append(out.written, ordering.IDOf(item))
	}
	for _, item := range items {
		restoreOne(item)
	}
	return out
}

// runAndFill is run, and then leaves what the fill of etcd's volumes does when it is through.
func (w *world) runAndFill(items []*unstructured.Unstructured) outcome {
	w.t.Helper()
	out := w.run(items)
	for _, item := range items {
		if item.GetKind() == "HostedCluster" && w.live(item) != nil {
			w.edit(item, func(obj *unstructured.Unstructured) { kube.Unannotate(obj, hypershift.FillAnnotation) })
			state := ordering.ID{GroupResource: hypershift.Secrets, Namespace: hypershift.ControlPlaneNamespace(item.GetNamespace(), item.GetName()), Name: fill.Name}
			if err := w.client.Remove(w.t.Context(), state); err != nil {
				w.t.Fatal(err)
			}
		}
	}
	return out
}

// lapseAfterADay sets holdDuration.
func (w *world) lapseAfterADay() {
	w.t.Helper()
	w.create(object(w.t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: velero, name: hypershift-oadp-plugin-config}, data: {holdDuration: 24h}}`))
}

// restoreFully runs a restore to its end, and returns all that failed.
func (w *world) restoreFully(items []*unstructured.Unstructured) []string {
	w.t.Helper()
	out := w.run(items)
	return append(out.errors, w.poll(out.operations)...)
}

// again stands for a second Restore.
func (w *world) again() {
	w.restore = w.restore.DeepCopy()
	w.restore.Name, w.restore.UID = w.restore.Name+"-again", w.restore.UID+"-again"
}

func (w *world) edit(obj *unstructured.Unstructured, change func(*unstructured.Unstructured)) {
	w.t.Helper()
	if err := w.client.Edit(w.t.Context(), w.live(obj), change); err != nil {
		w.t.Fatal(err)
	}
}

func unpause(obj *unstructured.Unstructured) {
	unstructured.RemoveNestedField(obj.Object, "spec", "pausedUntil")
}

// marked returns the objects that still have a hold's mark or pause.
func (w *world) marked(objects []*unstructured.Unstructured) (ids []string) {
	w.t.Helper()
	for _, obj := range objects {
		live := w.live(obj)
		if live == nil {
			continue
		}
		_, annotated := live.GetAnnotations()[hypershift.ClusterAPIPausedAnnotation]
		if paused, _, _ := unstructured.NestedBool(live.Object, "spec", "paused"); paused || annotated || hold.IsHeld(live) || pausedUntil(live) != pausedUntil(obj) {
			ids = append(ids, ordering.IDOf(obj).String())
		}
	}
	return ids
}

// instantly runs a test on a clock that does not wait.
func instantly(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func (w *world) addFileSystemBackup(namespace, pod string) {
	w.t.Helper()
	files := &velerov1.PodVolumeBackup{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: pod, Labels: map[string]string{velerov1.BackupNameLabel: w.backup.Name}}}
	files.Spec.Pod.Namespace, files.Spec.Pod.Name, files.Spec.Volume, files.Status.SnapshotID = namespace, pod, "data", "s"
	if err := w.client.Create(w.t.Context(), files); err != nil {
		w.t.Fatal(err)
	}
}
