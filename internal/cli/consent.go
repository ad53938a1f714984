package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

var (
	errNobodyToAsk = errors.New("nothing was changed: standard input is not a terminal, so nobody can confirm; " +
		"give --yes to go ahead, or --dry-run")
	errDeclined = errors.New("nothing was changed: the answer was not yes")
)

// consent holds the flags of a command that changes a cluster.
type consent struct {
	dryRun, yes bool
	// words, if set, are the only answers that mean yes. The first is asked for.
	words []string
}

func (c *consent) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "go ahead without asking")
}

// confirm reports whether to carry out the plan that was just shown. Only a
// dry run gives false with no error, so a script never takes a refusal for success.
func (c *consent) confirm(cmd *cobra.Command, question string) (bool, error) {
	switch {
	case c.dryRun:
		fmt.Fprintln(cmd.ErrOrStderr(), "\nDry run: nothing was changed.")
		return false, nil
	case c.yes:
		return true, nil
	case terminal(cmd.InOrStdin()) == nil:
		return false, errNobodyToAsk
	}
	err := askYesOrNo(cmd.InOrStdin(), cmd.ErrOrStderr(), question, c.words...)
	return err == nil, err
}

func askYesOrNo(in io.Reader, out io.Writer, question string, words ...string) error {
	prompt, declined := "[y/N]", errDeclined
	if len(words) > 0 {
		prompt, declined = "Type "+words[0]+" to go ahead:", errors.New("nothing was changed: the answer was not "+words[0])
	} else {
		words = []string{"y", "yes"}
	}
	fmt.Fprintf(out, "\n%s %s ", report.Clean(question), prompt)
	answer, err := bufio.NewReader(in).ReadString('\n')
	if err != nil || !slices.Contains(words, strings.ToLower(strings.TrimSpace(answer))) {
		return declined
	}
	return nil
}
