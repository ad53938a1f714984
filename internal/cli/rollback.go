package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback"
)

type rollbackCommand struct {
	planned
	request rollback.Request
}

func newRollback() *cobra.Command {
	c := &rollbackCommand{}
	cmd := &cobra.Command{
		Use:   "rollback NAMESPACE/NAME",
		Short: "Take a live hosted cluster's etcd back to a backup, and keep its nodes",
		Long: `Take a live hosted cluster's etcd back to a backup, and keep its nodes.

It shows what will be lost, and asks. The guest's API is down while it runs. The
old data is kept, and --undo goes back to it. If it is killed or times out, run it
again: it goes on where it stopped.

` + kubectlHelp + `

Exit codes: 0 for done, 1 for refused or for findings that are errors, 2 for could
not run or could not finish.`,
		Example: `  # See what going back to the newest backup would lose
  ` + program + ` rollback clusters/prod --dry-run

  # Go back to a backup from before the damage
  ` + program + ` rollback clusters/prod --backup nightly-20260101

  # Go back to the data from before the last rollback
  ` + program + ` rollback clusters/prod --undo`,
		Args:              c.oneCluster,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.bindChoice(cmd, &c.request.Backup, &c.request.Before,
		"the backup to go back to (default: the newest that is restorable)")
	flags.BoolVar(&c.request.Undo, "undo", false, "take back the last rollback, finished or not")
	flags.BoolVar(&c.request.FinishDeletions, "finish-deletions", false, finishDeletionsHelp)
	c.bind(cmd, time.Hour)
	return cmd
}

func (c *rollbackCommand) run(cmd *cobra.Command, args []string) error {
	id, err := c.resolveCluster(cmd, args[0])
	if err != nil {
		return err
	}
	r := &rollback.Rollback{
		Client: c.client, Cluster: types.NamespacedName{Namespace: id.Namespace, Name: id.Name}, Request: c.request,
		Pace:    c.pace(cmd),
		Etcd:    rollback.PortForward{Client: c.client},
		Backups: &rollback.VeleroBackups{Client: c.client, Velero: &c.velero, Before: c.request.Before, Pace: c.pace(cmd)},
	}
	return carryOut(cmd, &c.planned, r, func(plan *rollback.Plan) string {
		if plan.Resumed {
			return "Go on?"
		}
		return fmt.Sprintf("Stop the control plane of %s, and replace its etcd's data?", r.Cluster)
	})
}
