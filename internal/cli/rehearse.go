package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/rehearse"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

type rehearseCommand struct {
	connection
	bucket   bucket
	output   format
	options  rehearse.Options
	snapshot string
	before   time.Time
}

func newRehearse() *cobra.Command {
	c := &rehearseCommand{}
	cmd := &cobra.Command{
		Use:   "rehearse (BACKUP | PATH | - | URL | NAMESPACE/NAME) [-- COMMAND...]",
		Short: "Boot a backup's etcd and API server on this machine",
		Long: `Check a backup as check --deep does, and then boot one of its hosted clusters on
this machine: a real etcd on a copy of its data, and a real kube-apiserver with
its encryption keys. Then run COMMAND with KUBECONFIG set, or wait for Ctrl-C.
NAMESPACE/NAME is a hosted cluster, and stands for its newest restorable backup.

` + bucketHelp + ` A whole bucket stands for the newest restorable
backup of its only hosted cluster, or of --hosted-cluster.

The servers listen on loopback and call nothing. Their copy, which holds the
guest's Secrets, is in a private folder under TMPDIR, and is removed at the end.
etcd and kube-apiserver are taken from KUBEBUILDER_ASSETS or PATH.

With a COMMAND, standard output is the command's, and the report goes to standard
error. With -o json it is the other way round.

` + kubectlHelp + `

Exit codes: 0 if it came up and COMMAND succeeded, 1 for findings that are errors,
2 for could not run.`,
		Example: `  # Prove last night's backup
  ` + program + ` rehearse nightly-20260101 -- kubectl get nodes

  # Recover one object without a restore
  ` + program + ` rehearse nightly-20260101 -- kubectl get configmap -n shop prices -o yaml > prices.yaml

  # Keep a record for an audit
  ` + program + ` rehearse nightly-20260101 --hosted-cluster clusters/prod -o json -- true > record.json`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeBackups),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.options.Check.Only, "hosted-cluster", "",
		"the NAME or NAMESPACE/NAME to boot, if the backup has several")
	flags.StringVar(&c.snapshot, "snapshot", "", "take etcd's data from this file, not from the store")
	flags.StringVar(&c.options.Programs.Etcd, "etcd", "", "the etcd program")
	flags.StringVar(&c.options.Programs.APIServer, "kube-apiserver", "", "the kube-apiserver program")
	flags.BoolVar(&c.options.Programs.AnyVersion, "any-version", false,
		"try the programs even if they are not of the backup's versions")
	flags.DurationVar(&c.options.Timeout, "timeout", 10*time.Minute,
		"how long to wait for each server, and for the list of objects")
	bindBefore(cmd, &c.before)
	c.bucket.bind(cmd)
	c.output.bind(cmd)
	c.bind(cmd, "the same as --velero-namespace")
	_ = cmd.RegisterFlagCompletionFunc("hosted-cluster", c.completeClusters) // the flag exists
	return cmd
}

func (c *rehearseCommand) validate(cmd *cobra.Command, args []string) error {
	own := len(args)
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		own = dash
	}
	switch {
	case own != 1 || args[0] == "":
		return usageError(cmd, "give one backup, by name or by path, and put -- before any command")
	case cmd.ArgsLenAtDash() == len(args):
		return usageError(cmd, "give a command after --")
	case c.snapshot == catalog.Stdin && args[0] == catalog.Stdin:
		return usageError(cmd, "the backup and the snapshot cannot both be on standard input")
	case c.options.Timeout <= 0:
		return usageError(cmd, "--timeout must be more than zero")
	case len(args) > 1:
		// A typing mistake is reported before the download.
		if _, err := exec.LookPath(args[1]); err != nil {
			return err
		}
	}
	if c.options.Check.Only != "" {
		return checkClusterName(cmd, c.options.Check.Only)
	}
	return nil
}

