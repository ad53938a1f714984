//go:build e2e

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/expect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/model"
)

// awaitReason waits until the modelled controller has given a control
// plane's only request that reason, and returns the request.
func awaitReason(t *testing.T, controller *model.EtcdBackups, controlPlane, reason string) (request *unstructured.Unstructured) {
	t.Helper()
	cluster.Eventually(t, func() error {
		requests, err := controller.Requests(t.Context(), controlPlane)
		if err != nil || len(requests) != 1 || !strings.Contains(fmt.Sprint(requests[0].Object["status"]), reason) {
			return fmt.Errorf("%s has %d requests, and none with the reason %s: %w", controlPlane, len(requests), reason, err)
		}
		request = &requests[0]
		return nil
	})
	return request
}

func wantRequests(t *testing.T, controller *model.EtcdBackups, controlPlane string, want int) {
	t.Helper()
	requests, err := controller.Requests(t.Context(), controlPlane)
	cluster.Must(t, err)
	if len(requests) != want {
		t.Errorf("%s has %d HCPEtcdBackups, want %d", controlPlane, len(requests), want)
	}
}

// HyperShift's HCPEtcdBackup controller is modelled, here and in the other etcd tests.
func TestEtcdSnapshotsOfTwoClustersOutlastARestartAndComeBack(t *testing.T) {
	t.Parallel()
	const kms, stale = "arn:aws:kms:us-east-1:123456789012:key/etcd", "https://store.example.com/earlier.db?X-Amz-Signature=expired"
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	front := frontWithTLS(t, source.Store, source, target)
	fleet := newEtcdFleet("one", "two")
	setField(t, fleet.get("one").HostedCluster(), map[string]any{"platform": "AWS", "aws": map[string]any{"kmsKeyARN": kms}}, "spec", "etcd", "managed", "backup")
	for _, kind := range []string{"HostedCluster", "HostedControlPlane"} {
		setField(t, fleet.get("one").Get(kind, "one"), []any{stale}, etcdURLPath...)
	}
	fleet.apply(t, source.APIServer)
	controller, operator := useEtcdSnapshots(t, source, model.EtcdBackupOptions{
		Outcomes: map[string]model.Outcome{fleet.plane("one"): model.Running, fleet.plane("two"): model.Unhealthy},
	})

	// Both requests stand while neither has ended, and the backup waits.
	spec := fleet.backupByLabel()
	spec.Name = "a.name.of-more-than-sixty-three-characters-" + strings.Repeat("x", 30)
	name := source.StartBackup(t, spec)
	source.WaitBackup(t, name, velerov1.BackupPhaseWaitingForPluginOperations).Expect(t, velerov1.BackupPhaseWaitingForPluginOperations)
	one, two := awaitReason(t, controller, fleet.plane("one"), "BackupInProgress"), awaitReason(t, controller, fleet.plane("two"), "EtcdUnhealthy")
	if len(one.GetName()) > 63 || !strings.HasPrefix(one.GetName(), "oadp-a-name") {
		t.Errorf("the request is named %s", one.GetName())
	}
	if got := []string{textAt(one, "spec", "storage", "s3", "kmsKeyARN"), textAt(two, "spec", "storage", "s3", "kmsKeyARN")}; !slices.Equal(got, []string{kms, ""}) {
		t.Errorf("the requests' KMS keys are %q", got)
	}
	wantCredentials(t, source.APIServer, operator, 2)

	// One ends while Velero is down, the other after it is back.
	source.Kill()
	controller.Set(fleet.plane("one"), model.Succeed)
	awaitReason(t, controller, fleet.plane("one"), "BackupSucceeded")
	source.Restart(t)
	controller.Set(fleet.plane("two"), model.Succeed)
	backup := source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseCompleted)
	wantCredentials(t, source.APIServer, operator, 0)
	warnings := backup.Warnings(t)
	expect.Message(t, warnings, "custom endpoint")
	if len(warnings) != 1 {
		t.Errorf("want that one warning, got %q", warnings)
	}
	archive := backup.Archive(t)
	for _, name := range fleet.names() {
		folder := "s3://velero/" + backup.Folder() + "etcd-backup/" + fleet.plane(name) + "/"
		if record := fleet.record(t, archive, name); record.EtcdMethod != "etcdSnapshot" || !strings.HasPrefix(record.SnapshotURL, folder) {
			t.Errorf("the record of %s is %+v, want a snapshot in %s", name, record, folder)
		}
	}
	if keys := slices.Concat(archive.Keys("pods/"), archive.Keys("persistentvolume"), archive.Keys("hcpetcdbackups")); len(keys) > 0 {
		t.Errorf("the archive holds %q", keys)
	}

	// The destination's method plays no part.
	target.Create(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: target.Namespace, Name: etcdConfigName},
		Data:       map[string]string{"etcdBackupMethod": "volumeSnapshot", "signedURLLifetime": " 2H\n"},
	})
	fills := fleet.pretendToFill(t, target.APIServer)
	restore := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhaseCompleted)
	for _, name := range fleet.names() {
		if fleet.seedURL(t, target.APIServer, name) != "" {
			t.Errorf("HyperShift has a URL for %s, whose members are filled", name)
		}
		signed := fills.URL(fleet.plane(name))
		got, _ := download(t, front.Client(), front.URL, signed)
		if !bytes.Equal(got, controller.Uploaded(fleet.plane(name))) || len(got) < sha256.Size {
			t.Fatalf("the URL of %s gave %d bytes that are not its snapshot", name, len(got))
		}
		if sum := sha256.Sum256(got[:len(got)-sha256.Size]); !bytes.HasSuffix(got, sum[:]) {
			t.Errorf("the snapshot of %s does not end in etcd's checksum", name)
		}
		if _, status := download(t, front.Client(), front.URL, strings.Replace(signed, "X-Amz-Expires=7200", "X-Amz-Expires=7201", 1)); status == http.StatusOK {
			t.Errorf("the URL of %s does not last two hours, or the store does not check it", name)
		}
		fleet.wantAbsent(t, target.APIServer, name, "StatefulSet/etcd", "Pod/etcd-0", "PersistentVolumeClaim/data-etcd-0")
	}
	if bytes.Equal(controller.Uploaded(fleet.plane("one")), controller.Uploaded(fleet.plane("two"))) {
		t.Error("the two snapshots are equal, so a mix-up would not show")
	}

	before := fills.URL(fleet.plane("one"))
	again := restoreOf(backup.Name)
	again.Spec.ExistingResourcePolicy = velerov1.PolicyTypeUpdate
	second := target.Restore(t, again).Expect(t, velerov1.RestorePhaseCompleted)
	if fills.URL(fleet.plane("one")) != before {
		t.Error("a second restore filled the volumes again")
	}
	expect.Message(t, strings.Split(second.Log(t), "\n"), "level=warning", "/one exists, so its etcd is not taken back")
	expect.NoMessage(t, second.Warnings(t), "restoreSnapshotURL")
	for _, log := range []string{backup.Log(t), restore.Log(t), second.Log(t), source.Log(), target.Log()} {
		if strings.Contains(log, "X-Amz-Signature") || strings.Contains(log, source.Store.SecretKey) {
			t.Error("a log holds a signed URL or a secret key")
		}
	}

	deleteBackup(t, source, name)
	if left := source.Store.List(t, backup.Folder()); len(left) > 0 {
		t.Errorf("the deleted backup left %q", left)
	}
	for _, name := range fleet.names() {
		wantRequests(t, controller, fleet.plane(name), 0)
	}
}

