// Package cli is the command line. Velero starts the same binary for every
// poll of an operation, so nothing here runs until Run is called.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/version"
)

// program is the name that help and messages give the binary.
var program = report.Program()

const (
	exitGood        = 0
	exitFindings    = 1
	exitCouldNotRun = 2
)

// softMemoryLimit makes Go collect sooner, instead of letting a large heap
// double, so that a command fits the 512 MiB that deploy gives its Pod.
const softMemoryLimit = 400 << 20

// errFindings ends a command whose report, already printed, holds an error.
var errFindings = errors.New("the report holds errors")

// exitBy returns err, or else the error that gives the exit code for a result that is not ok.
func exitBy(ok bool, err error) error {
	if err == nil && !ok {
		return errFindings
	}
	return err
}

// interruptible lets the first signal end a context, so that a command can clean up, and say how
// things stand. A second signal kills.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Run runs the command that args name, without the program's own name, and
// returns the exit code.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// A command that has something to clean up catches signals itself.
	root := newRoot()
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemoryLimit)
	}
	// Given nil, cobra would read os.Args.
	root.SetArgs(append([]string{}, args...))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(context.Background())
	switch {
	case err == nil:
		return exitGood
	case errors.Is(err, errFindings):
		return exitFindings
	}
	fmt.Fprintln(stderr, "error:", report.Clean(strings.Join(strings.Fields(err.Error()), " ")))
	return exitCouldNotRun
}

func newRoot() *cobra.Command {
	words := strings.Fields(program)
	root := &cobra.Command{
		Use:         words[len(words)-1],
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: program},
		// A plugin is completed by the script of kubectl or oc.
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: len(words) > 1},

		Short: "Back up and restore HyperShift hosted clusters with Velero",
		Long: `A Velero plugin that backs up and restores HyperShift hosted clusters.

Velero runs this binary as a plugin. Run by hand, it has these commands:

  To get protected     protect, backup, status
  To be sure of that   check, rehearse, monitor
  After an accident    restore, repair, undelete, rollback, verify
  For a planned move   move, retire, fence, unfence

Exit codes: 0 for good, 1 for findings that are errors, 2 for could not run.`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usageError(cmd, err.Error()) })
	root.AddCommand(newProtect(), newBackup(), newStatus(), newCheck(),
		newRehearse(), newMonitor(), newRestore(), newRepair(), newUndelete(), newRollback(), newVerify(),
		newMove(), newRetire(), newFence(), newUnfence(), newVersion(), newInstall())
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
	}
	return root
}

func usageError(cmd *cobra.Command, problem string) error {
	return fmt.Errorf("%s; see `%s --help`", problem, cmd.CommandPath())
}
