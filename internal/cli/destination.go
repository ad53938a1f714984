package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
)

// destination holds the flags that name a second management cluster.
type destination struct{ kubeconfig, context, veleroNamespace string }

func (d *destination) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.context, "to-context", "", "the kubeconfig context of the target management cluster")
	flags.StringVar(&d.kubeconfig, "to-kubeconfig", "", "the target's kubeconfig file (default: the source's)")
	flags.StringVar(&d.veleroNamespace, "to-velero-namespace", "",
		"Velero's namespace on the target (default: wherever it is)")
	_ = cmd.RegisterFlagCompletionFunc("to-context",
		func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) { // the flag exists
			source, _ := cmd.Flags().GetString("kubeconfig")
			return (&connection{kubeconfig: cmp.Or(d.kubeconfig, source)}).completeContexts(cmd, args, typed)
		})
}

// open connects to the target. Flags such as --server, --token and --as are the
// source's alone: its credentials must not go to another server.
func (d *destination) open(cmd *cobra.Command, source *connection) (*connection, error) {
	if d.context == "" && d.kubeconfig == "" {
		return nil, usageError(cmd, "name the target with --to-context or --to-kubeconfig")
	}
	target := &connection{kubeconfig: cmp.Or(d.kubeconfig, source.kubeconfig)}
	target.overrides.CurrentContext, target.overrides.Timeout = d.context, source.overrides.Timeout
	target.velero.CAFile, target.velero.InsecureTLS = source.velero.CAFile, source.velero.InsecureTLS
	target.velero.StallTimeout = source.velero.StallTimeout
	if err := target.open(); err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}
	// The velero CLI's setting, which open has read, is the source's.
	target.velero.Namespace = d.veleroNamespace
	return target, nil
}
