package cli

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// format is the value of --output.
type format string

func (f *format) bind(cmd *cobra.Command) {
	*f = "table"
	cmd.Flags().VarP(f, "output", "o", "table or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"table", "json"}, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value = strings.ToLower(value); value != "table" && value != "json" {
		return errors.New("it must be table or json")
	}
	*f = format(value)
	return nil
}

// print writes a report, and returns the error that gives its exit code.
func (f *format) print(out io.Writer, result *report.Report) error {
	var err error
	if *f == "json" {
		err = result.WriteJSON(out)
	} else {
		err = result.WriteTable(out, styleOf(out))
	}
	if err == nil && !result.OK {
		return errFindings
	}
	return err
}

// terminal returns the stream as a file if it is a terminal, and else nil.
func terminal[Stream any](stream Stream) *os.File {
	if file, ok := any(stream).(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

func styleOf(out io.Writer) report.Style {
	file := terminal(out)
	if file == nil {
		return report.Style{}
	}
	const widest = 120
	width, _, _ := term.GetSize(int(file.Fd()))
	return report.Style{Colour: os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb", Width: min(width, widest)}
}

// age is a duration that may also be written in days, as backups' ages are.
type age time.Duration

func (a *age) Type() string { return "duration" }

func (a *age) String() string {
	if *a == 0 {
		return "0"
	}
	return time.Duration(*a).String()
}

func (a *age) Set(value string) error {
	parsed, err := config.ParseDuration(value)
	if err != nil || parsed <= 0 {
		return errors.New("it must be a time above zero with its unit, such as 90m, 26h or 7d")
	}
	*a = age(parsed)
	return nil
}
