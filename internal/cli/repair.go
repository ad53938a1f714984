package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/repair"
)

type repairCommand struct {
	planned
	repairer recovery.Repairer
}

func newRepair() *cobra.Command {
	c := &repairCommand{}
	cmd := &cobra.Command{
		Use:   "repair NAMESPACE/NAME [OBJECT...]",
		Short: "Put back the Secrets, ConfigMaps and NodePools that a running cluster has lost",
		Long: `Compare a running hosted cluster with its backups, and put back what is missing, damaged,
or was made anew by HyperShift. Each comes from the newest backup from before the damage.
What merely differs, such as a rotated pull secret or an edited spec, is listed and left alone.

With OBJECTs it puts back those, whatever their state, and no others. Give each as KIND/NAME,
where KIND is secret, configmap, nodepool or hostedcluster.

After a signer goes back, its certificates are issued again, and the control plane restarts.
It keeps what it replaces, for --undo, and ends with verify.

` + recoveryHelp,
		Example: `  # What has it lost?
  ` + program + ` repair clusters/prod --dry-run

  # A pull secret that was overwritten this morning
  ` + program + ` repair clusters/prod secret/prod-pull-secret --before 6h`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.bindChoice(cmd, &c.repairer.Backup, &c.repairer.Before, "take everything from this backup")
	flags.BoolVar(&c.repairer.AllowNewNodes, "allow-new-nodes", false, "go on although that removes or replaces live nodes")
	flags.BoolVar(&c.repairer.Undo, "undo", false, "take back the last repair, but for the NodePools that it brought back")
	c.planned.bind(cmd, time.Hour)
	return cmd
}

func (c *repairCommand) validate(cmd *cobra.Command, args []string) error {
	r := &c.repairer
	if r.Undo && len(args) > 1 {
		return usageError(cmd, "--undo takes back all of the last repair, so it takes no object")
	}
	first := args[:min(len(args), 1)]
	for _, arg := range args[len(first):] {
		name, err := repair.ParseName(arg)
		if err != nil {
			return usageError(cmd, err.Error())
		}
		r.Named = append(r.Named, name)
	}
	return c.oneCluster(cmd, first)
}

func (c *repairCommand) run(cmd *cobra.Command, args []string) (err error) {
	if c.repairer.Cluster, err = c.resolveCluster(cmd, args[0]); err != nil {
		return err
	}
	c.repairer.Site, c.repairer.Pace = c.site(), c.pace(cmd)
	if c.repairer.Undo {
		return carryOut(cmd, &c.planned, &c.repairer, about("Undo the last repair of", ""))
	}
	return carryOut(cmd, &c.planned, &c.repairer, about("Repair", ""))
}
