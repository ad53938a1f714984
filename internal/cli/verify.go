package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/verify"
)

const pollInterval = 3 * time.Second

type verifyCommand struct {
	connection
	output   format
	verifier verify.Verifier
	backup   string
	all      bool
	wait     bool
	timeout  time.Duration
}

func newVerify() *cobra.Command {
	c := &verifyCommand{}
	cmd := &cobra.Command{
		Use:   "verify (NAME | NAMESPACE/NAME | --all)",
		Short: "Tell whether a restore of a hosted cluster has worked",
		Long: `Tell whether a restore of a hosted cluster has worked: nothing is held or paused,
etcd has a quorum, the control plane is available, each Machine has a healthy
Node, each pool can repair itself, and the keys, Services, hosts and Machines
are those of the backup.

It changes nothing unless you give --fix.

` + kubectlHelp + `

Exit codes: 0 for healthy, 1 for findings that are errors, 2 for could not run.`,
		Example: `  # Follow a restore until the cluster is healthy
  ` + program + ` verify clusters/prod --wait

  # Judge every hosted cluster
  ` + program + ` verify --all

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
	flags.BoolVar(&c.all, "all", false, "judge every hosted cluster")
	flags.StringVar(&c.backup, "backup", "",
		"the backup to compare with, by name or path (default: the one that the cluster was restored from)")
	flags.BoolVar(&c.wait, "wait", false, "show progress until the cluster is healthy or --timeout has passed")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Minute, "how long to --wait")
	flags.BoolVar(&c.verifier.Fix, "fix", false,
		"release what a dead restore left; where nodes are healthy, resume auto-repair and set ignition-reached")
	flags.BoolVar(&c.verifier.DryRun, "dry-run", false, "with --fix, only show the changes")
	flags.BoolVar(&c.verifier.AllowNewNodes, "allow-new-nodes", false,
		"with --fix, release the cluster and resume auto-repair even if that terminates nodes")
	c.output.bind(cmd)
	c.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
	_ = cmd.RegisterFlagCompletionFunc("backup", c.completeBackups) // the flag exists
	return cmd
}

func (c *verifyCommand) validate(cmd *cobra.Command, args []string) error {
	switch {
	case c.all && len(args) > 0, !c.all && len(args) != 1:
		return usageError(cmd, "give one hosted cluster, as NAME or NAMESPACE/NAME, or --all")
	case c.all && c.backup != "":
		return usageError(cmd,
			"--all compares each cluster with the backup that it was restored from, so it takes no --backup")
	case c.all && c.verifier.AllowNewNodes:
		return usageError(cmd, "--allow-new-nodes can terminate nodes, so it takes one cluster, not --all")
	case !c.verifier.Fix && (c.verifier.DryRun || c.verifier.AllowNewNodes):
		return usageError(cmd, "--dry-run and --allow-new-nodes need --fix")
	case c.wait && c.verifier.DryRun:
		return usageError(cmd, "--dry-run changes nothing, so there is nothing to --wait for")
	case !c.wait && cmd.Flags().Changed("timeout"):
		return usageError(cmd, "--timeout needs --wait")
	}
	return nil
}

func (c *verifyCommand) run(cmd *cobra.Command, args []string) (err error) {
	// A cluster without its HostedCluster may be half restored, or still to come.
	var unknown error
	if c.all {
		c.namespaceIsVeleros()
		err = c.open()
	} else if c.verifier.Cluster, err = c.resolveCluster(cmd, args[0]); errors.Is(err, hypershift.ErrUnknownCluster) {
		unknown, err = err, nil
	}
	if err == nil && c.backup != "" {
		c.verifier.Backup, err = c.source(cmd, c.backup)
	}
	if err != nil {
		return err
	}
	c.verifier.Client, c.verifier.Velero = c.client, &c.velero
	c.velero.KeepOpened, c.verifier.Pace = true, job.Pace{Progress: progress(cmd)}
	var j verify.Judge = &c.verifier
	if c.all {
		j = &verify.Fleet{Each: c.verifier}
	}
	result, err := c.ask(cmd, j, unknown)
	if errors.Is(err, hypershift.ErrUnknownCluster) && unknown != nil {
		return fmt.Errorf("%w\nIf a restore has yet to create it, give NAMESPACE/NAME and --wait", unknown)
	}
	if err != nil {
		return err
	}
	return c.output.print(cmd.OutOrStdout(), result)
}

func (c *verifyCommand) ask(cmd *cobra.Command, j verify.Judge, unknown error) (*report.Report, error) {
	if !c.wait {
		return j.Once(cmd.Context())
	}
	tell := c.verifier.Pace.Say
	if id := c.verifier.Cluster; unknown != nil {
		tell("waiting for " + id.Namespace + "/" + id.Name + " to be created: " + unknown.Error())
	}
	result, err := verify.Wait(cmd.Context(), j, c.timeout, job.Pace{Progress: tell, Poll: pollInterval})
	if err == nil && !result.OK {
		tell("timed out")
	}
	return result, err
}
