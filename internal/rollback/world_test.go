package rollback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fakeapi"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// world is an API server in memory, whose controllers act whenever a rollback
// waits. A volume is a map from folder to content. fill's own tests run the script.
type world struct {
	t      *testing.T
	api    *fakeapi.API
	hosted *fixture.Cluster
	method Method

	disks    map[string]map[string]string
	bumps    map[string]bool
	revision int64
	// silent is what a member answers instead of its revision.
	silent error
	// downloadFails makes the next Restore leave its claims unbound, and fail.
	downloadFails bool
	// blip makes the API server refuse one poll.
	blip     bool
	compared etcd.Comparison
	uids     int
}

func newWorld(t *testing.T, method Method) *world {
	w := &world{t: t, method: method, hosted: fixture.New(fixture.Options{EtcdMembers: 3, Pools: []fixture.Pool{{Replicas: 1, AutoRepair: true}}}),
		disks: map[string]map[string]string{}, bumps: map[string]bool{}}
	w.hosted.Objects = slices.DeleteFunc(w.hosted.Objects, func(obj *unstructured.Unstructured) bool {
		kind := obj.GetKind()
		if kind == "Deployment" || kind == "Pod" || kind == "Secret" {
			return obj.GetName() != "kube-apiserver" && obj.GetName() != "root-ca" && obj.GetName() != w.keyName() && obj.GetLabels()["app"] != "etcd"
		}
		return slices.Contains([]string{"Namespace", "ConfigMap", "Service", "Route", "ReplicaSet"}, kind)
	})
	for _, volume := range w.hosted.All("PersistentVolume") {
		w.disks[volume.GetName()] = map[string]string{"data": "old"}
	}
	w.api = fakeapi.New(t, w.hosted.Objects...)
	return w
}

func (w *world) keyName() string {
	return hypershift.String(w.hosted.HostedCluster(), "spec", "secretEncryption", "aescbc", "activeKey", "name")
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) Examine(_ context.Context, name string, _ hypershift.Cluster) (Source, error) {
	backup := &report.Backup{Namespace: "velero", Name: name, Started: time.Now()}
	return Source{Backup: backup, Method: w.method, Revision: 100, Machines: []string{w.hosted.All("Machine")[0].GetName()}}, nil
}

func (*world) Sign(context.Context, report.Backup, string) (fill.Access, error) {
	return fill.Access{Signed: objectstore.Signed{URL: "https://store/1.db", Expires: time.Now().Add(time.Hour)}}, nil
}

func (w *world) Revision(context.Context, string, string) (int64, error) { return w.revision, w.silent }

func (w *world) Compare(context.Context, string, []string) etcd.Comparison { return w.compared }

var errKilled = errors.New("killed")

// mortal lets so many writes through, as a process does that is then killed.
type mortal struct {
	client.Client
	writes int
}

func (m *mortal) write(do func() error) error {
	if m.writes--; m.writes < 0 {
		return errKilled
	}
	return do()
}

func (m *mortal) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return m.write(func() error { return m.Client.Create(ctx, obj, opts...) })
}

func (m *mortal) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return m.write(func() error { return m.Client.Update(ctx, obj, opts...) })
}

func (m *mortal) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return m.write(func() error { return m.Client.Patch(ctx, obj, patch, opts...) })
}

func (m *mortal) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return m.write(func() error { return m.Client.Delete(ctx, obj, opts...) })
}

const immortal = 1 << 30

// run is one run of the command, which is killed after so many writes.
func (w *world) run(request Request, writes int) (*Plan, error) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	waits := 0
	r := &Rollback{
		Client:  &kube.Client{Client: &mortal{w.api.Client.Client, writes}, Discovery: w.api},
		Cluster: types.NamespacedName{Namespace: w.hosted.Namespace, Name: w.hosted.Name}, Backups: w, Etcd: w, Request: request, Pace: job.Pace{Poll: time.Microsecond},
	}
	r.Progress = func(status string) {
		w.api.Fault = nil
		if !strings.HasPrefix(status, "waiting") {
			return
		}
		if waits++; waits > 100 {
			cancel()
		}
		if w.blip && strings.HasPrefix(status, "waiting for the members") {
			w.blip, w.api.Fault = false, syscall.ECONNREFUSED
			return
		}
		w.act()
	}
	plan, err := r.Plan(ctx)
	if err == nil && plan.OK {
		err = r.Run(ctx, plan)
	}
	return plan, err
}

func (w *world) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: w.hosted.ControlPlaneNamespace, Name: name}
}

func (w *world) create(obj client.Object, name string) {
	w.uids++
	obj.SetNamespace(w.hosted.ControlPlaneNamespace)
	obj.SetName(name)
	obj.SetUID(types.UID(fmt.Sprint("uid-", w.uids)))
	w.must(client.IgnoreAlreadyExists(w.api.Create(w.t.Context(), obj)))
}

