//go:build e2e

package recovery

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	velerov2alpha1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v2alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// reader returns the kubeconfig of someone who may only read, and no Secret.
func (s shell) reader() string {
	name := cluster.Name("reader")
	reads := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list"}}
	}
	s.Create(s.t,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name}},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: []rbacv1.PolicyRule{
			reads("", "namespaces", "configmaps"), reads("apps", "daemonsets"),
			reads("velero.io", "schedules", "backupstoragelocations"), reads("hypershift.openshift.io", "hostedclusters"),
		}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: s.Namespace, Name: name}},
		})
	return s.ServiceAccountKubeconfig(s.t, s.Namespace, name)
}

func (s shell) schedules() []velerov1.Schedule {
	var list velerov1.ScheduleList
	cluster.Must(s.t, s.Client.List(s.t.Context(), &list, client.InNamespace(s.Namespace)))
	return list.Items
}

// The sound cluster's etcd is real. The broken one's does not run, and Velero may not read one
// of its objects. Velero comes to that one first, and the two share their pull secret.
func TestProtectAndBackup(t *testing.T) {
	t.Parallel()
	namespace := cluster.Name("clusters")
	options := fixture.Options{
		Namespace: namespace, Name: "sound", PullSecret: "shared", Labels: map[string]string{"fleet": namespace},
	}
	sound := fixture.New(options)
	options.Name = "broken"
	broken, other := fixture.New(options), fixture.New(fixture.Options{Namespace: namespace, Name: "other"})
	sh := shell{t, cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/"+broken.ControlPlaneNamespace+"/deployments/kube-apiserver") {
				http.Error(w, "refused", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}})}
	reader := sh.reader()
	etcd := etcdtest.Apply(t, sh.APIServer, sound, etcdtest.V36)
	sh.Apply(t, other)
	// So seldom that it does not fall due by itself meanwhile.
	protect := "protect -l fleet=" + namespace + " --every 7d --keep 30d"

	printed := &velerov1.Schedule{}
	manifest := sh.run(0, protect+" --dry-run -o yaml --kubeconfig "+reader, "could not be asked for its plugins")
	cluster.Must(t, yaml.UnmarshalStrict([]byte(manifest), printed))
	if len(sh.schedules()) > 0 {
		t.Fatal("the dry run wrote a Schedule")
	}
	if said := sh.run(0, protect+" --yes", "admin on every guest", "restorable"); strings.Contains(said, "could not be asked") {
		t.Error("the estimate does not rest on etcd's size")
	}
	written := sh.schedules()[0]
	if written.Name != printed.Name || !equality.Semantic.DeepEqual(written.Spec.Template, printed.Spec.Template) {
		t.Errorf("it printed %+v, and wrote %+v", printed, written)
	}
	sh.run(0, protect, "Nothing to change")

	// A cluster that comes later is in the Schedule's next backup, and its faults cost the other nothing.
	sh.Apply(t, broken)
	shared := sh.RunSchedule(t, written.Name).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, shared.Errors(t), key(broken), "has no etcd data")
	expect.Message(t, shared.Errors(t), "Error backing up item", "refused")
	archive := shared.Archive(t)
	for _, obj := range sound.Objects {
		recreated := slices.Contains([]string{"Pod", "ReplicaSet", "PersistentVolumeClaim"}, obj.GetKind())
		if obj.GetNamespace() != "" && !recreated && archive[cluster.KeyOf(obj)] == nil {
			t.Errorf("the shared backup lacks %s", cluster.KeyOf(obj))
		}
	}
	for name := range archive {
		if strings.Contains(name, "other") || strings.HasPrefix(name, "namespaces/") && !strings.Contains(name, namespace) {
			t.Errorf("the shared backup holds %s", name)
		}
	}
	sh.outcomes(0, "check "+shared.Name+" --hosted-cluster "+key(sound))["sound"].expect(t, "restorable")

	verdicts := sh.outcomes(1, "backup -l fleet="+namespace+" --yes")
	verdicts["broken"].expect(t, "notRestorable")
	verdicts["sound"].expect(t, "restorable")
	sh.WaitBackup(t, verdicts["sound"].Backup.Name).Expect(t, velerov1.BackupPhaseCompleted)

	// Only --deep sees that this etcd has been empty so far.
	deep := strings.Fields("backup " + key(sound) + " --deep --yes --timeout " + cluster.Timeout.String())
	if said := sh.Run(t, 1, deep...); !strings.Contains(said, "SnapshotDamaged") {
		t.Errorf("of an empty etcd, --deep says:\n%s", said)
	}
	etcd.Grow(t, 1)
	sh.Run(t, 0, deep...)

	// Had the Schedule taken the fenced cluster, its backup would have that one's errors.
	model.StartWorkloads(t, sh.APIServer, broken)
	sh.run(0, "fence "+key(broken)+" --yes")
	archive = sh.RunSchedule(t, written.Name).Expect(t, velerov1.BackupPhaseCompleted).Archive(t)
	if archive[cluster.KeyOf(broken.HostedCluster())] != nil || archive[cluster.KeyOf(sound.HostedCluster())] == nil {
		t.Errorf("with one cluster fenced, the backup holds %q", archive.Keys("hostedclusters"))
	}

	kept := len(sh.backups())
	sh.run(0, "protect -l fleet="+namespace+" --remove --yes", "Deleted 1 Schedule")
	if len(sh.schedules()) > 0 || len(sh.backups()) < kept {
		t.Errorf("%d Schedules and %d of %d Backups are left", len(sh.schedules()), len(sh.backups()), kept)
	}
}

