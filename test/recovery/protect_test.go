//go:build e2e

package recovery

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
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
	etcdtest.Apply(t, sh.APIServer, sound, etcdtest.V36)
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
