package check

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/fill"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	etcd "github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

// secretUnder returns a Secret of the guest, encrypted with the key in a Secret of the backup.
func (s *saved) secretUnder(keySecret string) etcd.Record {
	key, err := base64.StdEncoding.DecodeString(hypershift.String(s.Get("Secret", keySecret), "data", "key"))
	s.must(err)
	return etcd.Record{Key: etcd.Prefix + "secrets/shop/" + keySecret, Value: etcd.Encrypted(keySecret, key, "k8s\x00")}
}

// guest returns a member's database that fits the cluster, after the further records.
func (s *saved) guest(further ...etcd.Record) []byte {
	records := []etcd.Record{
		etcd.ClusterVersion(fixture.Version, hypershift.String(s.HostedCluster(), "spec", "clusterID")),
		etcd.Object("namespaces/shop"), etcd.Object("deployments/shop/web"), s.secretUnder(s.Name + "-etcd-encryption-key"),
	}
	for _, machine := range s.All("Machine") {
		records = append(records, etcd.Node(machine.GetName(), hypershift.String(machine, "spec", "providerID")))
	}
	return etcd.Database(s.t, append(records, further...)...)
}

// deep checks a backup whose volumes are not in the bucket, with a file for its data.
func (s *saved) deep(data []byte) *report.Report {
	for i := range s.volumes {
		s.volumes[i].Method, s.volumes[i].Moved.Handle, s.volumes[i].Moved.Mover = "CSISnapshot", "elsewhere", "acme"
	}
	return s.check(Options{Deep: true, Snapshot: bytes.NewReader(data)})
}

func TestAFileDoesNotVouchForTheVolumesInTheBucket(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	expect(t, s.check(Options{Deep: true, Snapshot: bytes.NewReader(s.guest())}), "SnapshotNotChecked hosted")
}

func TestSecretsThatTheRestoredServerHasNoProviderFor(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	under := func(provider string) []byte {
		return s.guest(etcd.Record{Key: etcd.Prefix + "secrets/shop/sealed", Value: []byte("k8s:enc:" + provider + ":key:sealed")})
	}
	expect(t, s.deep(under("kms:v2")), "EncryptionKeyWrong hosted")
	expect(t, s.deep(under("aesgcm:v1")), "EncryptionKeyWrong hosted")
	s.set(s.HostedCluster(), "spec.secretEncryption.type", "kms")
	expect(t, s.deep(under("kms:v2")), "EncryptionNotChecked hosted")
}

func TestDeepDescribesTheGuest(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	result := s.deep(s.guest())
	expect(t, result)
	want := &report.Guest{Source: "file", Revision: 6, EtcdVersion: "3.5.0", Version: fixture.Version, Nodes: 2, Namespaces: 1, Workloads: 1, Secrets: 1}
	if diff := cmp.Diff(want, result.Clusters[0].Guest); diff != "" {
		t.Error(diff)
	}
}

func TestDeepHoldsTheNodesAgainstTheMachines(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	first := s.All("Machine")[0].GetName()
	gone, ghost := etcd.Record{Key: etcd.Prefix + "minions/" + first}, etcd.Node("ghost", "aws:///a/i-ghost")
	expect(t, s.deep(s.guest(gone)), "MachineWithoutNode "+first)
	expect(t, s.deep(s.guest(ghost)), "NodeWithoutMachine hosted")
	// The same name on another instance is another Node, but one that has yet to get its ID is not.
	expect(t, s.deep(s.guest(etcd.Node(first, "aws:///a/i-other"))), "MachineWithoutNode "+first, "NodeWithoutMachine hosted")
	expect(t, s.deep(s.guest(etcd.Node(first, ""))))
	expect(t, s.deep(s.guest(gone, etcd.ClusterVersion(fixture.Version, "another"))), "GuestIsAnotherCluster hosted")

	byHand := newSaved(t, fixture.Options{Platform: fixture.None, Pools: []fixture.Pool{}})
	expect(t, byHand.deep(byHand.guest(ghost)))
}

