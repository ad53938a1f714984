//go:build e2e

package rehearsal

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/etcdtest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// The modelled node agent copies nothing and invents its snapshots' IDs. So the
// test stores the folders of three real members with Velero's own uploader, and
// puts the real IDs into Velero's record.
func TestVolumesInARealRepository(t *testing.T) {
	t.Parallel()
	hosted := newHosted(t, 3)
	driver := model.StartSnapshotter(t, cluster.Source(t), hosted.Namespace+".example.com")
	driver.Adopt(hosted.Objects)
	cluster.Must(t, hosted.Apply(t.Context(), cluster.Source(t).Client))
	v := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Features: []string{"EnableCSI"}, Intercept: driver.Intercept, Flags: []string{noRepositories}})
	pretendToUpload(t, v)
	take := func(spec velerov1.BackupSpec) *cluster.Backup {
		spec.IncludedNamespaces = hosted.Namespaces()
		byVolumes := metav1.ObjectMeta{Annotations: map[string]string{"hcp-dr.github.io/etcd-backup-method": "volumeSnapshot"}}
		return v.Backup(t, &velerov1.Backup{ObjectMeta: byVolumes, Spec: spec}).Expect(t, velerov1.BackupPhaseCompleted)
	}
	local, moved, files := take(velerov1.BackupSpec{}), take(velerov1.BackupSpec{SnapshotMoveData: new(true)}), take(velerov1.BackupSpec{DefaultVolumesToFsBackup: new(true)})
	bare := newShell(t, "KUBECONFIG="+v.Kubeconfig)
	sh := bare.with("PATH=" + cluster.KopiaDir(t))
	deep := func(backup *cluster.Backup) []string { return words("check --deep " + backup.Name) }

	bare.finds(0, words("check "+local.Name), "EtcdDataNotInBucket")
	sh.says(2, words("rehearse "+local.Name), "nothing to boot", "--snapshot")
	for _, backup := range []*cluster.Backup{moved, files} {
		// There is no repository at all yet, which takes no kopia to see.
		bare.finds(1, words("check "+backup.Name), "VolumeDataMissing")
		bare.finds(1, deep(backup), "VolumeDataMissing")
	}

	junk := t.TempDir()
	writeFile(t, filepath.Join(junk, "data/member/snap/db"), bytes.Repeat([]byte("junk"), 8192), 0o600)
	ids := v.UploadVolumes(t, hosted.ControlPlaneNamespace, append(membersOfTwoMoments(t), junk)...)
	bare.says(0, words("check "+moved.Name), "in the bucket")
	t.Run("an interrupt leaves nothing of kopia's", func(t *testing.T) {
		dir := t.TempDir()
		writeFile(t, filepath.Join(dir, "kopia"), []byte("#!/bin/sh\n: >"+dir+"/started\nexec /bin/sleep 600\n"), 0o700)
		slow := newShell(t, "KUBECONFIG="+v.Kubeconfig, "PATH="+dir)
		cmd := slow.command(deep(moved)...)
		cluster.Must(t, cmd.Start())
		cluster.Eventually(t, func() error { _, err := os.Stat(dir + "/started"); return err })
		cluster.Must(t, cmd.Process.Signal(os.Interrupt))
		if err := errors.Join(cmd.Wait(), slow.leftovers()); cmd.ProcessState.ExitCode() != 2 || slow.leftovers() != nil {
			t.Errorf("got %v, want exit 2 and nothing left", err)
		}
	})
	bare.says(1, deep(moved), "SnapshotUnreadable", "kopia is not on PATH", "kopia.io")
	sh.finds(1, deep(moved), "VolumeDataMissing")

	replaceHandles(t, v, moved, "data-of-data-etcd-0", ids[0], "data-of-data-etcd-1", ids[1], "data-of-data-etcd-2", ids[2])
	replaceHandles(t, v, files, "data-files-of-etcd-0", ids[0], "data-files-of-etcd-1", ids[3], "data-files-of-etcd-2", ids[2])
	t.Run("one volume that cannot be read is no good result", func(t *testing.T) {
		dir := t.TempDir()
		script := fmt.Sprintf("#!/bin/sh\ncase \"$*\" in *%s*) echo timeout >&2; exit 1; esac\nexec %s/kopia \"$@\"\n", ids[0], cluster.KopiaDir(t))
		writeFile(t, filepath.Join(dir, "kopia"), []byte(script), 0o700)
		newShell(t, "KUBECONFIG="+v.Kubeconfig, "PATH="+dir).says(1, deep(moved), "SnapshotUnreadable", "2 of 3 volumes read")
	})
	folder := v.RepositoryFolder(hosted.ControlPlaneNamespace)
	before := v.Store.List(t, folder)
	if got := sh.finds(0, deep(moved)).Guest; got.Source == "data-etcd-0" || got.Workloads != 1 || got.Nodes != 2 || got.Version != "4.21.3" || got.EtcdVersion != "3.6.0" {
		t.Errorf("the guest is %+v", got)
	}
	sh.finds(0, deep(files), "EtcdMemberDamaged")
	sh.says(2, words("rehearse "+moved.Name, etcdFlag(t, etcdtest.V35)), "etcd 3.6 or newer")
	sh.says(0, words("rehearse "+moved.Name+" "+etcdFlag(t, etcdtest.V36), getting(t, secretPath)...), base64.StdEncoding.EncodeToString([]byte(guest.Password)))
	if diff := cmp.Diff(before, v.Store.List(t, folder)); diff != "" {
		t.Errorf("reading changed the repository:\n%s", diff)
	}
	t.Run("on Azure", func(t *testing.T) { readFromAzurite(t, v, folder, ids[3]) })

	// The packs whose names start with p hold the files' content.
	for _, key := range slices.DeleteFunc(before, func(key string) bool { return path.Base(key)[0] != 'p' }) {
		v.Store.Delete(t, key)
	}
	sh.finds(1, deep(moved), "VolumeDataMissing")
	cluster.Must(t, v.Client.Update(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Namespace, Name: "velero-repo-credentials"}, StringData: map[string]string{"repository-password": "another"},
	}))
	sh.finds(1, deep(moved), "VolumeRepositoryLocked")
}

