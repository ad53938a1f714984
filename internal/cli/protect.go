package cli

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/protect"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/schedule"
)

const selectionUse = "(NAMESPACE/NAME... | -l SELECTOR | --all)"

// selecting holds what protect and backup share.
type selecting struct {
	planned
	request  *protect.Request
	selector string
	all      bool
}

func (s *selecting) bind(cmd *cobra.Command, request *protect.Request, formats ...string) {
	s.request, s.lockless, request.Keep = request, true, 7*24*time.Hour
	flags := cmd.Flags()
	flags.StringVarP(&s.selector, "selector", "l", "", "the hosted clusters whose HostedCluster has these labels")
	flags.BoolVar(&s.all, "all", false, "every hosted cluster")
	flags.Var((*age)(&request.Keep), "keep", "how long to keep a backup")
	flags.StringVar(&request.Location, "storage-location", "", "Velero's storage location (default: its default one)")
	s.planned.bind(cmd, 4*time.Hour, formats...)
}

func (s *selecting) validate(cmd *cobra.Command, args []string) (err error) {
	byLabel := cmd.Flags().Changed("selector")
	if len(slices.DeleteFunc([]bool{len(args) > 0, byLabel, s.all}, func(given bool) bool { return !given })) != 1 {
		return usageError(cmd, "give hosted clusters as NAMESPACE/NAME, or -l, or --all")
	}
	if byLabel {
		if s.request.Selector, err = protect.ParseSelector(s.selector); err != nil {
			return usageError(cmd, "-l: "+err.Error())
		}
	}
	return s.planned.validate(cmd)
}

// resolve opens the connection and finds the named clusters. With gone, one may have been deleted.
func (s *selecting) resolve(cmd *cobra.Command, args []string, gone bool) error {
	names, err := s.clusterNames(cmd, args)
	if err == nil {
		err = s.open()
	}
	if err != nil {
		return err
	}
	namespace, _, _ := s.config().Namespace() // open has reported a bad kubeconfig
	for _, name := range names {
		id, err := s.findCluster(cmd.Context(), name, cmp.Or(namespace, "default"))
		if err != nil && (!gone || !errors.Is(err, hypershift.ErrUnknownCluster) || !strings.Contains(name, "/")) {
			return err
		}
		if !slices.Contains(s.request.Names, id) {
			s.request.Names = append(s.request.Names, id)
		}
	}
	s.request.Client, s.request.Velero, s.request.Pace = s.client, &s.velero, s.pace(cmd)
	return nil
}

func goAhead(*protect.Plan) string { return "Go ahead?" }

func newProtect() *cobra.Command {
	c, protector := &selecting{}, &protect.Protector{Every: time.Hour}
	cmd := &cobra.Command{
		Use:   "protect " + selectionUse,
		Short: "Have Velero back up hosted clusters from now on",
		Long: `Write the Velero Schedules that back up hosted clusters, take the first backup, and
say whether it will restore. With -l or --all, a cluster that is made later is
backed up too. It first refuses what would make those backups useless.

Run again, it changes only what differs from the flags and their defaults. It never
edits a Schedule of someone else's. Its Schedules leave out a cluster while that is fenced.

` + recoveryHelp,
		Example: `  # Every cluster, every hour, kept for a week
  ` + program + ` protect --all

  ` + program + ` protect -l tier=gold --every 15m --keep 3d

  # Only write the Schedules, for GitOps to apply
  ` + program + ` protect --all --dry-run -o yaml`,
		Args: func(cmd *cobra.Command, args []string) error {
			switch _, err := schedule.Cron(protector.Every, ""); {
			case err != nil:
				return usageError(cmd, "--every: "+err.Error())
			case protector.Keep <= protector.Every:
				return usageError(cmd, "--keep must be longer than --every, or there would be times with no backup")
			case c.output.name == "yaml" && (!c.consent.dryRun || protector.Remove):
				return usageError(cmd, "-o yaml prints the Schedules to write, so it needs --dry-run, and no --remove")
			}
			return c.validate(cmd, args)
		},
		ValidArgsFunction: c.completeClusters,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.resolve(cmd, args, protector.Remove); err != nil {
				return err
			}
			protector.NoWait = protector.NoWait || c.output.name == "yaml"
			return carryOut(cmd, &c.planned, protector, goAhead)
		},
	}
	flags := cmd.Flags()
	flags.Var((*age)(&protector.Every), "every", "the time between two backups")
	flags.BoolVar(&protector.NoWait, "no-wait", false, "take no first backup")
	flags.BoolVar(&protector.Remove, "remove", false,
		"delete the Schedules that this command wrote for the same names, -l or --all; their backups stay")
	c.bind(cmd, &protector.Request, "yaml")
	return cmd
}

func newBackup() *cobra.Command {
	c, backer := &selecting{}, &protect.Backer{}
	cmd := &cobra.Command{
		Use:   "backup " + selectionUse,
		Short: "Back up hosted clusters now, and tell whether they will restore",
		Long: `Take a backup of each hosted cluster now, and judge the copy in the bucket as check
does. It exits with 0 only if every cluster is restorable.

It shows its plan and asks. Without a terminal it changes nothing unless you give --yes.

` + kubectlHelp + `

Exit codes: 0 for restorable, 1 for findings that are errors, 2 for could not run.`,
		Example: `  # Before an upgrade
  ` + program + ` backup clusters/prod --deep --yes && ./upgrade.sh`,
		Args: func(cmd *cobra.Command, args []string) error {
			return cmp.Or(checkMethod(cmd, backer.Method), c.validate(cmd, args))
		},
		ValidArgsFunction: c.completeClusters,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := c.resolve(cmd, args, false); err != nil {
				return err
			}
			return carryOut(cmd, &c.planned, backer, goAhead)
		},
	}
	cmd.Flags().BoolVar(&backer.Deep, "deep", false, "also read etcd's data, as check --deep does")
	bindMethod(cmd, &backer.Method, "how to take etcd")
	c.bind(cmd, &backer.Request)
	return cmd
}

var etcdMethods = []string{
	string(hypershift.DirectSnapshot), string(hypershift.EtcdSnapshot), string(hypershift.VolumeSnapshot),
}

func bindMethod(cmd *cobra.Command, method *hypershift.Method, purpose string) {
	const name = "etcd-backup-method"
	cmd.Flags().StringVar((*string)(method), name, "",
		purpose+": "+strings.Join(etcdMethods, ", ")+" (default: directSnapshot where it works)")
	complete := cobra.FixedCompletions(etcdMethods, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // the flag exists
}

func checkMethod(cmd *cobra.Command, method hypershift.Method) error {
	if method != "" && !slices.Contains(etcdMethods, string(method)) {
		return usageError(cmd, "--etcd-backup-method must be one of "+strings.Join(etcdMethods, ", "))
	}
	return nil
}
