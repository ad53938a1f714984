package actions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/plugin/velero"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/restore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive/archivetest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
)

// world is a fake API server with a Backup and a Restore, to which tests feed
// items as Velero would. What Velero then does is for test/e2e to show.
type world struct {
	t       *testing.T
	client  *kube.Client
	backup  *velerov1.Backup
	restore *velerov1.Restore
	// fault, if set, fails every read.
	fault error
	// reads counts requests, and listed the objects in their answers.
	reads, listed atomic.Int64
	// unlisted is a kind of list that fails, and refuse may fail a patch.
	unlisted string
	refuse   func(client.Object) error
	// archive is the Backup's files. Without it, they are what archived has when they are read.
	archive  restore.Archive
	archived []*unstructured.Unstructured

	logs     *logtest.Hook
	backups  *backupAction
	restores *restoreAction
}

// alwaysServed are the kinds that a world has without an object of them.
var alwaysServed = []string{
	"v1 Namespace", "v1 Secret", "v1 ConfigMap", "v1 Pod", "v1 PersistentVolumeClaim", "v1 PersistentVolume", "v1 Event",
	"hypershift.openshift.io/v1beta1 HostedCluster", "hypershift.openshift.io/v1beta1 NodePool",
	"hypershift.openshift.io/v1beta1 HostedControlPlane", "hypershift.openshift.io/v1beta1 HCPEtcdBackup",
	"cluster.x-k8s.io/v1beta1 Cluster", "cluster.x-k8s.io/v1beta1 MachineDeployment", "cluster.x-k8s.io/v1beta1 MachineSet",
	"snapshot.storage.k8s.io/v1 VolumeSnapshot", "snapshot.storage.k8s.io/v1 VolumeSnapshotContent",
}

type served []*metav1.APIResourceList

func (s served) ServerPreferredResources() ([]*metav1.APIResourceList, error) { return s, nil }

// newWorld returns a world in which the objects are live. Its Backup and Restore
// have no filters; a test changes them before its first item.
func newWorld(t *testing.T, live ...*unstructured.Unstructured) *world {
	t.Helper()
	return newWorldServing(t, nil, live)
}

// newWorldServing also serves the kinds of some objects that are not live.
func newWorldServing(t *testing.T, others, live []*unstructured.Unstructured) *world {
	t.Helper()
	var kinds []schema.GroupVersionKind
	for _, kind := range alwaysServed {
		version, name, _ := strings.Cut(kind, " ")
		kinds = append(kinds, schema.FromAPIVersionAndKind(version, name))
	}
	builder := fake.NewClientBuilder().WithScheme(kube.Scheme())
	for _, obj := range slices.Concat(others, live) {
		// A server prefers one version of a kind.
		kinds = append(slices.DeleteFunc(kinds, func(kind schema.GroupVersionKind) bool { return kind.GroupKind() == obj.GroupVersionKind().GroupKind() }), obj.GroupVersionKind())
	}
	for _, obj := range live {
		builder.WithObjects(obj.DeepCopy())
	}
	mapper, resources := meta.NewDefaultRESTMapper(nil), served{}
	for _, kind := range kinds {
		sample := &unstructured.Unstructured{}
		sample.SetGroupVersionKind(kind)
		plural := kind.GroupVersion().WithResource(ordering.IDOf(sample).Resource)
		namespaced := !slices.Contains([]string{"Namespace", "PersistentVolume", "VolumeSnapshotContent", "StorageClass"}, kind.Kind)
		mapper.AddSpecific(kind, plural, plural, map[bool]meta.RESTScope{true: meta.RESTScopeNamespace, false: meta.RESTScopeRoot}[namespaced])
		resources = append(resources, &metav1.APIResourceList{GroupVersion: kind.GroupVersion().String(), APIResources: []metav1.APIResource{
			{Name: plural.Resource, Kind: kind.Kind, Namespaced: namespaced, Verbs: []string{"create", "delete", "get", "list"}},
		}})
		if kind.Kind == "NodePool" {
			builder.WithStatusSubresource(sample)
		}
	}

	w := &world{t: t}
	w.backup = &velerov1.Backup{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "nightly", UID: "backup-uid"}}
	w.restore = &velerov1.Restore{ObjectMeta: metav1.ObjectMeta{Namespace: "velero", Name: "undo", UID: "restore-uid"}}
	w.restore.Spec.BackupName = w.backup.Name
	w.restore.Annotations = map[string]string{hypershift.WaitForNodesAnnotation: "false"} // no node ever reports here
	builder.WithInterceptorFuncs(interceptor.Funcs{Get: w.get, List: w.list, Patch: w.patch, SubResourcePatch: patchStatus})
	w.client = &kube.Client{Client: builder.WithRESTMapper(mapper).Build(), Discovery: resources}
	w.restart()
	return w
}

func (w *world) get(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	w.reads.Add(1)
	if err := cmp.Or(w.fault, ctx.Err()); err != nil {
		return err
	}
	if backup, ok := obj.(*velerov1.Backup); ok && key.Name == w.backup.Name {
		w.backup.DeepCopyInto(backup)
		return nil
	}
	return c.Get(ctx, key, obj, opts...)
}

