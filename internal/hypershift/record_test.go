package hypershift

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRecordOf(t *testing.T) {
	const (
		ours     = `{"v":1,"backup":"b","etcdMethod":"none","hashInputs":[{"resource":"secrets","namespace":"n","name":"s"}]}`
		upstream = "s3://bucket/p/backups/b/etcd-backup/1.db"
	)
	record := &Record{Version: 1, Backup: "b", Method: NoEtcd, HashInputs: []Input{{"secrets", "n", "s"}}}
	for name, tc := range map[string]struct {
		record, url, backup string
		want                *Record
		err                 string
	}{
		"ours":                {record: ours, backup: "b", want: record},
		"ours over upstream":  {record: ours, url: upstream, backup: "b", want: record},
		"ours, left over":     {record: ours, backup: "later"},
		"upstream's":          {url: upstream, backup: "b", want: &Record{Backup: "b", Method: EtcdSnapshot, SnapshotURL: upstream, Upstream: true}},
		"upstream's leftover": {url: upstream, backup: "later"},
		"none":                {backup: "b"},
		"damaged":             {record: "{", backup: "b", err: "use another backup"},
		"from the future":     {record: `{"v":3}`, backup: "b", err: "upgrade the plugin"},
	} {
		obj := &metav1.ObjectMeta{Annotations: map[string]string{UpstreamSnapshotAnnotation: tc.url}}
		if tc.record != "" {
			obj.Annotations[RecordAnnotation] = tc.record
		}
		got, err := RecordOf(obj, tc.backup)
		if (err != nil) != (tc.err != "") || err != nil && !strings.Contains(err.Error(), tc.err) || !cmp.Equal(tc.want, got) {
			t.Errorf("%s: got %+v, %v; want %+v, %q", name, got, err, tc.want, tc.err)
		}
	}
	if got := record.Encode(); got != ours {
		t.Errorf("encoded as %s, want %s", got, ours)
	}
}

func TestADirectSnapshotsRecordHasAFormatThatOlderReadersRefuse(t *testing.T) {
	const want = `{"v":2,"backup":"b","etcdMethod":"directSnapshot","snapshotURL":"u","snapshot":{"size":1,"sha256":"s","revision":2,"etcdVersion":"3.6.0"}}`
	record := Record{Backup: "b", Method: DirectSnapshot, SnapshotURL: "u", Snapshot: &Snapshot{Size: 1, SHA256: "s", Revision: 2, EtcdVersion: "3.6.0"}}
	if got := record.Encode(); got != want {
		t.Errorf("encoded as %s, want %s", got, want)
	}
	record.Version = 2
	if got, err := RecordOf(&metav1.ObjectMeta{Annotations: map[string]string{RecordAnnotation: want}}, "b"); err != nil || !cmp.Equal(&record, got) {
		t.Errorf("decoded as %+v, %v", got, err)
	}
}
