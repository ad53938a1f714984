//go:build e2e

package rehearsal

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
)

func TestRehearsalOfASnapshot(t *testing.T) {
	t.Parallel()
	hosted := newHosted(t, 3)
	etcd := startEtcd(t, hosted, etcdtest.V35)
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{})
	take := func() *cluster.Backup {
		spec := hosted.Backup()
		spec.Annotations["hcp-dr.github.io/etcd-backup-method"] = "directSnapshot"
		return v.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)
	}
	backup := take()
	stored := v.Store.List(t, backup.Folder()+"etcd-backup/")[0]
	snapshot := v.Store.Get(t, stored)
	byName := func(t *testing.T) shell { return newShell(t, "KUBECONFIG="+v.Kubeconfig) }
	rehearse := func(what string, more ...string) []string {
		return words("rehearse "+what+" "+etcdFlag(t, etcdtest.V35), more...)
	}
	copyFolder := func(t *testing.T) string {
		dir := t.TempDir()
		for _, key := range v.Store.List(t, backup.Folder()) {
			writeFile(t, filepath.Join(dir, strings.TrimPrefix(key, backup.Folder())), v.Store.Get(t, key), 0o600)
		}
		return dir
	}

	t.Run("one object is recovered from the cluster's newest backup", func(t *testing.T) {
		stdout, stderr := byName(t).run(0, rehearse(hosted.Namespace+"/"+hosted.Name, getting(t, secretPath)...)...)
		var secret corev1.Secret
		if err := json.Unmarshal([]byte(stdout), &secret); err != nil || string(secret.Data["password"]) != guest.Password {
			t.Errorf("standard output is not the Secret alone: %v", err)
		}
		if !strings.Contains(stderr, "2 Nodes, 1 workload and 1 Secret, decrypted") || strings.Contains(stderr, base64.StdEncoding.EncodeToString([]byte(guest.Password))) {
			t.Error("the report lacks what came up, or holds the password")
		}
	})

	t.Run("the record of a copied folder, with a command that fails", func(t *testing.T) {
		got := newShell(t).finds(1, rehearse(copyFolder(t), getting(t, secretPath+"-typo")...), "RehearsalCommandFailed")
		if got.Guest.SHA256 != fmt.Sprintf("%x", sha256.Sum256(snapshot)) || got.Guest.Version != "4.21.3" || got.Guest.Nodes != 2 || got.Guest.Revision < len(guestData(t)) {
			t.Errorf("the guest is %+v", got.Guest)
		}
		if r := got.Rehearsal; !strings.HasPrefix(r.Etcd, "3.5.") || r.Served["clusterversions.config.openshift.io"] != 1 || r.ExitCode == nil || *r.ExitCode != 7 {
			t.Errorf("the rehearsal is %+v", r)
		}
	})

	t.Run("a damaged file", func(t *testing.T) {
		dir := copyFolder(t)
		damaged := slices.Clone(snapshot)
		damaged[len(damaged)/2] ^= 1
		writeFile(t, filepath.Join(dir, strings.TrimPrefix(stored, backup.Folder())), damaged, 0o600)
		newShell(t).finds(1, words("check --deep", dir), "SnapshotDamaged")
		if got := newShell(t).finds(1, rehearse(dir, getting(t, "/version")...), "SnapshotDamaged"); got.Rehearsal.ExitCode != nil {
			t.Error("the command ran")
		}
	})

	t.Run("programs that will not do", func(t *testing.T) {
		byName(t).with("KUBEBUILDER_ASSETS=").says(2, words("rehearse "+backup.Name), "no etcd", "no kube-apiserver", "kube-apiserver 1.34", "etcd 3.5 or newer", "setup-envtest use 1.34.x")
		dying := writeFile(t, filepath.Join(t.TempDir(), "kube-apiserver"), []byte("#!/bin/sh\necho Kubernetes v1.31.0; [ $1 = --version ] || { echo 'Error: out of luck'; exit 3; }\n"), 0o700)
		byName(t).says(2, rehearse(backup.Name, "--kube-apiserver", dying), "is version 1.31.0", "kube-apiserver 1.34")
		byName(t).says(1, rehearse(backup.Name, "--kube-apiserver", dying, "--any-version"), "RehearsalOtherVersion", "RehearsalFailed", "out of luck")
	})

	t.Run("after a real revision bump", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "data")
		etcd.Run(t, "etcdutl", "snapshot", "restore", etcd.Snapshot(t, "etcd-0"), "--data-dir="+dir, "--bump-revision=1000000000", "--mark-compacted")
		database, err := os.ReadFile(filepath.Join(dir, "member/snap/db"))
		cluster.Must(t, err)
		sum := sha256.Sum256(database)
		sh := byName(t)
		sh.stdin = append(database, sum[:]...)
		// It is sound, but not the backup's own.
		if got := sh.finds(0, words("check --snapshot - "+backup.Name), "SnapshotNotChecked").Guest; got.Revision < 1e9 || got.Nodes != 2 {
			t.Errorf("the guest is %+v", got)
		}
	})

	t.Run("an alarm is named, and stops no rehearsal", func(t *testing.T) {
		setAlarm := func(action pb.AlarmRequest_AlarmAction) {
			_, err := pb.NewMaintenanceClient(etcd.Client(t, "etcd-0").ActiveConnection()).Alarm(t.Context(), &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: 1})
			cluster.Must(t, err)
		}
		setAlarm(pb.AlarmRequest_ACTIVATE)
		defer setAlarm(pb.AlarmRequest_DEACTIVATE)
		full := take().Name
		byName(t).says(0, words("check --deep "+full), "EtcdAlarm", "NOSPACE")
		byName(t).says(0, rehearse(full, getting(t, "/version")...), "EtcdAlarm", "NOSPACE", "2 Nodes")
	})

	t.Run("a wrong key", func(t *testing.T) {
		backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
			if strings.HasSuffix(obj.GetName(), "-etcd-encryption-key") {
				setKey(t, obj, "w")
			}
			return true
		})
		got := byName(t).finds(1, rehearse(backup.Name, getting(t, "/api/v1/nodes")...), "EncryptionKeyWrong").Rehearsal
		if got.ExitCode == nil || *got.ExitCode != 0 || got.Served["secrets"] != 0 {
			t.Errorf("the rehearsal is %+v", got)
		}
	})

	// The values are modelled: no KMS encrypted them.
	t.Run("KMS, and an object that does not decode", func(t *testing.T) {
		put := func(key, value string) {
			_, err := etcd.Client(t, "etcd-0").Put(t.Context(), key, value)
			cluster.Must(t, err)
		}
		for key := range guestData(t) {
			if strings.HasPrefix(key, "/kubernetes.io/secrets/") || strings.HasPrefix(key, "/kubernetes.io/configmaps/") {
				put(key, "k8s:enc:kms:v2:awskmskey:sealed")
			}
		}
		underKMS := func() []string {
			backup := take()
			backup.Rewrite(t, func(_ string, obj *unstructured.Unstructured) bool {
				if obj.GetKind() == "HostedCluster" {
					cluster.Must(t, unstructured.SetNestedField(obj.Object, "kms", "spec", "secretEncryption", "type"))
				}
				return true
			})
			return rehearse(backup.Name, getting(t, "/api/v1/nodes")...)
		}
		byName(t).says(0, underKMS(), "EncryptionNotChecked", "KMS", "no list of Secrets", `"NodeList"`)
		put("/kubernetes.io/deployments/"+guest.Namespace+"/web", "k8s\x00\xff\xff")
		put("/kubernetes.io/config.openshift.io/clusterversions/damaged", "{")
		byName(t).says(1, underKMS(), "RehearsalUnreadable", "cannot list deployments.apps", "cannot list clusterversions.config.openshift.io", `"NodeList"`)
	})
}