func TestDeepTriesTheOldKeyOfARotation(t *testing.T) {
	s := newSaved(t, fixture.Options{KeyRotation: true})
	expect(t, s.deep(s.guest(s.secretUnder(fixture.OldKey))))
	lost := etcd.Record{Key: etcd.Prefix + "secrets/shop/lost", Value: etcd.Encrypted("lost", make([]byte, 32), "k8s\x00")}
	expect(t, s.deep(s.guest(lost)), "EncryptionKeyWrong hosted-etcd-encryption-key")
}

func TestDeepOpensTheSnapshotInACopyOfTheFolder(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	database := s.guest()
	good := etcd.Hashed(database)
	s.record(hypershift.Record{Method: hypershift.DirectSnapshot, SnapshotURL: s.snapshotURL(),
		Snapshot: &hypershift.Snapshot{Size: int64(len(good)), SHA256: fmt.Sprintf("%x", sha256.Sum256(good))}})
	inFolder := func(content []byte) *report.Report {
		s.snapshot = content
		return s.check(Options{Deep: true})
	}
	expect(t, inFolder(good))
	another := etcd.Hashed(s.guest(etcd.Object("pods/shop/later")))
	for _, bad := range [][]byte{[]byte("garbage"), database, etcd.Hashed(etcd.Database(t)), another} {
		if got := inFolder(bad); !got.Clusters[0].Findings.Has(report.SnapshotDamaged) {
			t.Errorf("got %v", got.Clusters[0].Findings)
		}
	}
	expect(t, inFolder(nil), "EtcdOutOfReach hosted", "SnapshotNotChecked hosted")
	const unasked = "EtcdNotChecked hosted"
	expect(t, s.deep(database), unasked, "SnapshotDamaged hosted")
	expect(t, s.deep(another), unasked, "SnapshotNotChecked hosted")
}

func TestWhereEtcdsVolumesAre(t *testing.T) {
	const local = "EtcdDataNotInBucket hosted"
	for where, c := range map[string]struct {
		change func(*catalog.Volume)
		want   []string
	}{
		"file-system backup; in the bucket": {func(v *catalog.Volume) { v.Method, v.PodVolume.Handle = "PodVolumeBackup", "a" }, nil},
		"the data mover; in the bucket":     {func(v *catalog.Volume) { v.Moved.Handle, v.Moved.Mover = "a", "velero" }, nil},
		"data mover acme":                   {func(v *catalog.Volume) { v.Moved.Handle, v.Moved.Mover = "a", "acme" }, []string{"EtcdNotChecked hosted"}},
		"CSISnapshot; only in":              {func(v *catalog.Volume) { v.CSI.Handle = "a" }, []string{local}},
		"NativeSnapshot; only in":           {func(v *catalog.Volume) { v.Method, v.Native.Handle = "NativeSnapshot", "a" }, []string{local}},
	} {
		s := newSaved(t, fixture.Options{})
		s.volumes[0].Method, s.volumes[0].PodVolume.Handle = "CSISnapshot", ""
		c.change(&s.volumes[0])
		result := s.check(Options{})
		expect(t, result, c.want...)
		if checks := result.Clusters[0].Checks; !slices.ContainsFunc(checks, func(c report.Check) bool { return strings.Contains(c.Detail, where) }) {
			t.Errorf("want %q in %+v", where, checks)
		}
	}
}

func TestKeepingDataNeedsOneCluster(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	s.add(newSaved(t, fixture.Options{Name: "other"}))
	source, err := catalog.Local(catalog.Stdin, bytes.NewReader(s.tarball()))
	s.must(err)
	if _, err := Backup(t.Context(), source, Options{Deep: true, Keep: (*Data).Close}); err == nil || !strings.Contains(err.Error(), "--hosted-cluster: clusters/hosted, clusters/other") {
		t.Errorf("got %v", err)
	}
}

