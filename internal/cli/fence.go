package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
)

const finishDeletionsHelp = "lift the fence although that completes a deletion begun under it, which can terminate instances"

func newFence() *cobra.Command {
	c, fencer := &planned{}, &recovery.Fencer{}
	cmd := &cobra.Command{
		Use:   "fence NAMESPACE/NAME",
		Short: "Stop a hosted cluster's control plane, so that another copy can run",
		Long: `Stop a hosted cluster's control plane, so that another copy can run, and make an
accidental deletion hang rather than destroy its machines. The cluster's API goes
down; its nodes run on. What is changed is noted on the objects, for unfence.

Never remove a fenced copy with a plain delete: it names the same machines as the
copy that runs. The command retire removes it.

` + recoveryHelp,
		Example: `  ` + program + ` fence clusters/prod

  # Stop all writers, but let a backup take etcd's snapshot
  ` + program + ` fence clusters/prod --keep-etcd`,
		Args:              c.oneCluster,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if fencer.Cluster, err = c.resolveCluster(cmd, args[0]); err != nil {
				return err
			}
			fencer.Client, fencer.Pace = c.client, c.pace(cmd)
			return carryOut(cmd, c, fencer, about("Stop the control plane of", ""))
		},
	}
	cmd.Flags().BoolVar(&fencer.KeepEtcd, "keep-etcd", false, "leave etcd running")
	c.bind(cmd, 15*time.Minute)
	return cmd
}

func newUnfence() *cobra.Command {
	c, unfencer := &planned{}, &recovery.Unfencer{}
	cmd := &cobra.Command{
		Use:   "unfence NAMESPACE/NAME",
		Short: "Start a fenced control plane again",
		Long: `Put back exactly what a fence changed, so that the control plane starts again.
No other copy of the cluster may run.

` + recoveryHelp,
		Example:           `  ` + program + ` unfence clusters/prod`,
		Args:              c.oneCluster,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if unfencer.Cluster, err = c.resolveCluster(cmd, args[0]); err != nil {
				return err
			}
			unfencer.Client, unfencer.Pace = c.client, c.pace(cmd)
			return carryOut(cmd, c, unfencer, about("Start the control plane of", ""))
		},
	}
	cmd.Flags().BoolVar(&unfencer.TargetIsDown, "target-is-down", false,
		"after a move, vouch that the target's copy cannot run; --yes does not imply it")
	cmd.Flags().BoolVar(&unfencer.FinishDeletions, "finish-deletions", false, finishDeletionsHelp)
	c.bind(cmd, 15*time.Minute)
	return cmd
}
