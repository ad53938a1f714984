package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/config"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// format is the value of --output.
type format struct {
	name    string
	choices []string
}

// bind offers a table, JSON, and any further formats that the command prints.
func (f *format) bind(cmd *cobra.Command, further ...string) {
	f.name, f.choices = "table", append([]string{"table", "json"}, further...)
	cmd.Flags().VarP(f, "output", "o", f.listChoices())
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func (f *format) listChoices() string {
	last := len(f.choices) - 1
	return strings.Join(f.choices[:last], ", ") + " or " + f.choices[last]
}

func (f *format) String() string { return f.name }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value = strings.ToLower(value); !slices.Contains(f.choices, value) {
		return errors.New("it must be " + f.listChoices())
	}
	f.name = value
	return nil
}

// print writes a report, and returns the error that gives its exit code.
func (f *format) print(out io.Writer, result *report.Report) error {
	return exitBy(result.OK, f.show(out, result, func(page *report.Page) { page.Report(result) }))
}

// show writes value for a program, or draws it for a person.
func (f *format) show(out io.Writer, value any, draw func(*report.Page)) error {
	switch f.name {
	case "json":
		return report.WriteJSON(out, value)
	case "yaml":
		text, err := yaml.Marshal(value)
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	}
	return drawPage(out, draw)
}

// planWriter is where a person reads a plan. It keeps standard output to one
// document when a program reads that.
func (f *format) planWriter(cmd *cobra.Command) io.Writer {
	if f.name == "table" {
		return cmd.OutOrStdout()
	}
	return cmd.ErrOrStderr()
}

func drawPage(out io.Writer, draw func(*report.Page)) error {
	page := report.NewPage(styleOf(out))
	draw(page)
	return page.Print(out)
}

// progress returns a function that prints a line, with the time since now, to
// standard error, unless it repeats the last. It is safe for concurrent use.
func progress(cmd *cobra.Command) func(status string) {
	var mu sync.Mutex
	start, last := time.Now(), ""
	return func(status string) {
		mu.Lock()
		defer mu.Unlock()
		if status != last {
			fmt.Fprintf(cmd.ErrOrStderr(), "%6s  %s\n", time.Since(start).Round(time.Second), report.Clean(status))
		}
		last = status
	}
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
	return report.Length(time.Duration(*a))
}

func (a *age) Set(value string) error {
	parsed, err := config.ParseDuration(value)
	if err != nil || parsed <= 0 {
		return errors.New("it must be a time above zero with its unit, such as 90m, 26h or 7d")
	}
	*a = age(parsed)
	return nil
}
