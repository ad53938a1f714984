//go:build e2e

package commands

import (
	"encoding/base64"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

func TestCheckByName(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	sh := on(t, v.Kubeconfig)
	hosted := create(t, v.APIServer, fixture.Options{})
	neighbour := create(t, v.APIServer, fixture.Options{Namespace: hosted.Namespace, Name: "neighbour"})
	backup, stored := backUpWithSnapshot(t, v, hosted, []byte("not read without --deep"))
	check := words("check " + backup.Name)

	out := sh.finds(0, check, "Neighbour")
	if out.Clusters[0].Verdict != "restorable" || out.Clusters[1].Verdict != "neighbour" {
		t.Errorf("%+v", out.Clusters)
	}
	sh.says(0, append(check, "--graph"), "Completed", "restorable", "only a neighbour", "(needs: spec.pullSecret)")
	sh.finds(1, append(check, "--hosted-cluster", key(neighbour)), "Neighbour", "NoHostedCluster")

	shell{t: t}.finds(0, append(check, "--kubeconfig", v.Kubeconfig, "--context", "local", "-n", v.Namespace), "Neighbour")
	shell{t: t}.says(2, check, "no cluster to ask")
	sh.says(2, append(check, "--context", "nope"), "nope")
	sh.says(2, append(check, "--as", "nobody"), "forbidden", "--velero-namespace")
	shell{t: t, env: append(sh.env, "VELERO_NAMESPACE=elsewhere")}.says(2, check, "in namespace elsewhere")
	sh.says(2, words("check typo -n "+v.Namespace), `no backup "typo"`, backup.Name)
	sh.says(0, words("__complete check --request-timeout=5m "+backup.Name[:10]), backup.Name)
	sh.says(0, words("__complete verify --request-timeout=5m "+hosted.Namespace), key(hosted))

	v.Store.Delete(t, stored)
	sh.finds(1, check, "Neighbour", "EtcdSnapshotDeleted")

	v.Store.Put(t, stored, []byte("back again"))
	backup.Rewrite(t, func(key string, _ *unstructured.Unstructured) bool {
		return !strings.HasSuffix(key, "/"+hosted.PullSecret) && !strings.HasSuffix(key, "/nto-mc-"+hosted.Pools[0].Name)
	})
	sh.finds(1, check, "Neighbour", "ReferenceMissing", "HashInputMissing")
	sh.says(1, check, "NOT RESTORABLE", "spec.pullSecret", "Remedy: ")

	v.Store.Delete(t, backup.Folder()+backup.Name+".tar.gz")
	sh.says(2, check, "the object store does not have it")
	// Only Velero can read a store whose credential is not to be had.
	v.Kill()
	cluster.Must(t, v.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "cloud-credentials"}}))
	sh.says(2, append(check, "--download-timeout=1s"), "Velero did not answer")
}

// Velero calls the first backup Completed, though it has no etcd data.
func TestCheckOfBackupsTakenWithoutThePlugin(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{NoPlugin: true})
	sh := on(t, v.Kubeconfig)
	hosted := create(t, v.APIServer, fixture.Options{Labels: map[string]string{"backup": "nightly"}})
	take := func(spec velerov1.BackupSpec) []string {
		return words("check " + v.Backup(t, &velerov1.Backup{Spec: spec}).Expect(t, velerov1.BackupPhaseCompleted).Name)
	}
	sh.finds(1, take(hosted.Backup().Spec), "EtcdDataMissing", "HashInputsNotChecked")
	sh.finds(1, take(velerov1.BackupSpec{IncludedNamespaces: []string{hosted.Namespace}, LabelSelector: &metav1.LabelSelector{MatchLabels: hosted.Labels}}),
		"ControlPlaneMissing", "EtcdDataMissing", "HashInputMissing", "ReferenceMissing")

	shop := cluster.Name("shop")
	v.CreateNamespace(t, shop)
	v.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: shop, Name: "prices"}})
	sh.says(1, take(velerov1.BackupSpec{IncludedNamespaces: []string{shop}}), "holds no hosted cluster")
}