// membersOfTwoMoments returns the volumes of three members. Only the later two
// have the guest's Deployment.
func membersOfTwoMoments(t *testing.T) (volumes []string) {
	const deployment = "/kubernetes.io/deployments/" + guest.Namespace + "/web"
	etcd := startEtcd(t, newHosted(t, 3), etcdtest.V36)
	_, err := etcd.Client(t, "etcd-0").Delete(t.Context(), deployment)
	cluster.Must(t, err)
	copyOf := func(name string) {
		// A linearizable read and a snapshot make the member write out all that it has.
		_, err := etcd.Client(t, name).Get(t.Context(), deployment)
		cluster.Must(t, err)
		etcd.Snapshot(t, name)
		volumes = append(volumes, t.TempDir())
		// As file-system backup does, this copies the files of a running member.
		cluster.Must(t, os.CopyFS(filepath.Join(volumes[len(volumes)-1], "data"), os.DirFS(etcd.DataDir(name))))
	}
	copyOf("etcd-0")
	_, err = etcd.Client(t, "etcd-0").Put(t.Context(), deployment, guestData(t)[deployment])
	cluster.Must(t, err)
	copyOf("etcd-1")
	copyOf("etcd-2")
	return volumes
}

func replaceHandles(t *testing.T, v *cluster.Velero, backup *cluster.Backup, oldAndNew ...string) {
	key := backup.Folder() + backup.Name + "-volumeinfo.json.gz"
	in, err := gzip.NewReader(bytes.NewReader(v.Store.Get(t, key)))
	cluster.Must(t, err)
	text, err := io.ReadAll(in)
	cluster.Must(t, err)
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = strings.NewReplacer(oldAndNew...).WriteString(w, string(text))
	cluster.Must(t, errors.Join(err, w.Close()))
	v.Store.Put(t, key, out.Bytes())
}
