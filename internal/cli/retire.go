package cli

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
)

type retireCommand struct {
	planned
	to      destination
	retirer recovery.Retirer
}

func newRetire() *cobra.Command {
	c := &retireCommand{}
	cmd := &cobra.Command{
		Use:   "retire NAMESPACE/NAME (--to-context OTHER | --to-kubeconfig FILE | --abandon)",
		Short: "Remove a fenced copy of a hosted cluster, and keep its machines",
		Long: `Remove a fenced copy of a hosted cluster for good, with its etcd's volumes. It destroys
nothing that another copy uses: no instance, no host, and no OIDC document.

It first proves that the same cluster is healthy on another management cluster, and has
a restorable backup there. For a half-restored copy, or one that hangs in deletion,
--abandon takes the place of that proof.

` + recoveryHelp,
		Example: `  # After a move from east to west
  ` + program + ` retire clusters/prod --context east --to-context west

  # A HostedCluster that was deleted under a fence
  ` + program + ` retire clusters/prod --abandon && ` + program + ` restore clusters/prod`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	c.to.bind(cmd)
	cmd.Flags().BoolVar(&c.retirer.Abandon, "abandon", false,
		"remove it although no other copy is proved to run; --yes does not imply it")
	c.planned.bind(cmd, 30*time.Minute)
	return cmd
}

func (c *retireCommand) validate(cmd *cobra.Command, args []string) error {
	if c.retirer.Abandon == (c.to != destination{}) {
		return usageError(cmd,
			"name the management cluster where it runs now, with --to-context or --to-kubeconfig; or give --abandon")
	}
	return c.oneCluster(cmd, args)
}

func (c *retireCommand) run(cmd *cobra.Command, args []string) (err error) {
	if !c.retirer.Abandon {
		other, err := c.to.open(cmd, &c.connection)
		if err != nil {
			return err
		}
		other.velero.KeepOpened = true
		c.retirer.Other, c.retirer.OtherName = new(other.site()), cmp.Or(c.to.context, other.client.Config.Host)
	}
	// A half-restored copy may have no HostedCluster.
	id, err := c.resolveCluster(cmd, args[0])
	if err != nil && (!errors.Is(err, hypershift.ErrUnknownCluster) || !strings.Contains(args[0], "/")) {
		return err
	}
	c.retirer.Cluster, c.retirer.Here, c.retirer.Pace = id, c.site(), c.pace(cmd)
	c.consent.words = []string{id.Name, id.Namespace + "/" + id.Name}
	return carryOut(cmd, &c.planned, &c.retirer, about("Remove this copy of", " for good"))
}
