package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/monitor"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

const prometheusFormat = "prometheus"

type checkCommand struct {
	connection
	bucket      bucket
	output      format
	options     check.Options
	all, target bool
	maxAge      age
	snapshot    string
}

func newCheck() *cobra.Command {
	c := &checkCommand{}
	cmd := &cobra.Command{
		Use:   "check (BACKUP | PATH | - | URL | NAMESPACE/NAME | --all [URL])",
		Short: "Tell whether a backup's hosted clusters will restore",
		Long: `Tell, for each hosted cluster in a backup, whether it will restore, and why not.

BACKUP is the name of a Velero backup. PATH needs no cluster: it is a backup's
tarball, an extracted one, or a copy of the backup's folder in the bucket. "-" is
a tarball on standard input. What the input cannot settle is "not checked".

NAMESPACE/NAME is a live hosted cluster: it is --all for that one alone.

` + bucketHelp + `

` + kubectlHelp + `

Exit codes: 0 for restorable, 1 for findings that are errors, 2 for could not run.`,
		Example: `  # Before deleting anything: will this backup restore, etcd snapshot and all?
  ` + program + ` check nightly-20260101 --deep

  # What would get in the way of restoring one of its clusters here?
  ` + program + ` check nightly-20260101 --target --hosted-cluster clusters/prod

  # With only the bucket left: what can come back?
  ` + program + ` check --all s3://hcp-backups/velero

  # With only a file
  ` + program + ` check nightly-20260101-data.tar.gz --graph

  # Fail unless each live hosted cluster has a restorable backup from the last 26 hours
  ` + program + ` check --all --max-age 26h`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeBackups),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&c.all, "all", false, "show each hosted cluster's newest restorable backup")
	flags.Var(&c.maxAge, "max-age",
		"with --all, fail if a live cluster's newest restorable backup is older, such as 26h or 7d")
	flags.StringVar(&c.options.Only, "hosted-cluster", "", "judge only this hosted cluster: NAME or NAMESPACE/NAME")
	flags.BoolVar(&c.options.Deep, "deep", false,
		"read etcd's data, from its snapshot or its volumes, and decrypt its Secrets with the backup's key")
	flags.StringVar(&c.snapshot, "snapshot", "",
		"take the etcd snapshot from this file, not from the store; implies --deep")
	flags.BoolVar(&c.target, "target", false, "preview a restore against the current cluster, changing nothing")
	flags.BoolVar(&c.options.Graph, "graph", false, "show what depends on what, as a tree")
	c.bucket.bind(cmd)
	c.output.bind(cmd, prometheusFormat)
	c.bind(cmd, "the same as --velero-namespace")
	_ = cmd.RegisterFlagCompletionFunc("hosted-cluster", c.completeClusters) // the flag exists
	return cmd
}

func (c *checkCommand) validate(cmd *cobra.Command, args []string) error {
	url := len(args) == 1 && objectstore.IsURL(args[0])
	switch {
	case url && c.output.name == prometheusFormat:
		return usageError(cmd, "-o prometheus is about live clusters, so it takes no bucket's URL")
	case c.all && len(args) > 0 && !url:
		return usageError(cmd, "give a backup or --all, not both")
	case c.all && (c.target || c.options.Graph || c.snapshot != ""):
		return usageError(cmd, "--target, --graph and --snapshot are for one backup, not for --all")
	case !c.all && (len(args) != 1 || args[0] == ""):
		return usageError(cmd, "give one backup, by name or by path, or --all")
	case !c.all && c.maxAge != 0 && !url:
		return usageError(cmd, "--max-age needs --all")
	case !c.all && c.output.name == prometheusFormat:
		return usageError(cmd, "-o prometheus needs --all")
	case c.snapshot == catalog.Stdin && args[0] == catalog.Stdin:
		return usageError(cmd, "the backup and the snapshot cannot both be on standard input")
	case c.options.Only != "":
		return checkClusterName(cmd, c.options.Only)
	}
	return nil
}