func TestOneSoundMemberIsEnough(t *testing.T) {
	for damaged, want := range map[int]report.Code{1: report.EtcdMemberDamaged, 2: report.EtcdMemberDamaged, 3: report.SnapshotDamaged} {
		c := newSaved(t, fixture.Options{EtcdMembers: 3})
		s := &subject{
			View: &hosted.View{Cluster: hypershift.Cluster{Unstructured: c.HostedCluster()}}, member: &member{controlPlane: c.ControlPlaneNamespace},
			backup: &backup{volumes: &volumeRecord{byClaim: map[types.NamespacedName]catalog.Volume{}}},
		}
		faults := map[ordering.ID]error{}
		for i, volume := range c.volumes {
			s.backup.volumes.byClaim[types.NamespacedName{Namespace: volume.Namespace, Name: volume.Claim}] = volume
			if i < damaged {
				faults[ordering.ID{Name: volume.Claim}] = errEmptyEtcd
			}
		}
		if s.noteDamagedMembers(faults); len(s.result.Findings) != damaged || s.result.Findings[0].Code != want {
			t.Errorf("%d of 3 damaged: %+v", damaged, s.result.Findings)
		}
	}
}

func TestAMistypedClusterGetsAHint(t *testing.T) {
	result := newSaved(t, fixture.Options{}).check(Options{Only: "hotsed"})
	if len(result.Findings) != 1 || !strings.Contains(result.Findings[0].Remedy, "did you mean clusters/hosted?") {
		t.Errorf("%+v", result.Findings)
	}
}

func TestDataMustBeAbleToServe(t *testing.T) {
	for want, contents := range map[string]snapshot.Contents{
		"":                       {KeyBytes: etcdQuota - 1},
		"warning: alarm NOSPACE": {Alarms: []string{"NOSPACE"}},
		"error: alarm CORRUPT":   {Alarms: []string{"CORRUPT"}},
		"error: fill the quota":  {KeyBytes: etcdQuota},
	} {
		s := &subject{member: &member{}}
		s.checkServes(contents)
		severity, says, _ := strings.Cut(want, ": ")
		found := s.result.Findings
		if want == "" && len(found) > 0 || want != "" && (len(found) != 1 || string(found[0].Severity) != severity || !strings.Contains(found[0].Message, says)) {
			t.Errorf("want %q, got %+v", want, found)
		}
	}
}

func TestVolumesNeedEtcdsStatefulSetOrAPod(t *testing.T) {
	c := newSaved(t, fixture.Options{})
	c.Remove("StatefulSet", "etcd")
	if result := c.check(Options{}); !result.OK {
		t.Errorf("with a Pod: %+v", result.Clusters[0].Findings)
	}
	c.Remove("Pod", "etcd-0")
	if found := c.check(Options{}).Clusters[0].Findings.Errors(); len(found) != 1 || found[0].Message != fill.NoTemplate.Message {
		t.Errorf("with neither: %+v", found)
	}
}

func TestDataForARunningClusterIsJudgedByThatCluster(t *testing.T) {
	s := newSaved(t, fixture.Options{})
	running, data := hosted.NewSet(), s.guest()
	running.Objects[ordering.IDOf(s.HostedCluster())] = s.HostedCluster().DeepCopy()
	into := func(data []byte, keys ...[]byte) *report.Report {
		return s.check(Options{Deep: true, Snapshot: bytes.NewReader(data), Into: running.View(ordering.IDOf(s.HostedCluster())), Keys: keys})
	}
	key := hypershift.AESKeyIn(s.Get("Secret", s.Name+"-etcd-encryption-key"))
	sealed := s.guest(etcd.Record{Key: etcd.Prefix + "secrets/shop/sealed", Value: []byte("k8s:enc:kms:v2:key:sealed")})
	// The running cluster has these itself. It has no Machines here, and the file stands for the volumes.
	s.Objects = slices.DeleteFunc(s.Objects, func(obj *unstructured.Unstructured) bool {
		return obj.GetName() == hosted.RootCA || obj.GetKind() == "StatefulSet" || obj.GetKind() == "Pod"
	})
	const ghosts, file = "NodeWithoutMachine hosted", "SnapshotNotChecked hosted"
	expect(t, into(data, key), ghosts, file)
	expect(t, into(data, make([]byte, 32)), ghosts, file, "EncryptionKeyWrong hosted-etcd-encryption-key")
	expect(t, into(sealed, key), ghosts, file, "EncryptionKeyWrong hosted")
}
