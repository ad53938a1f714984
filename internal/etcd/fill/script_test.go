package fill

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// stubs stand in for the programs that test/node runs for real. Each, and mv, ln
// and rm too, kills the script if it is call number DIE_AT. A database is one
// word, and one named "torn" is damaged.
var stubs = map[string]string{
	"curl": `for last; do :; done; printf snapshot >"$last"`,
	"etcdutl": `[ "$(cat "$3")" != torn ] || { echo "Error: invalid database" >&2; exit 1; }
		[ "$2" != status ] || exec echo "1a2b, 100, 3, 20 kB"
		mkdir -p "$5/member/snap"; cp "$3" "$5/member/snap/db"; cp "$3" "$SCRATCH/running"
		[ "$6" != --name ] || echo unpacked >>"$SCRATCH/unpacks"`,
	"etcdctl": `for last; do :; done
		case "$*" in *https*save*) printf donors >"$last" ;; *save*) cp "$SCRATCH/running" "$last" ;; esac`,
	"mv": `exec /bin/mv "$@"`,
	"ln": `exec /bin/ln "$@"`,
	"rm": `exec /bin/rm "$@"`,
}

const dieAtCall = `#!/bin/sh
read -r calls <"$SCRATCH/calls"; echo $((calls + 1)) >"$SCRATCH/calls"
[ $((calls + 1)) != "$DIE_AT" ] || { kill -9 0; exit 1; }
`

type volume struct {
	t                 *testing.T
	dir, scratch, bin string
}

func newVolume(t *testing.T, files map[string]string) *volume {
	if runtime.GOOS != "linux" {
		t.Skip("the script runs in a Linux image")
	}
	v := &volume{t, t.TempDir(), t.TempDir(), t.TempDir()}
	for name, body := range stubs {
		v.must(os.WriteFile(filepath.Join(v.bin, name), []byte(dieAtCall+body+"\n"), 0o755))
	}
	v.must(os.WriteFile(filepath.Join(v.bin, "etcd"), []byte("#!/bin/sh\nexec sleep 60\n"), 0o755))
	for name, content := range files {
		v.must(os.MkdirAll(filepath.Dir(filepath.Join(v.dir, name)), 0o755))
		v.must(os.WriteFile(filepath.Join(v.dir, name), []byte(content), 0o644))
	}
	return v
}

func (v *volume) must(err error) {
	v.t.Helper()
	if err != nil {
		v.t.Fatal(err)
	}
}