// findBackup also takes a hosted cluster, and then says why its newer backups would not do.
func (c *rehearseCommand) findBackup(cmd *cobra.Command, arg string) (*catalog.Source, report.Findings, error) {
	named := func(source *catalog.Source, err error) (*catalog.Source, report.Findings, error) {
		if err == nil && !c.before.IsZero() {
			err = usageError(cmd, "--before chooses among a cluster's backups, so give NAMESPACE/NAME or a bucket's URL")
		}
		return source, nil, err
	}
	source, err := c.bucket.open(cmd, &c.connection, arg)
	if source != nil || err != nil {
		return named(source, err)
	}
	cluster, notFound := c.options.Check.Only, error(nil)
	if c.velero.Bucket == nil {
		source, notFound = c.source(cmd, arg)
		_, full := hypershift.ParseName(arg)
		if !errors.Is(notFound, catalog.ErrNotFound) || !full || strings.Contains(arg, ".") || cluster != "" ||
			c.open() != nil {
			return named(source, notFound)
		}
		cluster = arg
	}
	survey := check.Survey{
		Options: check.Options{Now: c.options.Check.Now}, Client: c.client, Velero: &c.velero,
		Names: strings.Fields(cluster), Before: c.before,
	}
	choices, unreadable, err := survey.Choose(cmd.Context())
	if err != nil {
		return nil, nil, errors.Join(notFound, err)
	}
	if len(choices) != 1 {
		return nil, nil, fmt.Errorf("%s has backups of %s; name one with --hosted-cluster. `%s check %[1]s` lists them",
			arg, report.Plural(len(choices), "hosted cluster"), program)
	}
	cluster = choices[0].ID.Namespace + "/" + choices[0].ID.Name
	if errs := choices[0].PassedOver.Errors(); len(errs) > 0 {
		return nil, nil, fmt.Errorf("%s; name the backup to rehearse", errs[0])
	}
	if choices[0].Backup == nil && !c.before.IsZero() {
		return nil, nil, fmt.Errorf("hosted cluster %s has no restorable backup from before %s; give a later --before",
			cluster, c.before.UTC().Format(time.RFC3339))
	}
	if choices[0].Backup == nil {
		return nil, nil, fmt.Errorf("hosted cluster %s has no restorable backup; "+
			"`%s check %s` says why, and one that is not restorable "+
			"can be rehearsed by its name", cluster, program, arg)
	}
	c.options.Check.Only = cluster
	return c.velero.Source(choices[0].Backup), append(unreadable, choices[0].PassedOver...), nil
}

func (c *rehearseCommand) run(cmd *cobra.Command, args []string) (err error) {
	c.namespaceIsVeleros()
	c.options.Check.Now, c.options.Progress = time.Now(), progress(cmd)
	if c.options.Check.Snapshot, err = openSnapshot(cmd, c.snapshot); err != nil {
		return err
	}
	source, passedOver, err := c.findBackup(cmd, args[0])
	if err != nil {
		return err
	}
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	r, err := rehearse.Start(ctx, source, c.options)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the rehearsal was up")
	}
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := r.Close(); closeErr != nil {
			err = closeErr
		}
	}()
	r.Report.Findings = append(r.Report.Findings, passedOver...).Sorted()
	if len(args) > 1 {
		return c.runCommand(ctx, cmd, r, args[1:])
	}
	verdict := c.output.print(cmd.OutOrStdout(), r.Report)
	if r.Kubeconfig == "" || verdict != nil && !errors.Is(verdict, errFindings) {
		return verdict
	}
	fmt.Fprintf(c.output.planWriter(cmd),
		"\nThe rehearsal is up until Ctrl-C. In another terminal:\n\n  export KUBECONFIG=%s\n\n", r.Kubeconfig)
	return cmp.Or(r.Wait(ctx), verdict)
}

func (c *rehearseCommand) runCommand(ctx context.Context, cmd *cobra.Command, r *rehearse.Rehearsal, args []string) error {
	command := rehearse.Command{Args: args, Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(),
		Stderr: cmd.ErrOrStderr(), Interactive: terminal(cmd.InOrStdin()) != nil}
	if c.output.name != "table" {
		command.Stdout = command.Stderr
		if r.Kubeconfig != "" {
			if _, err := r.Run(ctx, command); err != nil {
				return err
			}
		}
		return c.output.print(cmd.OutOrStdout(), r.Report)
	}
	// A person reads the report first, and then what the command prints.
	verdict := c.output.print(cmd.ErrOrStderr(), r.Report)
	if r.Kubeconfig == "" {
		return verdict
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	added, err := r.Run(ctx, command)
	if err != nil || len(added) == 0 {
		return cmp.Or(err, verdict)
	}
	return cmp.Or(drawPage(cmd.ErrOrStderr(), func(page *report.Page) { page.Findings(added) }), errFindings)
}

// openSnapshot opens the file that --snapshot names, if any. Reading it closes it.
func openSnapshot(cmd *cobra.Command, path string) (io.Reader, error) {
	switch path {
	case "":
		return nil, nil
	case catalog.Stdin:
		return cmd.InOrStdin(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--snapshot: %w", err)
	}
	return file, nil
}