func TestEtcdSnapshotThatCannotBeUsedCostsThatClusterAlone(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	front := frontWithTLS(t, source.Store, source, target)
	atBackup := map[string]struct {
		outcome model.Outcome
		why     string
	}{
		"failed":    {model.Fail, "BackupFailed: The Job passed its deadline"},
		"no-url":    {model.SucceedWithoutURL, "succeeded without a snapshot URL"},
		"elsewhere": {model.SucceedElsewhere, "no such object"},
	}
	fleet := newEtcdFleet("good", "failed", "no-url", "elsewhere", "emptied", "outside", "swapped", "claim", "plane")
	fleet.apply(t, source.APIServer)
	outcomes := map[string]model.Outcome{}
	for name, c := range atBackup {
		outcomes[fleet.plane(name)] = c.outcome
	}
	_, operator := useEtcdSnapshots(t, source, model.EtcdBackupOptions{Outcomes: outcomes, Snapshot: fakeSnapshot})

	// These filters select etcd's Pods and claims.
	backup := source.Backup(t, fleet.backup()).Expect(t, velerov1.BackupPhasePartiallyFailed)
	failures := backup.Failures(t)
	for name, c := range atBackup {
		expect.Message(t, failures, "no etcd snapshot of the control plane in "+fleet.plane(name)+",", c.why)
	}
	if failed := backup.Status.BackupItemOperationsFailed; failed != len(atBackup) {
		t.Errorf("%d operations failed, want %d: %q", failed, len(atBackup), failures)
	}
	wantCredentials(t, source.APIServer, operator, 0)
	archive := backup.Archive(t)
	if keys := slices.Concat(archive.Keys("pods/"), archive.Keys("persistentvolume")); (len(keys) > 0) != (source.Version == cluster.Velero114) {
		t.Errorf("Velero %s archived %q", source.Version, keys)
	}

	source.Store.Put(t, strings.TrimPrefix(fleet.record(t, archive, "emptied").SnapshotURL, "s3://velero/"), nil)
	outside := cluster.Name("another-prefix") + "/1.db"
	source.Store.Put(t, outside, fakeSnapshot("another tenant"))
	forged := map[string]string{"outside": "s3://velero/" + outside, "swapped": fleet.record(t, archive, "good").SnapshotURL}
	backup.Rewrite(t, func(key string, object *unstructured.Unstructured) bool {
		if name := object.GetName(); forged[name] != "" && key == fleet.key(name) {
			record := object.GetAnnotations()[etcdRecordKey]
			setField(t, object, strings.Replace(record, fleet.record(t, archive, name).SnapshotURL, forged[name], 1), "metadata", "annotations", etcdRecordKey)
		}
		return true
	})
	for name, left := range map[string]*unstructured.Unstructured{
		"claim": fleet.get("claim").Get("PersistentVolumeClaim", "data-etcd-0"), "plane": fleet.get("plane").Get("HostedControlPlane", "plane"),
	} {
		target.CreateNamespace(t, fleet.plane(name))
		target.Create(t, left.DeepCopy())
	}

	fills := fleet.pretendToFill(t, target.APIServer)
	errors := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
	for name, why := range map[string]string{
		"failed": "and that failed", "no-url": "and that failed", "elsewhere": "no such object",
		"emptied": "is empty", "outside": "is outside the prefix", "swapped": "is not in this cluster's folder", "claim": "data-etcd-0 is in the way",
	} {
		fleet.wantRefused(t, target.APIServer, errors, name, why)
	}
	expect.Message(t, errors, "/plane is not restored", "hostedcontrolplanes.hypershift.openshift.io "+fleet.plane("plane")+"/plane is left from before")
	fleet.wantAbsent(t, target.APIServer, "plane", "HostedCluster/plane")
	expect.NoMessage(t, errors, fleet.namespace()+"/good ")
	if got, _ := download(t, front.Client(), front.URL, fills.URL(fleet.plane("good"))); !bytes.Equal(got, fakeSnapshot(fleet.plane("good"))) {
		t.Errorf("the good cluster's URL gave %q", got)
	}
	for _, volume := range fleet.get("good").All("PersistentVolume") {
		fleet.wantAbsent(t, target.APIServer, "good", "StatefulSet/etcd", "Pod/etcd-0", "PersistentVolumeClaim/data-etcd-0", "PersistentVolume/"+volume.GetName())
	}
}

