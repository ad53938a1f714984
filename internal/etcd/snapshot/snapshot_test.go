package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	model "github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot/snapshottest"
)

func TestOnlyTheNewestRevisionOfEachSecretCounts(t *testing.T) {
	active, backup, lost := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 16), bytes.Repeat([]byte{3}, 32)
	secret := func(name string, value []byte) model.Record {
		return model.Record{Key: model.Prefix + "secrets/ns/" + name, Value: value}
	}
	data := model.Hashed(model.Database(t,
		secret("rotated", model.Encrypted("lost", lost, "k8s\x00a")),
		secret("deleted", model.Encrypted("lost", lost, "k8s\x00a")),
		secret("rotated", model.Encrypted("new", active, "k8s\x00a")),
		secret("deleted", nil),
		model.Record{Key: "/registry/secrets/ns/old", Value: model.Encrypted("old", backup, `{"kind":"Secret"}`)},
		secret("lost", model.Encrypted("lost", lost, "k8s\x00a")),
		secret("only-padding-fits", model.Encrypted("new", active, "noise")),
		secret("kms", []byte("k8s:enc:kms:v2:aws:...")),
		secret("gcm", []byte("k8s:enc:aesgcm:v1:k:...")),
		secret("plain", []byte("k8s\x00a")),
		model.Object("pods/ns/a"),
	))
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	got, err := Inspect(bytes.NewReader(data), [][]byte{[]byte("short"), active, backup})
	if err != nil {
		t.Fatal(err)
	}
	want := Contents{
		Bytes: int64(len(data)), SHA256: fmt.Sprintf("%x", sha256.Sum256(data)), Revision: 11, EtcdVersion: "3.5.0", Keys: 8, KeyBytes: 578,
		Plain: 1, Decrypted: 2, Undecryptable: 2, KMS: 1, OtherCipher: 1, FirstUndecryptable: model.Prefix + "secrets/ns/lost",
		KeyNames: map[string]int{"new": 1, "old": 2},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("left %v behind", left)
	}
}

func TestTheGuestOfAMembersDatabase(t *testing.T) {
	d, err := OpenMember(bytes.NewReader(model.Database(t,
		model.ClusterVersion("4.20.1", "id"), model.ClusterVersion("4.21.3", "id"),
		model.Node("gone", "aws:///a/i-0"), model.Node("a", "aws:///a/i-1"), model.Record{Key: model.Prefix + "minions/gone"},
		model.Object("namespaces/shop"), model.Object("namespaces/shop"), model.Object("namespaces/default"),
		model.Object("deployments/shop/web"), model.Object("statefulsets/shop/db"), model.Object("daemonsets/shop/log"),
		model.Object("cronjobs/shop/bill"), model.Object("replicasets/shop/web-1"), model.Object("example.com/deployments/shop/web"),
	)), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	want := Guest{Version: "4.21.3", ClusterID: "id", Prefix: model.Prefix, Nodes: []Node{{"a", "aws:///a/i-1"}}, Namespaces: 2, Workloads: 4}
	if diff := cmp.Diff(want, d.Guest); diff != "" || d.SHA256 != "" {
		t.Errorf("hash %q\n%s", d.SHA256, diff)
	}
}

func TestARevisionBumpIsNoDamage(t *testing.T) {
	a, b, bump := model.Object("pods/ns/a"), model.Object("pods/ns/b"), model.Record{Bump: 1e9}
	for _, records := range [][]model.Record{{a, b, bump}, {a, bump, b}} {
		got, err := Inspect(bytes.NewReader(model.Hashed(model.Database(t, records...))), nil)
		if err != nil || got.Keys != 2 || got.Revision != 1e9+2 {
			t.Errorf("%d keys at revision %d: %v", got.Keys, got.Revision, err)
		}
	}
}

func TestDamage(t *testing.T) {
	database := model.Database(t, model.Record{Key: "a", Value: bytes.Repeat([]byte("b"), 9000)})
	good := model.Hashed(database)
	flipped := bytes.Clone(good)
	flipped[len(flipped)/2] ^= 1
	metaPages := 2 * os.Getpagesize()
	for want, data := range map[string][]byte{
		"empty":           nil,
		"truncated":       good[:len(good)-100],
		"snapshot save":   database,
		"does not match":  flipped,
		"does not open":   model.Hashed(bytes.Repeat([]byte("x"), 1<<16)),
		"broken pages":    model.Hashed(database[:metaPages]),
		"does not decode": model.Hashed(model.Database(t, model.Record{Value: []byte("of no key")})),
	} {
		if _, err := Inspect(bytes.NewReader(data), nil); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// A hash proves nothing here: etcd hashes whatever its disk holds.
func TestPagesThatAreNoTree(t *testing.T) {
	database := model.Database(t, slices.Repeat([]model.Record{{Key: "a", Value: make([]byte, 900)}}, 40)...)
	size, order := os.Getpagesize(), binary.NativeEndian
	branch := 2
	for order.Uint16(database[branch*size+8:]) != branchPage {
		branch++
	}
	count := int(order.Uint16(database[branch*size+10:]))
	element := func(data []byte, i int) []byte { return data[branch*size+headerSize+i*elementSize:] }
	child := func(data []byte, i int) []byte { return data[int(order.Uint64(element(data, i)[8:]))*size:] }
	for name, harm := range map[string]func([]byte){
		"the last child is the page itself":  func(d []byte) { order.PutUint64(element(d, count-1)[8:], uint64(branch)) },
		"the first child is the page itself": func(d []byte) { order.PutUint64(element(d, 0)[8:], uint64(branch)) },
		"one child twice":                    func(d []byte) { copy(element(d, 0)[8:16], element(d, 1)[8:16]) },
		"a child beyond the file":            func(d []byte) { order.PutUint64(element(d, 0)[8:], 1<<40) },
		"a zeroed leaf":                      func(d []byte) { clear(child(d, 1)[:size]) },
		"an emptied leaf":                    func(d []byte) { order.PutUint16(child(d, 1)[10:], 0) },
		"a leaf without end":                 func(d []byte) { order.PutUint32(child(d, 1)[12:], 1<<31) },
		"a value that leaves its page":       func(d []byte) { order.PutUint32(child(d, 1)[headerSize+12:], 1<<30) },
		"keys out of order":                  func(d []byte) { element(d, 1)[order.Uint32(element(d, 1))] = 0x7f },
		"a record marked as a bucket":        func(d []byte) { order.PutUint32(child(d, 1)[headerSize:], 1) },
	} {
		data := bytes.Clone(database)
		harm(data)
		if _, err := Inspect(bytes.NewReader(model.Hashed(data)), nil); !errors.Is(err, errBrokenPages) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if got, err := Inspect(bytes.NewReader(model.Hashed(database)), nil); err != nil || got.Revision != 40 {
		t.Errorf("unharmed: revision %d, %v", got.Revision, err)
	}
}
