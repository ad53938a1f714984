package cli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/guest"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/recovery"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/undelete"
)

type undeleteCommand struct {
	planned
	undeleter                 recovery.Undeleter
	selector, guestKubeconfig string
}

func newUndelete() *cobra.Command {
	c := &undeleteCommand{}
	cmd := &cobra.Command{
		Use:   "undelete NAMESPACE/NAME (--list | --guest-namespace NAME) [KIND[/NAME]...]",
		Short: "Bring back a namespace or objects that were deleted inside a hosted cluster",
		Long: `Bring back what was deleted inside a hosted cluster, from the etcd data in its newest
backup that has it. It only creates, through the guest's API server. It stops nothing,
and loses no other write.

Within five minutes of the mistake, --from-live takes it from etcd's own history, as it
was at the very end. With --overwrite, it undoes a bad apply too. A claim comes back to
its volume only if that was retained.

` + recoveryHelp,
		Example: `  # Just after the mistake
  ` + program + ` undelete clusters/prod --guest-namespace shop --from-live

  # What has gone or changed since the last backup?
  ` + program + ` undelete clusters/prod --list

  # After a bad apply
  ` + program + ` undelete clusters/prod --guest-namespace shop configmap/prices --overwrite --before 2h`,
		Args:              c.validate,
		ValidArgsFunction: firstArgument(c.completeClusters),
		RunE:              c.run,
	}
	flags, u := cmd.Flags(), &c.undeleter
	flags.BoolVar(&u.List, "list", false, "only show what has gone, been made again or changed")
	flags.StringVar(&u.Namespace, "guest-namespace", "", "the namespace inside the hosted cluster")
	flags.StringVarP(&c.selector, "selector", "l", "", "only the objects that had these labels")
	flags.BoolVar(&u.FromLive, "from-live", false, "use the history in the running etcd, and no backup")
	c.bindChoice(cmd, &u.Backup, &u.Before, "use this backup")
	flags.BoolVar(&u.Overwrite, "overwrite", false, "replace each object that exists, if it is named as KIND/NAME")
	flags.BoolVar(&u.AllowEmptyVolumes, "allow-empty-volumes", false,
		"bring back a claim whose disk is gone, and its workload, with an empty one")
	flags.BoolVar(&u.ShowSecrets, "show-secrets", false, "with -o yaml, print Secrets too")
	flags.StringVar(&c.guestKubeconfig, "guest-kubeconfig", "",
		"reach the guest by this file (default: by port-forward, as its administrator)")
	c.planned.bind(cmd, 15*time.Minute, "yaml")
	return cmd
}

func (c *undeleteCommand) validate(cmd *cobra.Command, args []string) (err error) {
	u, first := &c.undeleter, args[:min(len(args), 1)]
	for _, arg := range args[len(first):] {
		pick, err := undelete.ParsePick(arg)
		if err != nil {
			return usageError(cmd, err.Error())
		}
		// That would bring back an empty namespace, and say that all is well.
		if pick.IsOfNamespaces() && !u.List && !u.Overwrite {
			return usageError(cmd, "for a namespace with all that was in it, give --guest-namespace "+
				cmp.Or(pick.Name, "NAME")+" in place of "+arg)
		}
		u.Picks = append(u.Picks, pick)
	}
	if cmd.Flags().Changed("selector") {
		if u.Selector, err = labels.Parse(c.selector); err != nil || u.Selector.Empty() {
			return usageError(cmd, fmt.Sprintf("-l: %q is not a label selector", c.selector))
		}
	}
	u.Manifests = c.output.name == "yaml"
	switch {
	case cmd.Flags().Changed("guest-namespace") && len(validation.IsDNS1123Label(u.Namespace)) > 0:
		return usageError(cmd, fmt.Sprintf("--guest-namespace: %q is not the name of a namespace", u.Namespace))
	case !u.List && u.Namespace == "" && len(u.Picks) == 0:
		return usageError(cmd, "give --guest-namespace, or name cluster-scoped objects; --list shows what has gone")
	case u.FromLive && (u.Backup != "" || !u.Before.IsZero()):
		return usageError(cmd, "give only one of --from-live, --backup and --before")
	case u.Overwrite && (u.List || !slices.ContainsFunc(u.Picks, func(p undelete.Pick) bool { return p.Name != "" })):
		return usageError(cmd, "--overwrite replaces only objects that you name as KIND/NAME, and takes no --list")
	case u.Manifests && (u.List || !c.consent.dryRun):
		return usageError(cmd, "-o yaml prints the objects that would be put back, so it needs --dry-run, and no --list")
	case u.ShowSecrets && !u.Manifests:
		return usageError(cmd, "--show-secrets needs --dry-run -o yaml")
	}
	return c.oneCluster(cmd, first)
}

func (c *undeleteCommand) run(cmd *cobra.Command, args []string) (err error) {
	u := &c.undeleter
	if u.Cluster, err = c.resolveCluster(cmd, args[0]); err != nil {
		return err
	}
	if c.guestKubeconfig != "" {
		theirs := &connection{kubeconfig: c.guestKubeconfig}
		theirs.overrides.Timeout, theirs.velero.StallTimeout = guest.WriteTimeout.String(), c.velero.StallTimeout
		if err := theirs.open(); err != nil {
			return fmt.Errorf("--guest-kubeconfig: %w", err)
		}
		u.Guest = theirs.client
	}
	u.Site, u.Pace = c.site(), c.pace(cmd)
	defer u.Close()
	return carryOut(cmd, &c.planned, u, about("Write these objects to the guest of", ""))
}
