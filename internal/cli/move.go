package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
)

type moveCommand struct {
	planned
	to    destination
	mover recovery.Mover
}

func newMove() *cobra.Command {
	c := &moveCommand{}
	cmd := &cobra.Command{
		Use:   "move NAMESPACE/NAME (--to-context TARGET | --to-kubeconfig FILE)",
		Short: "Move a hosted cluster to another management cluster",
		Long: `Move a hosted cluster to another management cluster, with its nodes and every write.

It checks both sides, fences the source, takes a final backup, checks that,
restores it on the target, and verifies. The cluster's API is down meanwhile; its
nodes run on. At no point do both sides run. The fenced copy stays on the source.

` + recoveryHelp,
		Example: `  # Can it move?
  ` + program + ` move clusters/prod --to-context west --dry-run

  ` + program + ` move clusters/prod --context east --to-context west`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	c.to.bind(cmd)
	bindMethod(cmd, &c.mover.Method, "how the final backup takes etcd")
	flags.StringVar(&c.mover.Location, "storage-location", "",
		"the source's storage location for the final backup (default: one that the target sees)")
	c.planned.bind(cmd, 2*time.Hour)
	return cmd
}

func (c *moveCommand) validate(cmd *cobra.Command, args []string) error {
	return cmp.Or(checkMethod(cmd, c.mover.Method), c.oneCluster(cmd, args))
}

func (c *moveCommand) run(cmd *cobra.Command, args []string) error {
	target, err := c.to.open(cmd, &c.connection)
	if err != nil {
		return err
	}
	if c.mover.Cluster, err = c.resolveCluster(cmd, args[0]); err != nil {
		return err
	}
	c.mover.Source, c.mover.Target, c.mover.Pace = c.site(), target.site(), c.pace(cmd)
	target.velero.KeepOpened = true
	c.mover.TargetName = cmp.Or(c.to.context, target.client.Config.Host)
	return carryOut(cmd, &c.planned, &c.mover, about("Stop", ", and move it to "+c.mover.TargetName))
}