func (w *world) act() {
	w.restoreClaims()
	w.bindVolumes()
	set := w.api.Live(w.hosted.Get("StatefulSet", "etcd"))
	for i := range 3 {
		w.syncPod(set, fill.MemberName(i))
	}
	w.syncPod(w.api.Live(w.hosted.Get("Deployment", "kube-apiserver")), "kube-apiserver")
	w.api.Change(w.hosted.HostedCluster(), func(obj *unstructured.Unstructured) {
		unstructured.RemoveNestedField(obj.Object, "status", "conditions")
	})
	w.api.Change(w.hosted.All("Machine")[0], func(obj *unstructured.Unstructured) { fixture.ReportNode(obj, "True", time.Now()) })
}

func (w *world) syncPod(workload *unstructured.Unstructured, name string) {
	pod := &corev1.Pod{}
	exists := w.api.Get(w.t.Context(), w.key(name), pod) == nil
	switch wanted := hypershift.Int(workload, "spec", "replicas") > 0; {
	case exists && !wanted:
		w.must(w.api.Delete(w.t.Context(), pod))
	case wanted && !exists:
		template, _, _ := unstructured.NestedMap(workload.Object, "spec", "template")
		w.must(runtime.DefaultUnstructuredConverter.FromUnstructured(template, pod))
		if len(pod.Spec.InitContainers) == 0 || pod.Spec.InitContainers[0].Name != fill.Name {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		} else {
			pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: fill.Name, State: corev1.ContainerState{Terminated: w.runScript(name, pod)}}}
		}
		w.create(pod, name)
	}
}

func (w *world) disk(member string) map[string]string {
	var claim corev1.PersistentVolumeClaim
	if err := w.api.Get(w.t.Context(), w.key("data-"+member), &claim); err != nil {
		w.t.Fatalf("%s would get an empty volume: %v", member, err)
	}
	return w.disks[claim.Spec.VolumeName]
}

func (w *world) runScript(member string, pod *corev1.Pod) *corev1.ContainerStateTerminated {
	if w.api.Get(w.t.Context(), w.key("kube-apiserver"), &corev1.Pod{}) == nil {
		w.t.Error("a member's volume is worked on while the API server runs")
	}
	env, disk := map[string]string{}, w.disk(member)
	for _, variable := range pod.Spec.InitContainers[0].Env {
		env[variable.Name] = variable.Value
	}
	switch action, kept := fill.Action(env["ACTION"]), disk[env["KEPT"]]; {
	case action == fill.Replace && kept == "":
		disk[env["KEPT"]], disk["data"], w.bumps[env["BUMP"]] = disk["data"], "backup", true
	case action == fill.Inspect:
		return &corev1.ContainerStateTerminated{Message: "100 4096"} // the revision and the size
	case action == fill.PutBack && kept != "":
		disk["data"] = kept
		delete(disk, env["KEPT"])
	case action == fill.ExpectKept && kept == "":
		return &corev1.ContainerStateTerminated{ExitCode: 64, Message: "it is gone"}
	}
	return &corev1.ContainerStateTerminated{}
}

func (w *world) restoreClaims() {
	var restores velerov1.RestoreList
	w.must(w.api.List(w.t.Context(), &restores))
	for _, restore := range restores.Items {
		for i := 0; i < 3 && restore.Status.Phase == ""; i++ {
			name := fmt.Sprint("restored-", restore.Name, i)
			claim, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
			claim.Labels, claim.Spec.VolumeName = map[string]string{velerov1.BackupNameLabel: restore.Spec.BackupName, velerov1.RestoreNameLabel: restore.Name}, name
			if w.downloadFails {
				claim.Spec.VolumeName = ""
			}
			exists := w.api.Get(w.t.Context(), w.key(fill.ClaimName(i)), &corev1.PersistentVolumeClaim{}) == nil
			if w.create(claim, fill.ClaimName(i)); exists || w.downloadFails {
				continue
			}
			volume.Name, volume.Spec.PersistentVolumeReclaimPolicy, w.disks[name] = name, corev1.PersistentVolumeReclaimDelete, map[string]string{"data": "backup"}
			volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
			w.must(w.api.Create(w.t.Context(), volume))
		}
		if restore.Status.Phase != "" {
			continue
		}
		restore.Status.Phase = velerov1.RestorePhaseCompleted
		if w.downloadFails {
			restore.Status.Phase, w.downloadFails = velerov1.RestorePhasePartiallyFailed, false
		}
		w.must(w.api.Update(w.t.Context(), &restore))
	}
}

// bindVolumes destroys a volume that has no claim, unless it is retained.
func (w *world) bindVolumes() {
	var volumes corev1.PersistentVolumeList
	w.must(w.api.List(w.t.Context(), &volumes))
	for _, volume := range volumes.Items {
		var claim corev1.PersistentVolumeClaim
		bound := w.api.Get(w.t.Context(), w.key(volume.Spec.ClaimRef.Name), &claim) == nil && claim.Spec.VolumeName == volume.Name
		if !bound && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			w.t.Errorf("PersistentVolume %s is destroyed", volume.Name)
		}
		if bound && volume.Spec.ClaimRef.UID == "" {
			volume.Spec.ClaimRef.UID = claim.UID
			w.must(w.api.Update(w.t.Context(), &volume))
			volume.Status.Phase = corev1.VolumeBound
			w.must(w.api.Status().Update(w.t.Context(), &volume))
		}
	}
}