// run returns the script's exit code, which is -1 if it was killed, and its output.
func (v *volume) run(job Job, dieAt int) (int, string) {
	v.must(os.WriteFile(filepath.Join(v.scratch, "calls"), []byte("0\n"), 0o644))
	// As in a container, all of its processes die with it. The real timeout would start a group of its own.
	cmd := exec.Command("setsid", "/bin/sh", "-c", `timeout() { shift; "$@"; }; `+script)
	for _, variable := range environment("clusters-a", job, v.dir) {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	cmd.Env = append(cmd.Env, "PATH="+v.bin+":/usr/bin:/bin", "SCRATCH="+v.scratch, "SOURCE="+v.scratch,
		"MEMBER=etcd-0", "REPORT="+filepath.Join(v.scratch, "report"), fmt.Sprint("DIE_AT=", dieAt))
	out, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		v.must(err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

func (v *volume) finish(job Job) {
	v.t.Helper()
	if code, out := v.run(job, 0); code != 0 {
		v.t.Fatalf("%s exited %d: %s", job.Action, code, out)
	}
}

func (v *volume) want(want map[string]string) {
	v.t.Helper()
	got := map[string]string{}
	v.must(fs.WalkDir(os.DirFS(v.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(filepath.Join(v.dir, name))
			got[name] = string(content)
		}
		return err
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		v.t.Errorf("the volume (-want +got):\n%s", diff)
	}
}

const db, marker = "/member/snap/db", "/member/snap/tmp-filled-"

const ownDB = "/member/snap/tmp-own-db"

func jobOf(action Action) Job {
	job := Job{ID: "j", Action: action, Members: 3}
	if action == seed {
		job.Donor = Donor{Name: "etcd-1", Revision: 100}
	}
	return job
}

func TestScriptEndsTheSameWhereverItIsKilled(t *testing.T) {
	old := map[string]string{"data" + db: "old"}
	filled := map[string]string{"data" + db: "snapshot", "data" + marker + "j": ""}
	replaced := map[string]string{"data" + db: "snapshot", "data" + marker + "j": "", "before-rollback-j" + db: "old"}
	for name, c := range map[string]struct {
		before map[string]string
		killed Action
		then   Action
		after  map[string]string
	}{
		"fill":                   {nil, Fill, Fill, filled},
		"fill over another fill": {map[string]string{"data" + db: "other", "data" + marker + "k": ""}, Fill, Fill, filled},
		"seed":                   {old, seed, seed, map[string]string{"data" + db: "donors", "data" + marker + "j": "", "data" + ownDB: "old"}},
		"seed an empty volume":   {nil, seed, seed, map[string]string{"data" + db: "donors", "data" + marker + "j": ""}},
		"seed over another seed": {map[string]string{"data" + db: "other", "data" + marker + "k": "", "data" + ownDB: "old"}, seed, seed,
			map[string]string{"data" + db: "donors", "data" + marker + "j": "", "data" + ownDB: "old"}},
		"replace":             {old, Replace, Replace, replaced},
		"replace, taken back": {old, Replace, PutBack, old},
		"put back once served": {map[string]string{"data" + db: "newer", "before-rollback-j" + db: "old"}, PutBack, PutBack,
			map[string]string{"data" + db: "old", "undone-rollback-j" + db: "newer"}},
	} {
		t.Run(name, func(t *testing.T) {
			for dieAt, code := 1, -1; code != 0; dieAt++ {
				v := newVolume(t, c.before)
				var out string
				if code, out = v.run(jobOf(c.killed), dieAt); code > 0 || code == 0 && dieAt < 4 {
					t.Fatalf("killed at call %d, it exited %d: %s", dieAt, code, out)
				}
				v.finish(jobOf(c.then))
				v.want(c.after)
			}
		})
	}
}

func TestScriptNeverFillsTwice(t *testing.T) {
	for _, action := range []Action{Fill, Replace, seed} {
		v := newVolume(t, nil)
		v.finish(jobOf(action))
		v.finish(jobOf(action))
		if unpacks, _ := os.ReadFile(filepath.Join(v.scratch, "unpacks")); string(unpacks) != "unpacked\n" {
			t.Errorf("%s twice gave %q", action, unpacks)
		}
	}
}

func TestScriptRefusesAndChangesNothing(t *testing.T) {
	old := map[string]string{"data" + db: "old"}
	huge, other, same := jobOf(Replace), jobOf(Replace), jobOf(Replace)
	huge.Snapshot.Size, other.Snapshot.SHA256 = 1<<60, strings.Repeat("0", 64)
	for says, c := range map[string]struct {
		job   Job
		files map[string]string
	}{
		"already holds etcd data": {jobOf(Fill), old},
		"MiB free":                {huge, old},
		"SHA-256 differs":         {other, old},
		"etcd has run":            {jobOf(Replace), map[string]string{"data" + db: "newer", "before-rollback-j" + db: "old"}},
		"no longer has":           {jobOf(ExpectKept), old},
		"is left as it is":        {jobOf(Fill), map[string]string{"data" + db: "donors", "data" + marker + "k": "", "data" + ownDB: "old"}},
	} {
		v := newVolume(t, c.files)
		if code, out := v.run(c.job, 0); code != refused || !strings.Contains(out, says) {
			t.Errorf("want a refusal that says %q, got %d: %s", says, code, out)
		}
		v.want(c.files)
	}
	same.Snapshot.SHA256 = fmt.Sprintf("%x", sha256.Sum256([]byte("snapshot")))
	newVolume(t, old).finish(same)
}

func TestInspectReportsAndChangesNothing(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"100 3":                         {"data" + db: "old"},
		"100 4":                         {"data" + db: "seeded", "data" + ownDB: "four"},
		"its volume holds no etcd data": {},
		"its database is damaged (Error: invalid database)": {"data" + db: "torn"},
	} {
		v := newVolume(t, files)
		v.finish(jobOf(Inspect))
		if report, _ := os.ReadFile(filepath.Join(v.scratch, "report")); string(report) != want+"\n" {
			t.Errorf("got the report %q, want %q", report, want)
		}
		v.want(files)
	}
}

func TestACopyThatHasMovedOnIsNotUsed(t *testing.T) {
	old, job := map[string]string{"data" + db: "old"}, jobOf(seed)
	job.Donor.Revision = 99
	v := newVolume(t, old)
	if code, out := v.run(job, 0); code != 1 || !strings.Contains(out, "lease") {
		t.Errorf("it exited %d: %s", code, out)
	}
	v.want(old)
}
