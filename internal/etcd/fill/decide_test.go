package fill

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func soundFacts() Facts {
	hosted := fixture.New(fixture.Options{Namespace: "clusters", Name: "a"})
	key := "prefix/backups/nightly/etcd-backup/clusters-a/1.db"
	f := Facts{
		Cluster: hypershift.Cluster{Unstructured: hosted.HostedCluster()},
		Record:  &hypershift.Record{Backup: "nightly", Method: hypershift.EtcdSnapshot, SnapshotURL: "s3://bucket/" + key},
		Stored:  &Stored{Snapshot: Snapshot{Key: key, Size: 100}, Prefix: "prefix", Access: Access{Signed: objectstore.Signed{URL: "https://store/1.db?sig=secret"}}},
	}
	release(&f, "4.22.1")
	return f
}

func release(f *Facts, version string) {
	_ = unstructured.SetNestedField(f.Cluster.Object, version, "status", "version", "desired", "version")
}

func threeMembers(f *Facts) {
	_ = unstructured.SetNestedField(f.Cluster.Object, "HighlyAvailable", "spec", "controllerAvailabilityPolicy")
}

func describe(d Decision) string {
	switch {
	case d.Refusal != nil:
		return "refuse " + string(d.Refusal.Code) + ": " + d.Refusal.Error()
	case d.Repair != nil:
		return "URL and repair: " + d.Repair.Error()
	case d.Fills:
		return "fill"
	}
	return "URL alone"
}

func TestDecide(t *testing.T) {
	long := func(f *Facts) { f.Stored.Access.URL += strings.Repeat("x", maxURLLength) }
	for name, c := range map[string]struct {
		change     func(*Facts)
		want, says string
	}{
		"one member":      {func(*Facts) {}, "URL alone", ""},
		"4.20":            {func(f *Facts) { release(f, "4.20.9") }, "URL alone", ""},
		"a store unasked": {func(f *Facts) { f.Stored = nil }, "URL alone", ""},
		"three members":   {threeMembers, "URL and repair", "rollback clusters/a"},
		"4.21":            {func(f *Facts) { release(f, "4.21.3") }, "URL and repair", "4.21"},
		"a long URL":      {long, "refuse EtcdSnapshotUnusable", "allows 1024"},
		"plain http":      {func(f *Facts) { f.Stored.Access.URL = "http://store/1.db?sig=secret" }, "refuse EtcdSnapshotUnusable", "https only"},
		"a private CA":    {func(f *Facts) { f.Stored.Access.CA = []byte("pem") }, "URL and repair", "CA"},
		"unverified TLS":  {func(f *Facts) { f.Stored.Access.Insecure = true }, "URL and repair", "CA"},
		"a customer key":  {func(f *Facts) { f.Stored.Access.Header = http.Header{"Key": {"secret"}} }, "URL and repair", "encryption key"},

		"a template":                 {func(f *Facts) { f.HasTemplate = true }, "fill", ""},
		"a template, and a long URL": {func(f *Facts) { f.HasTemplate = true; long(f) }, "fill", ""},

		"it failed":         {func(f *Facts) { f.Record.SnapshotURL = "" }, "refuse EtcdDataMissing", "failed"},
		"it is gone":        {func(f *Facts) { f.Stored.Missing = true }, "refuse EtcdSnapshotDeleted", ""},
		"it is empty":       {func(f *Facts) { f.Stored.Size = 0 }, "refuse EtcdSnapshotUnusable", "empty"},
		"it was cut":        {func(f *Facts) { f.Record.Snapshot = &hypershift.Snapshot{Size: 200} }, "refuse EtcdSnapshotUnusable", "had 200"},
		"another bucket":    {func(f *Facts) { f.Stored.Outside = errors.New("not under") }, "refuse EtcdSnapshotUnusable", "not under"},
		"no signature":      {func(f *Facts) { f.Stored.Unsignable = errors.New("no key") }, "refuse EtcdSnapshotUnusable", "no key"},
		"a deeper prefix":   {func(f *Facts) { f.Stored.Key = "prefix/other/backups/nightly/etcd-backup/clusters-a/1.db" }, "refuse EtcdSnapshotUnusable", "folder"},
		"another's, unseen": {func(f *Facts) { f.Stored, f.Record.Backup = nil, "weekly" }, "refuse EtcdSnapshotUnusable", "folder"},

		"upstream's of this one":  {func(f *Facts) { f.Record.Upstream, f.Owner, f.Sharers = true, "clusters-a", []string{"clusters/b"} }, "URL alone", ""},
		"upstream's of another":   {func(f *Facts) { f.Record.Upstream, f.Owner = true, "clusters-b" }, "refuse EtcdSnapshotShared", "clusters-b"},
		"upstream's of either":    {func(f *Facts) { f.Record.Upstream, f.Sharers = true, []string{"clusters/b"} }, "refuse EtcdSnapshotShared", "clusters/b"},
		"upstream's of the alone": {func(f *Facts) { f.Record.Upstream = true }, "URL alone", ""},
	} {
		f := soundFacts()
		c.change(&f)
		if got := describe(Decide(f)); !strings.HasPrefix(got, c.want) || !strings.Contains(got, c.says) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %q, want %q with %q", name, got, c.want, c.says)
		}
	}
}

func TestALaterRestoreOfOneSnapshotPassesAnEarlierOne(t *testing.T) {
	const writesInADay = 10_000 * 24 * 3600
	if first, second := Bump(time.Hour), Bump(25*time.Hour); first < MinBump || second <= first+writesInADay {
		t.Errorf("the bumps are %d and %d", first, second)
	}
}
