package cli

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/status"
)

const (
	wideFormat = "wide"
	// quietFor is how long status works before it shows progress.
	quietFor = 2 * time.Second
	// statusReadsAtOnce is how many backups it reads side by side.
	statusReadsAtOnce = 4
)

type statusCommand struct {
	connection
	output format
}

func newStatus() *cobra.Command {
	c := &statusCommand{}
	cmd := &cobra.Command{
		Use:   "status [NAMESPACE/NAME]",
		Short: "Show how well each hosted cluster is protected, or one's points to go back to",
		Long: `Show each hosted cluster, the worst first: the age of its newest restorable data, how
far its backups go back, its next backup, and any hold, fence or lock. A Schedule counts
only if its last backup of the cluster is recent and restorable, and its storage
location takes the next.

With a cluster's name, check every backup of it, and show the commands to go back to the
newest. ROLLBACK says whether rollback would take a backup. Only rollback --dry-run also
reads etcd's data, and tries the cluster's keys on it.

It only reads.

` + kubectlHelp + `

Exit codes: 0 for good, 1 if a live cluster has no restorable backup or a finding is
an error, 2 for could not run.`,
		Example: `  ` + program + ` status
  ` + program + ` status clusters/prod`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	c.output.bind(cmd, wideFormat)
	c.bind(cmd, "the HostedCluster's namespace, if only its NAME is given")
	return cmd
}

func (c *statusCommand) run(cmd *cobra.Command, args []string) error {
	names, err := c.clusterNames(cmd, args)
	if err != nil {
		return err
	}
	view := status.View{Wide: c.output.name == wideFormat, Flags: c.flagsToRepeat(cmd)}
	if err := c.open(); err != nil {
		return err
	}
	survey := &check.Survey{
		Options: check.Options{Now: time.Now(), Only: strings.Join(names, "")},
		Client:  c.client, Velero: &c.velero, Parallel: statusReadsAtOnce,
	}
	stop := showSlowProgress(survey, progress(cmd))
	result, err := status.Read(cmd.Context(), survey)
	if stop(); err != nil {
		return err
	}
	return exitBy(result.OK, c.output.show(cmd.OutOrStdout(), result, func(page *report.Page) { result.Draw(page, view) }))
}

// showSlowProgress says where a survey is, each time that it has taken another quietFor.
// It goes by the clock, so that a download that stalls does not keep it silent.
func showSlowProgress(survey *check.Survey, say func(string)) (stop func()) {
	var doing atomic.Pointer[string]
	doing.Store(new("listing the clusters and their backups"))
	survey.Progress = func(done, total int) { doing.Store(new(fmt.Sprintf("reading backup %d of %d", done+1, total))) }
	ticker, stopped := time.NewTicker(quietFor), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ticker.C:
				say(*doing.Load())
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}

// flagsToRepeat spells the given flags that say where to connect, so that a pasted command goes
// to the same management cluster. None of them is a secret. Call it before open.
func (c *statusCommand) flagsToRepeat(cmd *cobra.Command) (flags []string) {
	for _, name := range []string{
		"kubeconfig", "context", "cluster", "server", "user", "as", "velero-namespace", "cacert", "insecure-object-store",
	} {
		flag := cmd.Flags().Lookup(name)
		if value := flag.Value.String(); value != flag.DefValue {
			flags = append(flags, "--"+name+"="+shellWord(value))
		}
	}
	return flags
}

func shellWord(text string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@", r)
	}
	if !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