func TestCheckOfFilesNeedsNoCluster(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	hosted := create(t, v.APIServer, fixture.Options{Platform: fixture.Agent})
	backup, _ := backUpWithSnapshot(t, v, hosted, []byte("not read"))
	dir := t.TempDir()
	tarball := filepath.Join(dir, "backup.tar.gz")
	v.CLI(t, "backup", "download", backup.Name, "-o", tarball)
	repack := exec.Command("sh", "-ec", `gzip -dc backup.tar.gz > unpacked.tar.gz; mkdir folder bucket; tar -C folder -xf backup.tar.gz
		echo junk > folder/resources/._secrets; tar -C folder -czf repacked.tgz .; head -c 3000 backup.tar.gz > cut.tar.gz; : > empty.tar.gz`)
	repack.Dir = dir
	if out, err := repack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, stored := range v.Store.List(t, backup.Folder()) {
		file := filepath.Join(dir, "bucket", strings.TrimPrefix(stored, backup.Folder()))
		cluster.Must(t, os.MkdirAll(filepath.Dir(file), 0o700))
		cluster.Must(t, os.WriteFile(file, v.Store.Get(t, stored), 0o600))
	}

	sh := shell{t: t, stdin: backup.Tarball(t)}
	for _, input := range []string{tarball, dir + "/unpacked.tar.gz", dir + "/folder", dir + "/repacked.tgz", "-"} {
		sh.finds(0, []string{"check", input}, "BackupNotChecked", "EtcdNotChecked")
	}
	sh.says(0, []string{"check", tarball}, "not checked: etcd")
	sh.finds(0, []string{"check", dir + "/bucket"})
	cluster.Must(t, os.RemoveAll(dir+"/bucket/etcd-backup"))
	sh.finds(1, []string{"check", dir + "/bucket"}, "EtcdOutOfReach")
	for input, cause := range map[string]string{
		"cut.tar.gz": "truncated", "empty.tar.gz": "empty", "gone.tar.gz": "no file", "bucket/" + backup.Name + "-logs.gz": "a log", "bucket/velero-backup.json": "JSON",
	} {
		sh.says(2, []string{"check", filepath.Join(dir, input)}, cause)
	}

	stdout, _ := sh.run(0, "check", tarball, "--graph", "-o", "json")
	for _, secret := range hosted.All("Secret") {
		data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
		for name, encoded := range data {
			if plain, _ := base64.StdEncoding.DecodeString(encoded); len(plain) > 16 && (strings.Contains(stdout, encoded) || strings.Contains(stdout, string(plain))) {
				t.Errorf("the output holds key %s of Secret %s", name, secret.GetName())
			}
		}
	}
}