// With neither etcd's StatefulSet nor its Pods in the backup, the members cannot
// be filled, and only HyperShift's URL is left.
func TestEtcdSnapshotWithNothingToFillBy(t *testing.T) {
	t.Parallel()
	source, target := cluster.StartPair(t, cluster.VeleroOptions{})
	fleet := hostedFleet{newEtcdCluster(fixture.Options{Namespace: cluster.Name("hc"), Name: "a", EtcdMembers: 3})}
	fleet.apply(t, source.APIServer)
	useEtcdSnapshots(t, source, model.EtcdBackupOptions{Snapshot: fakeSnapshot})
	spec := fleet.backupByLabel()
	spec.Spec.ExcludedResources = []string{"statefulsets"}
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhaseCompleted)

	front := frontWithTLS(t, source.Store)
	ca := filepath.Join(t.TempDir(), "ca.crt")
	cluster.Must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	useCredential := func(more string) {
		cluster.Must(t, target.Client.Update(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: target.Namespace, Name: "cloud-credentials"},
			Data:       map[string][]byte{"cloud": append(target.Store.Credentials(), more...)},
		}))
	}

	// check refuses what the restore does, in the same words.
	wantRefused := func(why string) {
		t.Helper()
		errors := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Errors(t)
		fleet.wantRefused(t, target.APIServer, errors, "a", why)
		out, err := target.Command(t, cluster.Plugin(t), "check", backup.Name, "--cacert", ca, "-o", "json").CombinedOutput()
		if err == nil || !strings.Contains(string(out), why) {
			t.Errorf("check ended with %v, and does not say %q:\n%s", err, why, out)
		}
		expect.NoMessage(t, append(errors, string(out)), "X-Amz-")
	}
	wantRefused("over https only")
	publishAt(t, target, front)
	// A role's session token is part of a signed URL.
	useCredential("\naws_session_token = " + strings.Repeat("x", 700) + "\n")
	wantRefused("HyperShift allows 1024")

	// Three members split on a URL, so the Restore does not end as Completed.
	useCredential("")
	failures := target.Restore(t, restoreOf(backup.Name)).Expect(t, velerov1.RestorePhasePartiallyFailed).Failures(t)
	expect.Message(t, failures, "separate clusters", "rollback "+fleet.namespace()+"/a --backup "+backup.Name)
	if got, _ := download(t, front.Client(), front.URL, fleet.seedURL(t, target.APIServer, "a")); !bytes.Equal(got, fakeSnapshot(fleet.plane("a"))) {
		t.Errorf("the URL gave %q", got)
	}
	if pause := textAt(fleet.live(t, target.APIServer, "a", "HostedCluster", "a"), "spec", "pausedUntil"); pause != "" {
		t.Errorf("the cluster is held until %s, so HyperShift makes no StatefulSet", pause)
	}
}

