package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rollback"
)

type rollbackCommand struct {
	connection
	output  format
	consent consent
	request rollback.Request
	timeout time.Duration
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
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.request.Backup, "backup", "", "the name of the backup to go back to (default: the newest that is restorable)")
	flags.BoolVar(&c.request.Undo, "undo", false, "take back the last rollback, finished or not")
	flags.DurationVar(&c.timeout, "timeout", time.Hour, "how long the steps may take")
	c.consent.bind(cmd)
	c.output.bind(cmd)
	c.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
	_ = cmd.RegisterFlagCompletionFunc("backup", c.completeBackups) // the flag exists
	return cmd
}

func (c *rollbackCommand) validate(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) != 1:
		return usageError(cmd, "give one hosted cluster, as NAMESPACE/NAME")
	case c.request.Undo && c.request.Backup != "":
		return usageError(cmd, "--undo goes back to the data from before the last rollback, so it takes no --backup")
	case c.timeout <= 0:
		return usageError(cmd, "--timeout must be above zero")
	}
	return nil
}

func (c *rollbackCommand) run(cmd *cobra.Command, args []string) error {
	id, err := c.resolveCluster(cmd, args[0])
	if err != nil {
		return err
	}
	tell := progress(cmd)
	r := &rollback.Rollback{
		Client: c.client, Cluster: types.NamespacedName{Namespace: id.Namespace, Name: id.Name}, Etcd: rollback.PortForward{Client: c.client},
		Backups: rollback.VeleroBackups{Client: c.client, Velero: &c.velero, Progress: tell},
	}
	plan, err := r.Plan(cmd.Context(), c.request)
	if err != nil {
		return err
	}
	if err := drawPage(c.output.planWriter(cmd), func(page *report.Page) { drawRollbackPlan(page, plan) }); err != nil {
		return err
	}
	if plan.OK {
		question := fmt.Sprintf("Stop the control plane of %s, and replace its etcd's data?", r.Cluster)
		if plan.Resumed {
			question = "Go on?"
		}
		if agreed, err := c.consent.confirm(cmd, question); err != nil {
			return err
		} else if agreed {
			ctx, cancel := context.WithTimeoutCause(cmd.Context(), c.timeout, fmt.Errorf("--timeout of %s has passed", c.timeout))
			defer cancel()
			last := ""
			r.Progress = func(status string) {
				if status != last {
					tell(status)
				}
				last = status
			}
			if err := r.Run(ctx, plan); err != nil {
				return err
			}
			return c.conclude(cmd, plan, func(page *report.Page) { drawRollbackResult(page, plan) })
		}
	}
	return c.conclude(cmd, plan, func(*report.Page) {})
}

func (c *rollbackCommand) conclude(cmd *cobra.Command, plan *rollback.Plan, draw func(*report.Page)) error {
	err := c.output.show(cmd.OutOrStdout(), plan, draw)
	if err == nil && !plan.OK {
		return errFindings
	}
	return err
}

func drawRollbackPlan(page *report.Page, plan *rollback.Plan) {
	name := plan.Namespace + "/" + plan.Name
	if !plan.OK {
		page.Title("Cannot roll " + name + " back; nothing was changed")
		page.Findings(plan.Findings)
		return
	}
	since := fmt.Sprintf("%s (%s ago)", plan.LosesSince.Format(time.RFC3339), duration.HumanDuration(time.Since(plan.LosesSince)))
	if plan.Undo {
		page.Title(fmt.Sprintf("Undo the rollback of %s to backup %s", name, plan.Backup.Name))
		if !plan.LosesSince.IsZero() {
			page.Text("The guest loses all that was written to its API since " + since + ".")
		}
	} else {
		page.Title(fmt.Sprintf("Roll %s back to backup %s, by its %s", name, plan.Backup.Name, plan.Method))
		page.Text("The guest loses all that was written to its API since " + since + ". Pods made since are stopped, " +
			"volumes made since are orphaned, and volumes deleted since stay gone.")
	}
	if plan.Resumed {
		page.Text("An earlier run did not finish. These steps are left:")
	}
	page.Steps(plan.Steps...)
	page.Findings(plan.Findings)
}

func drawRollbackResult(page *report.Page, plan *rollback.Plan) {
	name := plan.Namespace + "/" + plan.Name
	switch {
	case !plan.Done:
		page.Title("The rollback of " + name + " is not undone")
	case plan.Undo:
		page.Title(name + " has its old data again")
	default:
		page.Title(name + " is back at backup " + plan.Backup.Name)
	}
	switch {
	case len(plan.Kept) == 0:
	case plan.Method == rollback.Volumes:
		page.Text("The data that was replaced is in retained PersistentVolumes. To destroy it, set their reclaim policy to Delete: " + strings.Join(plan.Kept, ", ") + ".")
	default:
		remove := fmt.Sprintf("oc exec -n %s etcd-0 -c etcd -- rm -rf /var/lib/%s", hypershift.ControlPlaneNamespace(plan.Namespace, plan.Name), plan.Kept[0])
		page.Text("The data that was replaced takes up room on each member's volume. To destroy it, run `" + remove + "`, and the same for any other member.")
	}
	page.Findings(plan.Findings)
	page.Text("Now run `" + program + " verify " + name + " --wait`.")
}
