package status

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/fence"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

func TestEveryPointHasItsVerdict(t *testing.T) {
	a, earlier := called("a"), called("a")
	earlier.SetRelease("4.10.1")
	f := newFleet(t, a)
	f.backUp("running", 0, a, in(velerov1.BackupPhaseInProgress))
	f.backUp("failed", 1*time.Hour, a, in(velerov1.BackupPhaseFailed))
	f.backUpVolumes("no-quorum", 2*time.Hour, withoutQuorum(called("a")))
	f.backUp("no-secret", 3*time.Hour, broken(called("a")))
	f.backUp("good", 4*time.Hour, a)
	f.backUp("no-snapshot", 5*time.Hour, a)
	f.bucket.Put(snapshotOf("no-snapshot", a), nil)
	f.backUp("denied", 6*time.Hour, a)
	f.bucket.Deny(snapshotOf("denied", a))
	f.backUp("cut", 7*time.Hour, a)
	f.bucket.Put("backups/cut/cut.tar.gz", []byte{0x1f, 0x8b})
	f.backUp("before-upgrade", 8*time.Hour, earlier)
	f.backUpVolumes("files", 9*time.Hour, a)
	f.backUp("namesake", 10*time.Hour, fixture.New(fixture.Options{Name: "a", InfraID: "another"}))

	status := f.read("clusters/a")
	var got []string
	for _, p := range status.Clusters[0].Points {
		got = append(got, fmt.Sprint(p.Backup, " ", p.Verdict, " ", p.Errors, " rollback:", p.Rollback))
	}
	want := []string{
		"running running [] rollback:false",
		"failed notRestorable [BackupUnusable] rollback:false",
		"no-quorum restorable [] rollback:false",
		"no-secret notRestorable [ReferenceMissing] rollback:true",
		"good restorable [] rollback:true",
		"no-snapshot notRestorable [EtcdSnapshotDeleted] rollback:false",
		"denied unknown [EtcdOutOfReach] rollback:false",
		"cut notRestorable [BackupUnreadable] rollback:false",
		"before-upgrade restorable [] rollback:false",
		"files restorable [] rollback:false",
		"namesake notRestorable [OtherCluster] rollback:false",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	f.expectRows(status, "a|4h old|9h|under way|no Schedule")
	page := f.draw(status, View{})
	for _, text := range []string{
		"  no quorum  no\n", "rehearse good ",
		"restore clusters/a --backup good\n", "rollback clusters/a --backup good\n", "protect clusters/a\n",
	} {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %q:\n%s", text, page)
		}
	}

	for purpose, takes := range map[fence.Purpose]bool{fence.Move: false, fence.Rollback: true} {
		f.fence(a, purpose, "true")
		if page := f.draw(f.read("a"), View{}); strings.Contains(page, "rollback clusters/a --backup") != takes {
			t.Errorf("fenced by %s:\n%s", purpose, page)
		}
	}
}

func TestThePageOfOneCluster(t *testing.T) {
	const schedule = "hosted-clusters-by-label-1a2b3c"
	prod := fixture.New(fixture.Options{Name: "prod", Pools: fixture.Pools(2, fixture.Pool{Replicas: 3})})
	f := newFleet(t, prod)
	f.schedule(schedule, "1h", prod)
	f.backUp(schedule+"-20260102030000", 10*time.Minute, prod, by(schedule))
	f.backUp(schedule+"-20260101030000", 2*day, prod, by(schedule))
	got := f.draw(f.read("prod"), View{Flags: []string{"--context=west"}})
	got = regexp.MustCompile(`\d{4}-\d\d-\d\dT\S+`).ReplaceAllString(got, "YYYY-MM-DDThh:mm:ssZ")
	want := `CLUSTER        NEWEST DATA  GOES BACK  NEXT BACKUP  STATE
clusters/prod  10m old      2d         in 50m       protected

BACKUP  TIME                  RELEASE  ETCD          POOLS/NODES  EXPIRES   RESTORE  ROLLBACK
hosted-clusters-by-label-1a2b3c-20260102030000
        YYYY-MM-DDThh:mm:ssZ  4.21.3   direct 3 KiB  2/6          in 6d23h  yes      yes
hosted-clusters-by-label-1a2b3c-20260101030000
        YYYY-MM-DDThh:mm:ssZ  4.21.3   direct 3 KiB  2/6          in 5d     yes      yes

# To try the newest on this machine
kubectl hcpdr rehearse hosted-clusters-by-label-1a2b3c-20260102030000 \
  --hosted-cluster clusters/prod --context=west

# To restore it, if the cluster is lost
kubectl hcpdr restore clusters/prod --backup hosted-clusters-by-label-1a2b3c-20260102030000 \
  --context=west

# To take the running cluster's etcd back
kubectl hcpdr rollback clusters/prod --backup hosted-clusters-by-label-1a2b3c-20260102030000 \
  --context=west
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s\n%s", diff, got)
	}
}

// draw holds each page against the limit. The names are as long as HyperShift and protect make them.
func TestLongNamesFitAndAreNotCut(t *testing.T) {
	long := fixture.Options{Namespace: "ocm-production-2abcdefghijklmnopqrstuvwxyz01234", Name: "payments-eu-w1"}
	hosted, nightly := fixture.New(long), fixture.New(long)
	nightly.SetRelease("4.22.0-0.nightly-2026-01-01-030000")
	f := newFleet(t, hosted, called("none"))
	name := strings.Repeat("n", 40) + "-1a2b3c-2026010103000"
	f.backUp(name+"0", time.Hour, broken(fixture.New(long)))
	f.backUpVolumes(name+"1", 2*time.Hour, withoutQuorum(nightly))
	f.backUp(name+"2", 3*time.Hour, hosted)
	f.bucket.Put(snapshotOf(name+"2", hosted), make([]byte, 1023<<10))
	f.annotate(hosted.HostedCluster(), hypershift.HoldAnnotation, `{"v":1}`)
	f.fence(hosted, fence.Rollback, "")
	key := long.Namespace + "/" + long.Name
	for only, names := range map[string][]string{"": {key, "clusters/none"}, key: {key, name + "0", name + "1", name + "2"}} {
		page := f.draw(f.read(only), View{})
		for _, name := range names {
			if !strings.Contains("\n"+page, "\n"+name) {
				t.Errorf("no line begins with %s", name)
			}
		}
	}
	wide := f.draw(f.read(key), View{Wide: true})
	if !regexp.MustCompile(name + `1 .* 4.22.0-0.nightly-2026-01-01-030000  volumeSnapshot .*TakenWithoutQuorum`).MatchString(wide) {
		t.Errorf("the wide page is\n%s", wide)
	}
}
