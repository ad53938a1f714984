package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/status"
)

// quietFor is how long status works before it shows progress.
const quietFor = 2 * time.Second

func newStatus() *cobra.Command {
	c, output := &connection{}, &format{}
	cmd := &cobra.Command{
		Use:   "status [NAMESPACE/NAME]",
		Short: "Show how well each hosted cluster is protected, or one's points to go back to",
		Long: `Show each hosted cluster, the worst first: the age of its newest restorable data, how
far its backups go back, its next backup, and any hold, fence or lock.

With a cluster's name, show every backup of it, and the commands to go back to the newest.

It only reads.

` + kubectlHelp + `

Exit codes: 0 if each live cluster has a restorable backup, 1 if not, 2 for could not run.`,
		Example: `  ` + program + ` status
  ` + program + ` status clusters/prod`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE: func(cmd *cobra.Command, args []string) error {
			names, err := c.clusterNames(cmd, args)
			if err == nil {
				err = c.open()
			}
			if err != nil {
				return err
			}
			survey := &check.Survey{Options: check.Options{Now: time.Now(), Only: strings.Join(names, "")}, Client: c.client, Velero: &c.velero, Parallel: 4}
			say, next := progress(cmd), time.Now().Add(quietFor)
			survey.Progress = func(done, total int) {
				if time.Now().After(next) {
					say(fmt.Sprintf("reading backup %d of %d", done+1, total))
					next = time.Now().Add(quietFor)
				}
			}
			result, err := status.Read(cmd.Context(), survey)
			if err == nil {
				err = output.show(cmd.OutOrStdout(), result, func(page *report.Page) { result.Draw(page, output.name == "wide") })
			}
			if err == nil && !result.OK {
				return errFindings
			}
			return err
		},
	}
	cmd.Flags().SortFlags = false
	output.bind(cmd, "wide")
	c.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
	return cmd
}
