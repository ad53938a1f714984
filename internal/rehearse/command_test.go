//go:build unix

package rehearse

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// bare returns a rehearsal with no server.
func bare(t *testing.T) *Rehearsal {
	w, err := newWorkspace()
	if err != nil {
		t.Fatal(err)
	}
	r := &Rehearsal{Report: &report.Report{OK: true}, cluster: &report.Cluster{Rehearsal: &report.Rehearsal{}}, workspace: w, Kubeconfig: w.path(kubeconfigFile)}
	t.Cleanup(func() {
		if _, err := os.Stat(w.dir); errors.Join(r.Close(), err) != nil {
			t.Error("the folder went early, or not at all")
		}
	})
	return r
}

func TestAnInterruptedCommandFailsAndLeavesNoChild(t *testing.T) {
	r := bare(t)
	// The pipe ends when the last process that holds it does.
	out, held, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		_, _ = out.Read(make([]byte, 1))
		interrupt()
	}()
	added, err := r.Run(ctx, Command{Args: []string{"sh", "-c", "sleep 600 & echo; wait"}, Stdout: held})
	if err != nil || len(added) != 1 || added[0].Code != report.RehearsalCommandFailed || r.Report.OK {
		t.Errorf("%v, %v", added, err)
	}
	_ = errors.Join(held.Close(), out.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(out); err != nil {
		t.Errorf("the command's child is still there: %v", err)
	}
}

func TestAServerThatStopsIsQuoted(t *testing.T) {
	r := bare(t)
	if err := r.workspace.serve("etcd", "/bin/sh", []string{"-c", "echo starting; echo 'panic: bad page'; echo 'goroutine 1'; exit 2"}); err != nil {
		t.Fatal(err)
	}
	if err := r.Wait(t.Context()); !errors.Is(err, errStopped) || !strings.HasSuffix(err.Error(), "(exit status 2), saying: panic: bad page") {
		t.Errorf("got %v", err)
	}
}

func TestASlowStartIsNoVerdict(t *testing.T) {
	err := bare(t).workspace.await(t.Context(), time.Millisecond, func(context.Context) error { return errors.New("still loading") })
	if err == nil || errors.Is(err, errStopped) || !strings.Contains(err.Error(), "(still loading): the rehearsal was not up within 1ms (--timeout)") {
		t.Errorf("got %v", err)
	}
}