func (c *checkCommand) run(cmd *cobra.Command, args []string) error {
	c.namespaceIsVeleros()
	c.options.Now = time.Now()
	if c.options.Deep { // kopia's folder, which may hold a token for the bucket, must be removed
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		cmd.SetContext(ctx)
	}
	arg := strings.Join(args, "")
	source, err := c.bucket.open(cmd, &c.connection, arg)
	switch wholeBucket := c.velero.Bucket != nil && source == nil; {
	case err != nil:
		return err
	case wholeBucket && (c.target || c.options.Graph || c.snapshot != ""):
		return usageError(cmd, "--target, --graph and --snapshot are for one backup; add /backups/NAME to the URL")
	case wholeBucket:
		return c.survey(cmd)
	case source != nil && (c.all || c.maxAge != 0):
		return usageError(cmd, "--all and --max-age are for a whole bucket, and the URL is that of one backup")
	case c.all || c.target:
		if err := c.open(); err != nil {
			return err
		}
	}
	if c.all {
		return c.survey(cmd)
	}
	result, err := c.one(cmd, source, arg)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	if err != nil {
		return c.asCluster(cmd, arg, err)
	}
	return c.output.print(cmd.OutOrStdout(), result)
}

// asCluster handles an argument that is no backup, but may be a hosted cluster.
// A bare NAME only gets a hint: a script that checks a backup which has gone
// must not pass because a cluster has the same name.
func (c *checkCommand) asCluster(cmd *cobra.Command, arg string, cause error) error {
	if !errors.Is(cause, catalog.ErrNotFound) || checkClusterName(cmd, arg) != nil || strings.Contains(arg, ".") ||
		c.open() != nil {
		return cause
	}
	id, err := c.findCluster(cmd.Context(), arg, "default")
	_, full := hypershift.ParseName(arg)
	switch key := id.Namespace + "/" + id.Name; {
	case full && errors.Is(err, hypershift.ErrUnknownCluster):
		return fmt.Errorf("%w, and %w", cause, err)
	case err != nil:
		return cause
	case !full || c.target || c.options.Graph || c.snapshot != "" || c.options.Only != "":
		return fmt.Errorf("%w; `%s check %s` names the newest restorable backup of that hosted cluster", cause,
			program, key)
	}
	c.options.Only = arg
	return c.survey(cmd)
}

// one checks source, or if that is nil, the backup that arg names.
func (c *checkCommand) one(cmd *cobra.Command, source *catalog.Source, arg string) (*report.Report, error) {
	if c.target {
		c.options.Target, c.options.TargetVelero = c.client, c.velero.Namespace
	}
	var err error
	if c.options.Snapshot, err = openSnapshot(cmd, c.snapshot); err != nil {
		return nil, err
	}
	c.options.Deep = c.options.Deep || c.snapshot != ""
	if source == nil {
		if source, err = c.source(cmd, arg); err != nil {
			return nil, err
		}
	}
	return check.Backup(cmd.Context(), source, c.options)
}

func (c *checkCommand) survey(cmd *cobra.Command) error {
	survey := check.Survey{Options: c.options, Client: c.client, Velero: &c.velero, MaxAge: time.Duration(c.maxAge)}
	if c.output.name == prometheusFormat {
		return printMetrics(cmd, monitor.New(survey))
	}
	screen := terminal(cmd.ErrOrStderr())
	if screen != nil {
		survey.Progress = func(done, total int) { fmt.Fprintf(screen, "\rReading backup %d of %d", done+1, total) }
	}
	result, err := survey.Run(cmd.Context())
	if screen != nil {
		fmt.Fprintf(screen, "\r%40s\r", "")
	}
	if err != nil {
		return err
	}
	return c.output.print(cmd.OutOrStdout(), result)
}

func printMetrics(cmd *cobra.Command, m *monitor.Monitor) error {
	result, err := m.Pass(cmd.Context(), time.Now())
	if err != nil {
		return err
	}
	return exitBy(result.OK, m.WriteText(cmd.OutOrStdout()))
}
