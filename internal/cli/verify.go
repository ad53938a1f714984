package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

const pollInterval = 3 * time.Second

type verifyCommand struct {
	connection
	output   format
	verifier verify.Verifier
	backup   string
	wait     bool
	timeout  time.Duration
}

func newVerify() *cobra.Command {
	c := &verifyCommand{}
	cmd := &cobra.Command{
		Use:   "verify NAMESPACE/NAME",
		Short: "Tell whether a restore of a hosted cluster has worked",
		Long: `Tell whether a restore of a hosted cluster has worked: no hold is left, etcd has
a quorum, the control plane is available, each pool has reached ignition and can
repair itself, and no node is being replaced.

It changes nothing unless you give --fix.

` + kubectlHelp + `

Exit codes: 0 for healthy, 1 for findings that are errors, 2 for could not run.`,
		Example: `  # Follow a restore until the cluster is healthy
  ` + program + ` verify clusters/prod --wait

  # After a restore died: see what would be released, then do it
  ` + program + ` verify clusters/prod --fix --dry-run
  ` + program + ` verify clusters/prod --fix

  # Compare the nodes with those in a tarball
  ` + program + ` verify clusters/prod --backup nightly-20260101-data.tar.gz`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.backup, "backup", "", "the backup to compare with, by name or path (default: the one that the cluster was restored from)")
	flags.BoolVar(&c.wait, "wait", false, "show progress until the cluster is healthy or --timeout has passed")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Minute, "how long to --wait")
	flags.BoolVar(&c.verifier.Fix, "fix", false, "release what a dead restore left, and set ignition-reached for pools whose nodes are healthy")
	flags.BoolVar(&c.verifier.DryRun, "dry-run", false, "with --fix, only show the changes")
	flags.BoolVar(&c.verifier.AllowNewNodes, "allow-new-nodes", false, "with --fix, release the cluster even if that replaces its nodes")
	c.output.bind(cmd)
	c.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
	_ = cmd.RegisterFlagCompletionFunc("backup", c.completeBackups) // the flag exists
	return cmd
}

func (c *verifyCommand) validate(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) != 1:
		return usageError(cmd, "give one hosted cluster, as NAMESPACE/NAME")
	case !c.verifier.Fix && (c.verifier.DryRun || c.verifier.AllowNewNodes):
		return usageError(cmd, "--dry-run and --allow-new-nodes need --fix")
	case c.wait && c.verifier.DryRun:
		return usageError(cmd, "--dry-run changes nothing, so there is nothing to --wait for")
	case !c.wait && cmd.Flags().Changed("timeout"):
		return usageError(cmd, "--timeout needs --wait")
	}
	return nil
}

// resolve reads the argument. Beside NAMESPACE/NAME, -n can only mean what it
// means to the velero CLI.
func (c *verifyCommand) resolve(cmd *cobra.Command, arg string) (ordering.ID, error) {
	full := arg
	if !strings.Contains(arg, "/") {
		namespace, _, _ := c.config().Namespace() // a bad kubeconfig is reported on connecting
		full = cmp.Or(namespace, "default") + "/" + arg
	}
	name, ok := hypershift.ParseName(full)
	if !ok {
		return ordering.ID{}, usageError(cmd, fmt.Sprintf("%q is not the NAMESPACE/NAME of a HostedCluster", arg))
	}
	if given := c.overrides.Context.Namespace; given != name.Namespace {
		c.velero.Namespace = cmp.Or(c.velero.Namespace, given)
	}
	return ordering.NewID(hypershift.HostedClusters, name.Namespace, name.Name), nil
}

func (c *verifyCommand) run(cmd *cobra.Command, args []string) (err error) {
	if c.verifier.Cluster, err = c.resolve(cmd, args[0]); err != nil {
		return err
	}
	if err := c.open(); err != nil {
		return err
	}
	c.verifier.Client, c.verifier.Velero = c.client, &c.velero
	if c.backup != "" {
		if c.verifier.Backup, err = c.source(cmd, c.backup); err != nil {
			return err
		}
	}
	var result *report.Report
	if c.wait {
		start := time.Now()
		tell := func(status string) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%6s  %s\n", time.Since(start).Round(time.Second), report.Clean(status))
		}
		if result, err = c.verifier.Wait(cmd.Context(), c.timeout, pollInterval, tell); err == nil && !result.OK {
			tell("timed out")
		}
	} else {
		result, err = c.verifier.Once(cmd.Context())
	}
	if err != nil {
		return err
	}
	return c.output.print(cmd.OutOrStdout(), result)
}
