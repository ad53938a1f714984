package rehearse

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

// cleanUp is a shell script that reads process groups until its input closes,
// which happens only if this program dies without closing its workspace: by
// SIGKILL, say. It then kills them and removes the folder $0.
const cleanUp = `while read -r group; do groups="$groups -$group"; done; kill -s KILL -- $groups; exec /bin/rm -rf -- "$0"`

// workspace is a private folder and the processes that use it. Neither
// outlives this program.
type workspace struct {
	dir     string
	guard   *exec.Cmd
	toGuard io.Writer
	servers []*server
	// stopped receives each server that exits.
	stopped chan *server
}

// server is a process that should run until the workspace is closed.
type server struct {
	name, log string
	cmd       *exec.Cmd
	done      chan struct{}
}

func newWorkspace() (*workspace, error) {
	dir, err := os.MkdirTemp("", "rehearsal-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("making a private folder (set TMPDIR): %w", err)
	}
	w := &workspace{dir: dir, guard: exec.Command("/bin/sh", "-c", cleanUp, dir), stopped: make(chan *server, 2)}
	inOwnGroup(w.guard)
	if w.toGuard, err = w.guard.StdinPipe(); err == nil {
		err = w.guard.Start()
	}
	if err != nil {
		os.Remove(dir)
		return nil, fmt.Errorf("starting the shell that cleans up if this program is killed: %w", err)
	}
	return w, nil
}

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

// startGroup starts a process out of Ctrl-C's reach, and has the guard watch it.
func (w *workspace) startGroup(cmd *exec.Cmd) error {
	inOwnGroup(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	fmt.Fprintln(w.toGuard, cmd.Process.Pid)
	return nil
}

// serverEnvironment has no proxy, and no ETCD_ variable to stand in for a flag.
func serverEnvironment() []string { return []string{"PATH=" + os.Getenv("PATH")} }

func (w *workspace) serve(name, program string, args []string) error {
	s := &server{name: name, log: w.path(name + ".log"), cmd: exec.Command(program, args...), done: make(chan struct{})}
	log, err := os.OpenFile(s.log, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	s.cmd.Dir, s.cmd.Env, s.cmd.Stdout, s.cmd.Stderr = w.dir, serverEnvironment(), log, log
	if err := w.startGroup(s.cmd); err != nil {
		return fmt.Errorf("starting %s: %w", name, err)
	}
	w.servers = append(w.servers, s)
	go func() {
		_ = s.cmd.Wait() // stoppedError tells how it ended
		close(s.done)
		w.stopped <- s
	}()
	return nil
}

// close kills the servers outright: their data is about to be removed.
func (w *workspace) close() error {
	for _, s := range slices.Backward(w.servers) {
		select {
		case <-s.done:
		default:
			killGroup(s.cmd.Process)
			<-s.done
		}
	}
	err := os.RemoveAll(w.dir)
	_ = w.guard.Process.Kill()
	_ = w.guard.Wait()
	if err != nil {
		return fmt.Errorf("%w; remove %s yourself, since it holds the guest's Secrets", err, w.dir)
	}
	return nil
}

// errStopped is wrapped by the error for a server that has exited.
var errStopped = errors.New("stopped")

// fatalLine matches how Go, klog, cobra and zap each begin a program's last words.
var fatalLine = regexp.MustCompile(
	`^(panic: |fatal error: |Error: |F\d{4} |flag provided but not defined)|"level":"(fatal|panic)"|"command failed"`)

// stoppedError quotes the server's log, which goes with the folder.
func (s *server) stoppedError() error {
	var last string
	if log, err := os.Open(s.log); err == nil {
		defer log.Close()
		lines := bufio.NewScanner(log)
		lines.Buffer(nil, 1<<20)
		for !fatalLine.MatchString(last) && lines.Scan() {
			last = cmp.Or(lines.Text(), last)
		}
	}
	return fmt.Errorf("%s %w (%s), saying: %.400s", s.name, errStopped, s.cmd.ProcessState, cmp.Or(last, "nothing"))
}