// startDataMover answers each DataUpload as Velero's node agent would, and copies nothing.
func (s shell) startDataMover() {
	meta := metav1.ObjectMeta{
		Namespace: s.Namespace, Name: "node-agent", Labels: map[string]string{"name": "node-agent", "role": "node-agent"},
	}
	spec := corev1.PodSpec{NodeName: "management-0", Containers: []corev1.Container{{Name: meta.Name, Image: "velero"}}}
	pod := &corev1.Pod{ObjectMeta: meta, Spec: spec}
	set := &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: spec},
	}}
	s.Create(s.t, pod, set)
	pod.Status.Phase, set.Status.NumberReady = corev1.PodRunning, 1
	status := s.Client.Status()
	cluster.Must(s.t, errors.Join(status.Update(s.t.Context(), pod), status.Update(s.t.Context(), set)))
	model.Repeat(s.t, "node agent", func(ctx context.Context) error {
		var uploads velerov2alpha1.DataUploadList
		err := s.Client.List(ctx, &uploads, client.InNamespace(s.Namespace))
		for _, upload := range uploads.Items {
			if upload.Status.Phase == "" {
				upload.Status.Phase, upload.Status.SnapshotID = velerov2alpha1.DataUploadPhaseCompleted, upload.Name
				err = errors.Join(err, s.Client.Update(ctx, &upload))
			}
		}
		return err
	})
}

// These Backups select only the HostedCluster, so etcd's volumes reach Velero as items that the plugin adds.
func TestProtectAndBackupByVolumes(t *testing.T) {
	t.Parallel()
	namespace := cluster.Name("clusters")
	hosted := fixture.New(fixture.Options{Namespace: namespace, EtcdMembers: 3, Labels: map[string]string{"fleet": namespace}})
	driver := model.StartSnapshotter(t, cluster.Source(t), namespace+".example.com")
	driver.Adopt(hosted.Objects)
	sh := shell{t, cluster.Source(t).StartVelero(t, cluster.VeleroOptions{
		Features: []string{"EnableCSI"}, Intercept: driver.Intercept, Flags: []string{"--disable-controllers=backup-repo"},
	})}
	sh.Apply(t, hosted)
	backup := "backup " + key(hosted) + " --etcd-backup-method volumeSnapshot --yes"
	sh.finds("EtcdCannotReachBucket", backup)

	// Velero completes this one, although nothing has reached the bucket.
	sh.startDataMover()
	sh.outcomes(1, backup)[hosted.Name].expect(t, "notRestorable", "VolumeDataMissing")

	sh.Store.Put(t, sh.RepositoryFolder(hosted.ControlPlaneNamespace)+"kopia.repository", []byte("not read"))
	sh.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: sh.Namespace, Name: "hypershift-oadp-plugin-config"},
		Data:       map[string]string{"etcdBackupMethod": "volumeSnapshot"},
	})
	const moved = "3 of 3 volumes captured by the data mover; in the bucket"
	for _, line := range []string{backup, "protect -l fleet=" + namespace + " --every 7d --keep 30d --yes"} {
		verdict := sh.outcomes(0, line, moved)[hosted.Name]
		verdict.expect(t, "restorable")
		sh.WaitBackup(t, verdict.Backup.Name).Expect(t, velerov1.BackupPhaseCompleted)
	}
	if verdict := sh.outcomes(1, backup+" --deep")[hosted.Name]; verdict.Verdict == "restorable" {
		t.Error("--deep passes volumes that it could not read")
	}
}
