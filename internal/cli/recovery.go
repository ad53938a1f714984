package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

const recoveryHelp = `It shows its plan and asks. Without a terminal it changes nothing unless you give
--yes. It can be interrupted at any point, and goes on when run again.

` + kubectlHelp + `

Exit codes: 0 for done, 1 for findings that are errors, 2 for could not run.`

// plan is what a command that writes shows, before it runs and after.
type plan interface {
	job.Plan
	Subjects() []types.NamespacedName
	Succeeded() bool
	DrawPlan(*report.Page)
	DrawOutcome(*report.Page)
}

// planned holds what the commands that write share.
type planned struct {
	connection
	consent consent
	output  format
	timeout time.Duration
	say     func(string)
	// lockless is as for job.Locker's None.
	lockless bool
}

func (p *planned) pace(cmd *cobra.Command) job.Pace {
	if p.say == nil {
		p.say = progress(cmd)
	}
	return job.Pace{Progress: p.say}
}

func (p *planned) bind(cmd *cobra.Command, timeout time.Duration, formats ...string) {
	cmd.Flags().DurationVar(&p.timeout, "timeout", timeout, "how long to wait, after the plan")
	p.consent.bind(cmd)
	p.output.bind(cmd, formats...)
	p.connection.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
}

// bindChoice adds the flags that narrow the choice of backups.
func (p *planned) bindChoice(cmd *cobra.Command, backup *string, before *time.Time, usage string) {
	cmd.Flags().StringVar(backup, "backup", "", usage)
	_ = cmd.RegisterFlagCompletionFunc("backup", p.completeBackups) // the flag exists
	bindBefore(cmd, before)
}

func (p *planned) validate(cmd *cobra.Command) error {
	backup, _ := cmd.Flags().GetString("backup") // not every command has these
	undo, _ := cmd.Flags().GetBool("undo")
	switch named, before := cmd.Flags().Changed("backup"), cmd.Flags().Changed("before"); {
	case p.timeout <= 0:
		return usageError(cmd, "--timeout must be more than zero")
	case named && backup == "": // as from a variable that is not set
		return usageError(cmd, "--backup is empty")
	case undo && (named || before):
		return usageError(cmd, "--undo takes back the last "+cmd.Name()+", so it takes no --backup or --before")
	case named && before:
		return usageError(cmd, "give --backup or --before, not both")
	}
	return nil
}

func (p *planned) oneCluster(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usageError(cmd, "give one hosted cluster, as NAMESPACE/NAME")
	}
	return p.validate(cmd)
}

// carryOut shows the plan, asks the question about it, and runs it. A program
// that reads standard output gets one document: the outcome, or else the plan.
func carryOut[P plan](cmd *cobra.Command, p *planned, work job.Work[P], question func(P) string) error {
	// That is for the second plan. Without locks a command may check a whole fleet's backups, each of them once.
	p.velero.KeepOpened = !p.lockless
	result, err := firstPlan(cmd.Context(), work)
	if err != nil {
		return err
	}
	if err := drawPage(p.output.planWriter(cmd), result.DrawPlan); err != nil {
		return err
	}
	locker := job.Locker{Client: p.client, Command: cmd.Name(), Pace: p.pace(cmd), None: p.lockless}
	for _, cluster := range result.Subjects() {
		locker.SayWhoHolds(cmd.Context(), cluster)
	}
	run := len(result.Terms()) > 0
	if run {
		if run, err = p.consent.confirm(cmd, question(result)); err != nil {
			return err
		}
	}
	if run {
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		if result, err = job.Run(ctx, locker, work, result, p.timeout); err != nil {
			return err
		}
	}
	if objects, ok := plan(result).(interface{ WriteYAML(io.Writer) error }); ok && p.output.name == "yaml" {
		err = objects.WriteYAML(cmd.OutOrStdout())
	} else if run || p.output.name == "json" {
		err = p.output.show(cmd.OutOrStdout(), result, result.DrawOutcome)
	}
	return exitBy(result.Succeeded(), err)
}

// firstPlan may read etcd's data, so an interrupt must let it remove what it has on disk.
// Otherwise its context lives on, as does any connection to the guest that it has opened.
func firstPlan[P plan](ctx context.Context, work job.Work[P]) (P, error) {
	signalled, stop := interruptible(ctx)
	defer stop()
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(signalled, cancel)()
	result, err := work.Plan(ctx)
	if ctx.Err() != nil {
		err = errors.New("interrupted; nothing was changed")
	}
	return result, err
}

// about asks a question about the one cluster of a plan.
func about(before, after string) func(*recovery.Result) string {
	return func(plan *recovery.Result) string {
		c := plan.Pending()[0]
		return before + " " + c.Namespace + "/" + c.Name + after + "?"
	}
}
