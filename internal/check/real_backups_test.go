package check

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted/archived"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

const realBackups = "../../../shared/backups"

// Their certificates run out, so they are judged as of the day they were taken.
var whenTaken = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

func realBackup(t testing.TB, name string) *catalog.Source {
	if _, err := os.Stat(realBackups); err != nil {
		t.Skip("there are no real backups beside the checkout")
	}
	source, err := catalog.Local(filepath.Join(realBackups, name), nil)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

// These were taken under HyperShift's own controllers, with no etcd.
func TestBackupsOfRealClusters(t *testing.T) {
	for name, want := range map[string][]report.Code{
		"aws-four-pools":         {report.EtcdDataMissing},
		"config-rollout":         {report.EtcdDataMissing, report.PoolRollingOut},
		"image-rollout":          {report.EtcdDataMissing, report.PoolRollingOut},
		"nodes-down-no-machines": {report.EtcdDataMissing, report.MachinesMissing},
		"never-started":          nil,
	} {
		result, err := Backup(t.Context(), realBackup(t, name+".tar.gz"), Options{Now: whenTaken})
		if err != nil {
			t.Fatal(err)
		}
		var got []report.Code
		for _, finding := range result.Clusters[0].Findings {
			got = append(got, finding.Code)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: want %s, got %s: %v", name, want, got, result.Clusters[0].Findings)
		}
	}
}

// This one has all that the control-plane operator makes, and a snapshot of etcd.
const rendered = "rendered/a1"

func TestEveryReaderAcceptsARenderedControlPlane(t *testing.T) {
	source := realBackup(t, rendered)
	options := Options{Now: source.Backup.CreationTimestamp.Time, Only: "clusters/a", Graph: true, Deep: true}
	result, err := Backup(t.Context(), source, options)
	if err != nil {
		t.Fatal(err)
	}
	if !result.OK || result.Clusters[0].Verdict != report.Restorable {
		t.Errorf("got %v and %v", result.Findings, result.Clusters[0].Findings)
	}
	inv, err := realBackup(t, rendered).Open(t.Context(), true)
	if err != nil {
		t.Fatal(err)
	}
	was := inv.View(hosted.Key("clusters", "a"), "a1")

	// The same objects, whole, as an API server would give them.
	set := hosted.NewSet()
	if _, err := source.Read(t.Context(), func(item archive.Item) {
		id, obj := archived.IDOf(item.Key), &unstructured.Unstructured{}
		if err := obj.UnmarshalJSON(item.JSON); err != nil {
			t.Error(err)
		}
		set.Objects[id], set.Contents[id] = obj, hosted.Content{Digest: hosted.DigestOf(obj)}
	}); err != nil {
		t.Fatal(err)
	}
	is := set.View(was.ID)
	is.Record, is.Expected = was.Record, was.Expectations()
	f := slices.Concat(was.Whole(), is.Whole(),
		hosted.SameCluster(was, is), hosted.Refusals(was, is), hosted.UpdateReplacesNodes(was, is))
	if len(f) > 0 || !slices.Equal(was.Members, is.Members) {
		t.Errorf("got %v, with %d members and %d", f, len(was.Members), len(is.Members))
	}
}

func TestEachSignerOfARenderedControlPlaneIsNeeded(t *testing.T) {
	secrets := map[string][]byte{}
	if _, err := realBackup(t, rendered).Read(t.Context(), func(item archive.Item) {
		if item.Resource == "secrets" && item.Namespace == "clusters-a" {
			secrets[item.Name] = bytes.Clone(item.JSON)
		}
	}); err != nil {
		t.Fatal(err)
	}
	for _, name := range allSigners {
		signer, _ := hosted.SignerNamed(name)
		var secret, another struct {
			Data map[string]string `json:"data"`
		}
		if json.Unmarshal(secrets[name], &secret) != nil || json.Unmarshal(secrets["hcco-signer"], &another) != nil {
			t.Fatalf("%s does not decode", name)
		}
		withKey := func(key string) []byte {
			return bytes.ReplaceAll(secrets[name], []byte(secret.Data[signer.Private]), []byte(key))
		}
		damaged := map[string][]byte{"absent": nil, "garbage": withKey("AAAA"), "another's": withKey(another.Data["ca.key"])}
		for damage, changed := range damaged {
			inv, err := archived.Load(func(visit archive.Visitor) (archive.Summary, error) {
				return realBackup(t, rendered).Read(t.Context(), func(item archive.Item) {
					if item.Resource == "secrets" && item.Name == name {
						item.JSON = changed
					}
					if item.JSON != nil {
						visit(item)
					}
				})
			}, archived.Options{})
			if err != nil {
				t.Fatal(err)
			}
			f := inv.View(hosted.Key("clusters", "a"), "a1").Whole()
			if len(f) != 1 || f[0].Code != report.SigningKeyMissing || f[0].ID.Name != name {
				t.Errorf("%s, %s: got %v", name, damage, f)
			}
		}
	}
}

func BenchmarkRenderedControlPlane(b *testing.B) {
	for b.Loop() {
		if _, err := Backup(b.Context(), realBackup(b, rendered), Options{Now: whenTaken}); err != nil {
			b.Fatal(err)
		}
	}
}