func (w *world) list(ctx context.Context, c client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
	w.reads.Add(1)
	if w.fault != nil {
		return w.fault
	}
	if w.unlisted != "" && list.GetObjectKind().GroupVersionKind().Kind == w.unlisted {
		return errors.New("the conversion webhook is down")
	}
	err := fakeapi.List(ctx, c, list, opts...)
	w.listed.Add(int64(meta.LenList(list)))
	return err
}

func (w *world) patch(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	if w.refuse != nil {
		if err := w.refuse(obj); err != nil {
			return err
		}
	}
	return c.Patch(ctx, obj, patch, opts...)
}

// patchStatus honours a resource version in the patch, as an API server does and the fake does not.
func patchStatus(ctx context.Context, c client.Client, name string, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	var sent metav1.PartialObjectMetadata
	current := obj.DeepCopyObject().(client.Object)
	data, err := patch.Data(obj)
	if err := errors.Join(err, json.Unmarshal(data, &sent), c.Get(ctx, client.ObjectKeyFromObject(obj), current)); err != nil {
		return err
	}
	if sent.ResourceVersion != "" && sent.ResourceVersion != current.GetResourceVersion() {
		return apierrors.NewConflict(schema.GroupResource{}, obj.GetName(), errors.New("it has been modified"))
	}
	return c.SubResource(name).Patch(ctx, obj, patch, opts...)
}

// restart stands for a new plugin process, as each poll gets.
func (w *world) restart() {
	var log *logrus.Logger
	log, w.logs = logtest.NewNullLogger()
	env := environment{connect: func() (*kube.Client, error) { return w.client, nil }}
	env.open = func(*kube.Client, *velerov1.Backup) restore.Archive {
		if w.archive != nil {
			return w.archive
		}
		return tarball(archivetest.Tarball(w.t, w.archived...))
	}
	w.backups = &backupAction{environment: env, log: log, runs: &backupRuns{}}
	w.restores = &restoreAction{environment: env, log: log}
}

// logged returns the messages at one level.
func (w *world) logged(level logrus.Level) []string {
	var messages []string
	for _, entry := range w.logs.AllEntries() {
		if entry.Level == level {
			messages = append(messages, entry.Message)
		}
	}
	return messages
}

// backedUp is what a backup action returns.
type backedUp struct {
	*unstructured.Unstructured
	additional, again []string
	operation         string
}

func (w *world) backUp(obj *unstructured.Unstructured) backedUp {
	w.t.Helper()
	execute := w.backups.Execute
	if obj.GetKind() == "Pod" {
		execute = etcdPodAction{w.backups}.Execute
	}
	item, additional, operation, again, err := execute(obj.DeepCopy(), w.backup)
	if err != nil {
		w.t.Fatalf("backing up %s: %v", obj.GetName(), err)
	}
	return backedUp{&unstructured.Unstructured{Object: item.UnstructuredContent()}, idStrings(additional), idStrings(again), operation}
}

// restored is what a restore action returns.
type restored struct {
	*unstructured.Unstructured
	additional []string
	operation  string
	skipped    bool
}

// tryRestore strips an archived object as Velero does, and runs the action.
func (w *world) tryRestore(archived *unstructured.Unstructured) (restored, error) {
	item := archived.DeepCopy()
	delete(item.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "ownerReferences"} {
		unstructured.RemoveNestedField(item.Object, "metadata", field)
	}
	out, err := w.restores.Execute(&velero.RestoreItemActionExecuteInput{Item: item, ItemFromBackup: archived.DeepCopy(), Restore: w.restore})
	if err != nil {
		return restored{}, err
	}
	return restored{&unstructured.Unstructured{Object: out.UpdatedItem.UnstructuredContent()}, idStrings(out.AdditionalItems), out.OperationID, out.SkipRestore}, nil
}

func (w *world) mustRestore(archived *unstructured.Unstructured) restored {
	w.t.Helper()
	out, err := w.tryRestore(archived)
	if err != nil {
		w.t.Fatal(err)
	}
	return out
}

func (w *world) create(objects ...*unstructured.Unstructured) {
	w.t.Helper()
	for _, obj := range objects {
		if err := w.client.Create(w.t.Context(), obj.DeepCopy()); err != nil {
			w.t.Fatal(err)
		}
	}
}

// live returns the fake server's copy of obj, or nil.
func (w *world) live(obj *unstructured.Unstructured) *unstructured.Unstructured {
	w.t.Helper()
	live, err := w.client.Find(w.t.Context(), ordering.IDOf(obj))
	if err != nil {
		w.t.Fatal(err)
	}
	return live
}

func idStrings(ids []velero.ResourceIdentifier) []string {
	var out []string
	for _, id := range ids {
		out = append(out, ordering.ID(id).String())
	}
	return out
}

// object parses one object from YAML.
func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

// wantOne fails unless there is exactly one message, and it holds every part.
func wantOne(t *testing.T, messages []string, parts ...string) {
	t.Helper()
	if len(messages) != 1 || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(messages[0], part) }) {
		t.Errorf("want one message with %q, got %q", parts, messages)
	}
}

// wantError fails unless err holds every part.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("want an error with %q, got none", parts)
	}
	wantOne(t, []string{err.Error()}, parts...)
}
