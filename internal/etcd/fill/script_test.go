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

// stubs stand in for curl and etcdutl, which test/rollback runs for real. Each,
// and mv and rm too, kills the script if it is call number DIE_AT.
var stubs = map[string]string{
	"curl":    `for last; do :; done; printf snapshot >"$last"`,
	"etcdutl": `mkdir -p "$5/member/snap"; cp "$3" "$5/member/snap/db"; echo unpacked >>"$SCRATCH/unpacks"`,
	"mv":      `exec /bin/mv "$@"`,
	"rm":      `exec /bin/rm "$@"`,
}

const dieAtCall = `#!/bin/sh
read -r calls <"$SCRATCH/calls"; echo $((calls + 1)) >"$SCRATCH/calls"
[ $((calls + 1)) != "$DIE_AT" ] || { kill -9 $PPID; exit 1; }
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
	cmd := exec.Command("/bin/sh", "-c", script)
	for _, variable := range environment("clusters-a", job, v.dir) {
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	cmd.Env = append(cmd.Env, "PATH="+v.bin+":/usr/bin:/bin", "SCRATCH="+v.scratch, "SOURCE="+v.scratch, fmt.Sprint("DIE_AT=", dieAt))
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

func jobOf(action Action) Job { return Job{ID: "j", Action: action, Members: 3} }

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
		"replace":                {old, Replace, Replace, replaced},
		"replace, taken back":    {old, Replace, PutBack, old},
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
	for _, action := range []Action{Fill, Replace} {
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
		"holds no etcd data":      {jobOf(ExpectData), map[string]string{}},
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
