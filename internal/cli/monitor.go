package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/monitor"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

type monitorCommand struct {
	connection
	listen   string
	interval age
	deep     bool
}

func newMonitor() *cobra.Command {
	c := &monitorCommand{interval: age(5 * time.Minute)}
	cmd := &cobra.Command{
		Use:   "monitor",
		Short: "Serve Prometheus metrics on each hosted cluster's backups",
		Long: `Run check --all again and again, and serve what it finds at /metrics: for each live
hosted cluster its newest restorable backup, whether a Schedule covers it, and any
hold or fence. It remembers each backup that it has read, for a day.

` + kubectlHelp,
		Example: `  # In a Pod, as deploy/monitor.yaml runs it
  ` + program + ` monitor --listen :8080

  # The same metrics, once
  ` + program + ` check --all -o prometheus`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.listen, "listen", "127.0.0.1:8080", "the address to serve on")
	flags.Var(&c.interval, "interval", "the pause between two passes")
	flags.BoolVar(&c.deep, "deep", false, "also read each backup's etcd data, as check --deep does")
	c.bind(cmd, "the same as --velero-namespace")
	return cmd
}

func (c *monitorCommand) run(cmd *cobra.Command, _ []string) error {
	c.namespaceIsVeleros()
	if err := c.open(); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	signalled, stop := interruptible(cmd.Context())
	defer stop()
	ctx, fail := context.WithCancelCause(signalled)
	defer fail(nil)

	m := monitor.New(check.Survey{Options: check.Options{Deep: c.deep}, Client: c.client, Velero: &c.velero,
		Cache: &check.Cache{}})
	server := &http.Server{Handler: m.Handler(), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	go func() { fail(server.Serve(listener)) }()
	logLine(cmd.ErrOrStderr(), "serving http://"+listener.Addr().String()+"/metrics")
	for {
		logPass(ctx, cmd.ErrOrStderr(), m)
		select {
		case <-time.After(time.Duration(c.interval)):
		case <-ctx.Done():
			if signalled.Err() != nil {
				return nil
			}
			return fmt.Errorf("serving: %w", context.Cause(ctx))
		}
	}
}

// logPass makes a pass, and logs the findings that its metrics only count.
func logPass(ctx context.Context, out io.Writer, m *monitor.Monitor) {
	start := time.Now()
	result, err := m.Pass(ctx, start)
	if err != nil {
		if !errors.Is(err, context.Canceled) {
			logLine(out, "the pass failed, so the metrics stay as they were: "+err.Error())
		}
		return
	}
	findings := result.Findings
	for _, cluster := range result.Clusters {
		findings = append(findings, cluster.Findings.Errors()...)
	}
	for _, finding := range findings {
		logLine(out, fmt.Sprintf("%s %s: %s", finding.Severity, finding.Code, finding))
	}
	logLine(out, fmt.Sprintf("checked %s in %s", report.Plural(len(result.Clusters), "hosted cluster"),
		time.Since(start).Round(time.Millisecond)))
}

func logLine(out io.Writer, text string) {
	fmt.Fprintln(out, time.Now().UTC().Format(time.RFC3339), report.Clean(text))
}