func TestCheckDeepOnTheSnapshotOfARealEtcd(t *testing.T) {
	t.Parallel()
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	sh := on(t, v.Kubeconfig)
	hosted := create(t, v.APIServer, fixture.Options{})
	keySecret := hosted.Get("Secret", hosted.Name+"-etcd-encryption-key")
	api := guest.Start(t, hosted)
	deleted := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: guest.Namespace, Name: "deleted"}}
	api.Create(t, deleted)
	cluster.Must(t, api.Client.Delete(t.Context(), deleted))
	snapshot := api.EtcdSnapshot(t)
	backup, stored := backUpWithSnapshot(t, v, hosted, snapshot)
	deep := words("check --deep " + backup.Name)

	sh.finds(0, deep)
	sh.says(0, deep, "hash matches", "1 of 1 encrypted Secret decrypted", "OpenShift "+fixture.Version+", 2 Nodes")
	file := filepath.Join(t.TempDir(), "snapshot.db")
	cluster.Must(t, os.WriteFile(file, snapshot, 0o600))
	offline := shell{t: t, stdin: backup.Tarball(t)}
	offline.says(0, words("check - --snapshot "+file), "1 of 1 encrypted Secret decrypted")
	offline.finds(1, words("check - --deep"), "BackupNotChecked", "EtcdNotChecked", "SnapshotUnreadable")
	offline.says(2, words("check "+file), "is an etcd snapshot")

	// That server also serves as a target that has no HyperShift.
	shell{t: t, stdin: offline.stdin, env: on(t, api.Kubeconfig).env}.says(1, words("check - --target"), "CRDMissing", "hostedclusters.hypershift.openshift.io")

	wrong := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("w", 32)))
	v.Patch(t, keySecret, `{"data":{"key":"`+wrong+`"}}`)
	rekeyed, _ := backUpWithSnapshot(t, v, hosted, snapshot)
	sh.finds(0, words("check "+rekeyed.Name))
	sh.finds(1, words("check --deep "+rekeyed.Name), "EncryptionKeyWrong")

	rekeyed.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
		if obj.GetKind() == "HostedCluster" {
			cluster.Must(t, unstructured.SetNestedField(obj.Object, map[string]any{"type": "kms"}, "spec", "secretEncryption"))
		}
		return true
	})
	underKMS := snapshottest.Database(t, snapshottest.Record{Key: snapshottest.Prefix + "secrets/shop/a", Value: []byte("k8s:enc:kms:v2:aws:modelled")})
	shell{t: t, env: sh.env, stdin: snapshottest.Hashed(underKMS)}.finds(0, words("check --snapshot - "+rekeyed.Name), "EncryptionNotChecked", "MachineWithoutNode")

	snapshot[len(snapshot)/2] ^= 1
	v.Store.Put(t, stored, snapshot)
	sh.finds(1, deep, "SnapshotDamaged")
}

func TestCheckTarget(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	hosted := create(t, source.APIServer, fixture.Options{PullSecret: "shared-pull-secret"})
	backup, _ := backUpWithSnapshot(t, source, hosted, []byte("not read"))
	target.Sync(t, backup.Name)
	sh, preview := on(t, target.Kubeconfig), words("check --target "+backup.Name)

	writesNothing(t, target.APIServer, hosted, func() { sh.says(0, preview, "restorable") })

	limited := target.Proxy(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/persistentvolumeclaims") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	on(t, cluster.WriteKubeconfig(t, limited)).says(0, preview, "TargetNotChecked", "persistentvolumeclaims: you may not read these")

	create(t, target.APIServer, fixture.Options{Namespace: hosted.Namespace, Name: "neighbour", PullSecret: hosted.PullSecret})
	sh.says(0, preview, "NeighbourLeftAlone", hosted.Namespace+"/neighbour: is a neighbour", "shared-pull-secret: exists, and")

	earlier := fixture.New(hosted.Options)
	cluster.Must(t, unstructured.SetNestedField(earlier.HostedCluster().Object, "another", "spec", "infraID"))
	earlier.Get("Secret", hosted.Name+"-etcd-encryption-key").Object["immutable"] = true
	cluster.Must(t, earlier.Apply(t.Context(), target.Client))
	cluster.Must(t, target.Client.Delete(t.Context(), earlier.Get("Namespace", hosted.ControlPlaneNamespace).DeepCopy()))
	writesNothing(t, target.APIServer, hosted, func() {
		sh.says(1, preview, "ERROR OtherCluster", "ERROR ImmutableConflict", "ERROR NamespaceTerminating", "warning ObjectExists",
			"spec.infraID", "cannot be changed: immutable")
	})

	// Its volume is a leftover only once the cluster that ran on it is gone.
	cluster.Must(t, target.Client.Delete(t.Context(), earlier.HostedCluster().DeepCopy()))
	sh.says(1, preview, "ERROR EtcdVolumeLeftover", "data-etcd-0")
}