func TestEtcdCredentialGoesOnCancelAndAfterACrash(t *testing.T) {
	t.Parallel()
	// Velero dies as it creates an HCPEtcdBackup, if crash has a value.
	crash, crashed := make(chan *cluster.Velero, 1), make(chan struct{}, 1)
	source := cluster.Source(t).StartVelero(t, cluster.VeleroOptions{Intercept: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r)
			if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/hcpetcdbackups") && len(crash) > 0 {
				(<-crash).Kill()
				crashed <- struct{}{}
			}
		})
	}})
	frontWithTLS(t, source.Store, source)
	fleet := newEtcdFleet("stuck", "other")
	fleet.apply(t, source.APIServer)
	stuck := fleet.plane("stuck")
	controller, operator := useEtcdSnapshots(t, source, model.EtcdBackupOptions{Outcomes: map[string]model.Outcome{stuck: model.Unhealthy}})
	wantLeft := func(n int) {
		t.Helper()
		wantCredentials(t, source.APIServer, operator, n)
		wantRequests(t, controller, stuck, n)
	}
	die := func() {
		t.Helper()
		crash <- source
		name := source.StartBackup(t, fleet.backupByLabel("stuck"))
		select {
		case <-crashed:
		case <-time.After(cluster.Timeout):
			t.Fatal("the backup made no request")
		}
		source.Restart(t)
		source.WaitBackup(t, name).Expect(t, velerov1.BackupPhaseFailed)
		wantLeft(1)
	}

	// The next backup's sweep spares one that still waits.
	waiting := source.WaitBackup(t, source.StartBackup(t, fleet.backupByLabel("stuck")), velerov1.BackupPhaseWaitingForPluginOperations)
	next := fleet.backupByLabel("other")
	next.Annotations = map[string]string{etcdMethodKey: "none"}
	source.Backup(t, next).Expect(t, velerov1.BackupPhaseCompleted)
	wantLeft(1)

	cluster.Must(t, source.Client.Patch(t.Context(), waiting.Backup, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"itemOperationTimeout":"1s"}}`))))
	cancelled := source.WaitBackup(t, waiting.Name).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, cancelled.Failures(t), "timed out")
	if record := fleet.record(t, cancelled.Archive(t), "stuck"); record.EtcdMethod != "etcdSnapshot" || record.SnapshotURL != "" {
		t.Errorf("the cancelled backup recorded %+v", record)
	}
	wantLeft(0)

	die()
	swept := source.Backup(t, next).Expect(t, velerov1.BackupPhaseCompleted)
	wantLeft(0)

	die()
	deleteBackup(t, source, swept.Name)
	wantLeft(0)
}

func TestEtcdSnapshotWithoutItsCRDIsAnErrorAndKeepsTheObjects(t *testing.T) {
	t.Parallel()
	api := cluster.StartAPIServer(t, cluster.APIOptions{WithoutCRDs: []string{"hcpetcdbackups.hypershift.openshift.io"}})
	source := api.StartVelero(t, cluster.VeleroOptions{})
	api.CreateNamespace(t, "hypershift")
	fleet := newEtcdFleet("a")
	fleet.apply(t, api)
	spec := fleet.backupByLabel()
	spec.Annotations = map[string]string{etcdMethodKey: "etcdSnapshot"}
	backup := source.Backup(t, spec).Expect(t, velerov1.BackupPhasePartiallyFailed)
	expect.Message(t, backup.Errors(t), fleet.namespace()+"/a: no etcd snapshot was taken", "feature gate", "directSnapshot")
	wantCredentials(t, api, "hypershift", 0)
	archive := backup.Archive(t)
	if record := fleet.record(t, archive, "a"); record.EtcdMethod != "etcdSnapshot" || archive[cluster.Key("secrets", fleet.plane("a"), "root-ca")] == nil {
		t.Errorf("the record is %+v, and the archive holds %q", record, archive.Keys(""))
	}
}
