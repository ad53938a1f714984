package rehearse

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// Command is a program to run against the rehearsal.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Interactive says that Stdin is a terminal. Only this program's own process
	// group may read that, so what such a command leaves running is not stopped.
	Interactive bool
}

// Run runs a command with KUBECONFIG set, and adds its outcome to the report.
// It returns the findings that it added, and an error only if the command could
// not be started.
func (r *Rehearsal) Run(ctx context.Context, command Command) (report.Findings, error) {
	cmd := exec.CommandContext(ctx, command.Args[0], command.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = command.Stdin, command.Stdout, command.Stderr
	cmd.Env = append(os.Environ(), "KUBECONFIG="+r.Kubeconfig, "KUBECACHEDIR="+r.workspace.path("kubectl-cache"))
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	start := r.workspace.startGroup
	if command.Interactive {
		start = (*exec.Cmd).Start
	}
	if err := start(cmd); err != nil {
		return nil, fmt.Errorf("running %s: %w", command.Args[0], err)
	}
	_ = cmd.Wait() // ProcessState tells how it ended
	if !command.Interactive {
		killGroup(cmd.Process)
	}
	r.cluster.Rehearsal.Command, r.cluster.Rehearsal.ExitCode = command.Args, new(cmd.ProcessState.ExitCode())
	before := len(r.cluster.Findings)
	if !cmd.ProcessState.Success() {
		r.add(report.RehearsalCommandFailed,
			fmt.Sprintf("the command %s failed against its rehearsal (%s)", command.Args[0], cmd.ProcessState),
			"see what the command printed")
	}
	select {
	case s := <-r.workspace.stopped:
		r.add(report.RehearsalFailed, "did not stay up: "+s.stoppedError().Error(),
			"rehearse again; if it stops again, use another backup")
	default:
	}
	added := r.cluster.Findings[before:]
	r.conclude()
	return added, nil
}
