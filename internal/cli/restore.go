package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
)

type restoreCommand struct {
	planned
	restorer recovery.Restorer
	all      bool
}

func newRestore() *cobra.Command {
	c := &restoreCommand{}
	cmd := &cobra.Command{
		Use:   "restore (NAMESPACE/NAME... | --all)",
		Short: "Bring hosted clusters back from their newest restorable backups",
		Long: `Bring hosted clusters back on this management cluster, with their nodes.

For each it picks the newest restorable backup, checks it against this management
cluster, has Velero restore it, prints the DNS records to set, keeps auto-repair
off until the nodes are back, and verifies it. It replaces a Machine whose provider
says that its instance is gone. One cluster's failure stops no other.

` + recoveryHelp,
		Example: `  # After the loss of a management cluster, which is off and stays off
  ` + program + ` restore --all --source-is-down

  # One cluster, as it was before an incident
  ` + program + ` restore clusters/prod --before 2026-01-01T09:00:00Z

  # A NodePool that was deleted from a live cluster
  ` + program + ` restore clusters/prod --pool workers

  # Only write the Restores, for GitOps to apply
  ` + program + ` restore --all --source-is-down --dry-run -o yaml`,
		Args:              c.validate,
		ValidArgsFunction: c.completeClusters,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.all, "all", false, "restore every hosted cluster that has a backup and is not here")
	c.bindChoice(cmd, &c.restorer.Backup, &c.restorer.Before, "restore from this backup")
	flags.StringVar(&c.restorer.Pool, "pool", "", "bring back only this deleted NodePool of a live cluster")
	flags.BoolVar(&c.restorer.AllowNewNodes, "allow-new-nodes", false,
		"vouch that nodes which stay silent are gone, and replace them; "+
			"with --pool, go on although that removes or replaces live nodes")
	flags.BoolVar(&c.restorer.SourceIsDown, "source-is-down", false,
		"vouch that the copy on another management cluster cannot run; --yes does not imply it")
	flags.BoolVar(&c.restorer.NoWait, "no-wait", false,
		"return once the objects are in and released, without waiting for nodes")
	c.planned.bind(cmd, 2*time.Hour, "yaml")
	return cmd
}

func (c *restoreCommand) validate(cmd *cobra.Command, args []string) error {
	pool := c.restorer.Pool
	switch {
	case c.all == (len(args) > 0):
		return usageError(cmd, "give hosted clusters, as NAMESPACE/NAME, or --all")
	case cmd.Flags().Changed("pool") && len(validation.IsDNS1123Subdomain(pool)) > 0:
		return usageError(cmd, fmt.Sprintf("--pool: %q is not the name of a NodePool", pool))
	case pool != "" && len(args) != 1:
		return usageError(cmd, "--pool needs the one hosted cluster that the pool belongs to")
	case c.restorer.AllowNewNodes && c.all:
		return usageError(cmd, "--allow-new-nodes can terminate nodes, so it takes clusters by name, not --all")
	case c.restorer.AllowNewNodes && c.restorer.NoWait && pool == "":
		return usageError(cmd, "--allow-new-nodes replaces nodes while it waits for them, so it takes no --no-wait")
	case c.output.name == "yaml" && !c.consent.dryRun:
		return usageError(cmd, "-o yaml prints the Restores that would be created, so it needs --dry-run")
	}
	return c.planned.validate(cmd)
}

func (c *restoreCommand) run(cmd *cobra.Command, args []string) (err error) {
	if c.all {
		c.namespaceIsVeleros()
	} else if c.restorer.Names, err = c.clusterNames(cmd, args); err != nil {
		return err
	}
	if err := c.open(); err != nil {
		return err
	}
	c.restorer.Site, c.restorer.Pace = c.site(), c.pace(cmd)
	return carryOut(cmd, &c.planned, &c.restorer, func(plan *recovery.Result) string {
		if n := len(plan.Pending()); n > 1 {
			return fmt.Sprintf("Restore %d hosted clusters?", n)
		}
		if c.restorer.Pool != "" {
			return about("Restore NodePool "+c.restorer.Pool+" of", "")(plan)
		}
		return about("Restore", "")(plan)
	})
}

func (c *connection) site() recovery.Site { return recovery.Site{Client: c.client, Velero: &c.velero} }

func bindBefore(cmd *cobra.Command, before *time.Time) {
	cmd.Flags().Var((*moment)(before), "before",
		"use only backups from before this time, such as 2026-01-01T09:00:00Z, or this long ago, such as 6h")
}

// moment is a time, which may also be written as how long ago it was.
type moment time.Time

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339)
}

// Set takes a time without a zone for UTC, which is what Velero's backup names use.
func (m *moment) Set(value string) error {
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04",
		time.DateTime, "2006-01-02 15:04", time.DateOnly,
	} {
		if parsed, err := time.Parse(layout, value); err == nil {
			*m = moment(parsed)
			return nil
		}
	}
	ago, err := config.ParseDuration(value)
	if err != nil || ago <= 0 {
		return errors.New("it must be a time such as 2026-01-01T09:00:00Z, or an age such as 6h or 2d")
	}
	*m = moment(time.Now().Add(-ago))
	return nil
}
