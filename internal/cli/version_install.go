package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/install"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/version"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), version.String())
			return err
		},
	}
}

// newInstall is the image's entrypoint: the image has no shell and no cp.
func newInstall() *cobra.Command {
	return &cobra.Command{
		Use:    "install DIR",
		Short:  "Copy this binary into Velero's plugin folder",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return install.Install(args[0])
		},
	}
}
